"""A log's events as the rows of the regression that `infer` fits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sptsjax.core.errors import InputError
from sptsjax.core.grouped import outer_rows
from sptsjax.inference.baseline import RATES, blank_means, foresee_all
from sptsjax.inference.jackknife import lacks_support
from sptsjax.logs.events import EMPTY, Events
from sptsjax.logs.recording import Recording

MAX_COEFFICIENTS = 1000
SHORTEST_SCAN = 4096  # events; a scan is padded to a multiple of this, so that few are compiled
SORTED = 0.7  # of the rises or the falls that shuffled rewards have
ARMS_PER_PROMISE = 4  # with more, the promised variation is taken from a sample of the events


class Rows(NamedTuple):
    values: np.ndarray  # (events, columns): the controls, X and the reward, times the weight's root
    user: np.ndarray
    promised: np.ndarray | None  # as `jackknife.fit` takes it


class Design:
    """The columns are 1, the user's controls, the baseline's, X and the reward."""

    def __init__(
        self,
        log: Recording,
        controls: np.ndarray | bool,
        baseline: bool,
        reference: str | None,
        past: bool = True,
    ) -> None:
        self.log, self.controls, self.baseline = log, controls, baseline
        reader, shape = log.reader, log.context_shape()
        self._of_user = reader.user_feature_names(shape.of_user)
        self._of_arm = reader.arm_feature_names(shape.of_arm)
        self.features = [
            " x ".join(filter(None, (arm, user)))
            for user in self._of_user.values()
            for arm in self._of_arm.values()
        ]
        self.named = (
            [f"control {at}" for at in range(np.shape(controls)[-1])] if np.ndim(controls) else []
        )
        if controls is True:
            self.named = reader.extra_names()
        if not self.features:
            raise InputError("the log has one arm, and so no effect to estimate")
        if (count := len(self.features) + len(self.named)) > MAX_COEFFICIENTS:
            raise InputError(
                f"there are {count:,} features and controls, and the limit is "
                f"{MAX_COEFFICIENTS:,}; use fewer features or categories"
            )
        # With two arms, one's probability gives the other's.
        is_known = reader.has_probs or (log.slots == 2 and not reader.is_uniform)
        is_supported = (is_known and reference == "played") or not _lacks_support(log)
        if not is_supported and (reference == "uniform" or not is_known):
            remedy = 'use reference "played"' if is_known else "give every arm's probability"
            raise InputError(
                "the logging policy gave some arms next to no chance, so weights cannot stand in "
                f"for uniform play; {remedy}"
            )
        self._centres_by_play = is_known and (reference == "played" or not is_supported)
        self.has_past = baseline and past and not _is_sorted_by_reward(log)
        self.past = (len(RATES) - 1 + bool(reader.users)) * self.has_past
        self.columns = 2 + count + self.past + baseline * (len(self.features) + len(self._of_user))
        self._numbers_per_pool = shape.slots * shape.of_arm

    def rows(self, promising: bool = False) -> Iterator[Rows]:
        users = self.log.reader.users
        means, start, origin = blank_means(users and 1 << users.bit_length()), 0, None
        each = self.columns + self._numbers_per_pool * self._centres_by_play
        for events in self.log.parts(each, self._numbers_per_pool):
            count, events = len(events.reward), self.log.reader.encode(events)
            user = events.user[:, list(self._of_user)]
            centred, centre, weight, promised = self._centred(events, user, promising)
            past = np.zeros((count, 1))
            if self.has_past:
                columns = events.user_id, events.reward, np.ones(count)
                means, past = foresee_all(
                    means, *(np.pad(x, (0, -count % SHORTEST_SCAN)) for x in columns)
                )
                past = np.asarray(past)[:count]
                weight[: start == 0] = 0  # the first event has no past
            foreseen = [outer_rows(user, centre), user] * self.baseline
            parts = self._named(events, start), past[:, 1:], *foreseen, outer_rows(user, centred)
            values = np.vstack(
                [np.ones(count), *(x.T for x in parts), events.reward - past[:, 0]]
            ).T
            if origin is None:  # so that no column's mean swamps its variation
                origin = values[int(self.has_past and count > 1)].copy()
                origin[0] = origin[-1 - len(self.features) : -1] = 0
            values -= origin
            if (weight != 1).any():
                values *= np.sqrt(weight)[:, None]
            yield Rows(values, events.user_id, promised)
            start += count

    def _named(self, events: Events, start: int) -> np.ndarray:
        if isinstance(self.controls, np.ndarray):
            return self.controls[start : start + len(events.reward)]
        return self.log.reader.encode_extra(events)[:, : len(self.named)]

    def _centred(
        self, events: Events, user: np.ndarray, promising: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """The shown arm's features less their mean, that mean, the weight, and the promise."""
        pool, shown, available = events.pool, events.shown, events.members != EMPTY
        features = events.features[..., list(self._of_arm)].astype(float, copy=False)
        first = features[np.arange(len(features)), available.argmax(1)]
        gaps = features - first[:, None]  # so that what all arms share is exactly zero
        promised = None
        if self._centres_by_play:
            probs, weight = _every_probability(events), np.ones(len(pool))
            mean = (probs[:, None] @ gaps[pool])[:, 0]
            if promising:
                every = -(-gaps.shape[1] // ARMS_PER_PROMISE)
                spread = (gaps[pool[::every]] - mean[::every, None]) * np.sqrt(
                    probs[::every, :, None]
                )
                X = outer_rows(
                    user[::every].repeat(gaps.shape[1], 0), spread.reshape(-1, gaps.shape[2])
                )
                promised = every * (X.T @ X)
        else:
            mean = (events.uniform_play()[:, None] @ gaps)[pool, 0]
            weight = _uniform_weights(events)
        return gaps[pool, shown] - mean, first[pool] + mean, weight, promised


def _every_probability(events: Events) -> np.ndarray:
    available = (events.members != EMPTY)[events.pool]
    if events.probs.size:
        return events.probs * available
    is_shown, propensity = np.arange(available.shape[1]) == events.shown[:, None], events.propensity
    return np.where(is_shown, propensity[:, None], 1 - propensity[:, None]) * available


def _uniform_weights(events: Events) -> np.ndarray:
    return 1 / (events.pool_sizes() * events.propensity)


def _lacks_support(log: Recording) -> bool:
    sums = sum(np.array([w.sum(), w @ w]) for w in map(_uniform_weights, log.batches()))
    return bool(lacks_support(log.events, *np.asarray(sums)))


def _is_sorted_by_reward(log: Recording) -> bool:
    """Even within each day or group. The rows above would then give each reward away."""

    def turns(rewards: np.ndarray) -> list[np.intp]:
        return [
            np.count_nonzero(compare(rewards[1:], rewards[:-1]))
            for compare in (np.less, np.greater)
        ]

    shuffled = np.random.default_rng(0).permutation
    counts = np.sum([[turns(x.reward), turns(shuffled(x.reward))] for x in log.batches()], 0)
    found, by_chance = counts.min(1)
    return bool(found == 0 or found < SORTED * by_chance - 2 * by_chance**0.5)
