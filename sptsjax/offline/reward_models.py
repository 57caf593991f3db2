"""Predictions of each arm's reward in each event, for the estimators that use a model."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sptsjax.core.grouped import add_products, outer_rows
from sptsjax.logs.events import Events
from sptsjax.logs.per_event import PerEvent
from sptsjax.logs.recording import Recording
from sptsjax.offline.targets import Play

FOLDS = 5
OWN_RIDGES, SHARED_RIDGES = (1, 10, 100, 1e3, 1e4, 1e6), (1, 100, 1e4)  # on standardised features
MOST_POSITIONS = 10  # with effects of their own; any others share the last
MOST_SHARED, MOST_NUMBERS = 1100, 4 * 10**6  # past these, the model leaves features out


class Predicted(NamedTuple):
    """For a batch of events."""

    shown: np.ndarray
    under: Callable[[Play], np.ndarray]  # the mean over a target's arms


class GivenPredictions:
    def __init__(self, source: Any, log: Recording) -> None:
        self._rows, self.numbers_per_event = PerEvent("predictions", source, log), log.slots

    def predict(self, events: Events) -> Predicted:
        q = self._rows.take(events)
        shown = q[np.arange(len(q)), events.shown]
        return Predicted(shown, lambda play: np.einsum("ij,ij->i", q, play.probs[play.row]))


class CrossFittedRidge:
    """reward = shared.(1, user, position, context) + own[arm].(1, user), by ridge regression.

    Events are dealt to the folds in turn, and each is predicted by a fit to the other folds. The
    context is left out where arms have fixed features, since `own` then says all that it could.
    """

    def __init__(self, log: Recording, usual_reward: float) -> None:
        self._reader, self._usual, shape = log.reader, usual_reward, log.context_shape()
        arms, self._positions = len(log.reader.codes), dict[float, int]()

        def fits(own: int, shared: int) -> bool:
            return shared <= MOST_SHARED and arms * own * shared <= MOST_NUMBERS

        own, placed = 1 + shape.of_user, MOST_POSITIONS * log.reader.has_positions
        self._own = own = own if fits(own, own + placed) else 1
        self._placed = placed
        self._has_contexts = log.reader.varies_by_event and fits(own, own + placed + shape.dim)
        width = own + placed + shape.dim * self._has_contexts
        self.numbers_per_event = width + shape.slots * shape.of_arm * self._has_contexts

        shared, by_arm = (
            np.zeros((FOLDS, width + 1, width + 1)),
            np.zeros((FOLDS, arms, own, width + 1)),
        )
        self._origin, self._seen = np.zeros(width), 0
        for events in log.parts(self.numbers_per_event):
            if not self._seen:  # so that no feature's mean swamps its variation
                self._origin[1:] = self._features(events)[0, 1:]
            rows = np.column_stack([self._features(events), events.reward - self._usual])
            fold = (self._seen + np.arange(len(rows))) % FOLDS
            for at, here in self._folds():
                shared[at] += rows[here].T @ rows[here]
            add_products(
                by_arm.reshape(-1, own, width + 1), fold * arms + events.arms(), rows[:, :own], rows
            )
            self._seen += len(rows)
        self._shared, self._by_arm = _best_fit(shared, by_arm)
        self._seen = 0

    def predict(self, events: Events) -> Predicted:
        rows, folds, arms = self._features(events), self._folds(), events.arms()
        self._seen += len(rows)
        shown, common = np.empty((2, len(rows)))
        for fold, here in folds:
            common[here] = self._usual + rows[here] @ self._shared[fold]
            shown[here] = np.einsum(
                "ij,ij->i", rows[here, : self._own], self._by_arm[fold, arms[here]]
            )

        def under(play: Play) -> np.ndarray:
            means = common.copy()
            if self._has_contexts:  # `common` has the shown arm's
                features = events.features[events.pool]
                gap = (play.probs[play.row, None] @ features)[:, 0] - features[
                    np.arange(len(rows)), events.shown
                ]
                gaps = outer_rows(events.user, gap)
            for fold, here in folds:
                own = _mean_over_arms(play, here, events.members, self._by_arm[fold])
                means[here] += np.einsum("ij,ij->i", rows[here, : self._own], own)
                if self._has_contexts:
                    means[here] += gaps[here] @ self._shared[fold, -gaps.shape[1] :]
            return means

        return Predicted(common + shown, under)

    def _folds(self) -> list[tuple[int, slice]]:
        """Each one's events, in the next batch."""
        return [(fold, slice((fold - self._seen) % FOLDS, None, FOLDS)) for fold in range(FOLDS)]

    def _features(self, events: Events) -> np.ndarray:
        """Of the arm that was shown."""
        parts = [np.ones(len(events.reward))]
        if self._own > 1:
            parts.append(self._reader.encode_user(events))
        if self._placed:
            places, which = np.unique(events.position, return_inverse=True)
            known = self._positions
            codes = [
                known.setdefault(x, len(known)) if len(known) < self._placed else known.get(x, -1)
                for x in places
            ]
            parts.append(np.eye(self._placed)[codes][which])
        if self._has_contexts:
            parts.append(outer_rows(events.user, events.features[events.pool, events.shown]))
        return np.column_stack(parts) - self._origin


def _mean_over_arms(play: Play, here: slice, members: np.ndarray, by_arm: np.ndarray) -> np.ndarray:
    """Of each arm's row of `by_arm`, under the target, in some of the events."""
    used, row = np.unique(play.row[here], return_inverse=True)
    probs = play.probs[used]
    if len(members) == 1:
        return (probs @ by_arm[members[0]])[row]
    entries = probs.ravel(), members[play.pool[used]].clip(0).ravel()
    starts = np.arange(len(used) + 1) * probs.shape[1]
    return (sparse.csr_array((*entries, starts), (len(used), len(by_arm))) @ by_arm)[row]


def _best_fit(shared: np.ndarray, by_arm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's coefficients, at the pair of ridges that predicts the left-out rewards best.

    The arguments are sums of products, by fold, whose last column is the reward's.
    """
    total, own = shared.sum(0), by_arm.shape[2]
    mean = total[0, :-1] / total[0, 0]
    variance = total.diagonal()[:-1] / total[0, 0] - mean**2
    penalty = np.diag(np.r_[0, np.where(variance > 0, variance, 1)[1:]])
    own_penalty = penalty[:own, :own] + np.outer(mean[:own], mean[:own])  # of the arm's mean, too
    penalty[0, 0] = 1e-12  # for a fold with no other rows
    others, others_by_arm = total - shared, by_arm.sum(0) - by_arm

    def fits(own_ridge: float) -> Any:
        # Each arm's own coefficients are linear in the shared ones, so they are eliminated first.
        slopes = np.linalg.solve(others_by_arm[..., :own] + own_ridge * own_penalty, others_by_arm)
        flat = FOLDS, -1, len(total)
        rest = others - others_by_arm.reshape(flat).mT @ slopes.reshape(flat)
        for ridge in SHARED_RIDGES:
            beta = np.linalg.solve(rest[:, :-1, :-1] + ridge * penalty, rest[:, :-1, -1:])
            b = np.concatenate([beta, -np.ones((FOLDS, 1, 1))], 1)
            gamma = -slopes @ b[:, None]
            own_part = gamma * (by_arm[..., :own] @ gamma + 2 * by_arm @ b[:, None])
            yield (b * (shared @ b)).sum() + own_part.sum(), beta[..., 0], gamma[..., 0]

    return min(itertools.chain(*map(fits, OWN_RIDGES)), key=lambda fit: fit[0])[1:]
