"""Logged events in one form, whatever the format that they came from."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

EMPTY = -1  # a slot that holds no arm

# Features' names, by place. A category's first level is left out, so the others compare with it.
FeatureNames: TypeAlias = dict[int, str]


class Events(NamedTuple):
    """A batch of events. Pools repeat, so each is listed once and the events point to it."""

    user: np.ndarray  # (events, user features)
    pool: np.ndarray  # (events,): a row of `members` and `features`
    shown: np.ndarray  # (events,): a slot of that pool
    reward: np.ndarray  # (events,)
    propensity: np.ndarray  # (events,): the logging policy's probability of the arm shown
    position: np.ndarray  # (events,): the place on the page
    user_id: np.ndarray  # (events,): counted from 0, and all 0 if the log names no users
    probs: np.ndarray  # (events, slots) if the log states every arm's, and else (events, 0)
    extra: np.ndarray  # (events, further columns that were asked for)
    members: np.ndarray  # (pools, slots): each arm's code, or EMPTY
    features: np.ndarray  # (pools, slots, arm features)

    def part(self, start: int, stop: int) -> "Events":
        """These events, with only the pools that they use."""
        *columns, members, features = self
        cut = Events._make([*(column[start:stop] for column in columns), members, features])
        used, pool = np.unique(cut.pool, return_inverse=True)
        return cut._replace(pool=pool, members=members[used], features=features[used])

    def arms(self) -> np.ndarray:
        """The code of the arm that each event showed."""
        return self.members[self.pool, self.shown]

    def uniform_play(self) -> np.ndarray:
        """(pools, slots)."""
        available = self.members != EMPTY
        return available / available.sum(1, keepdims=True).clip(1)  # an unused pool may be empty

    def pool_sizes(self) -> np.ndarray:
        return (self.members != EMPTY).sum(1)[self.pool]


class Reader:
    """One pass over a log. What depends on the whole log waits for `complete` and `encode`."""

    states_propensities = True  # if not, the format fixes them, and there is no claim to check
    how_to_give_pools = "list each row's arms in a column named pool"
    how_to_name_control = 'name it with the log\'s option control, as in control = "none"'

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}  # of the arms, by the name that the log gives them
        self.dropped: Counter[str] = Counter()  # what was left out, by reason
        self.users: int | None = None  # how many, if the log names them
        self.has_positions = False
        self.has_pools = False
        self.lists_arms = False  # whether the user gave the arms, or only the rows name them
        self.is_uniform = False
        self.control: str | None = None  # the "do nothing" arm, which has slot 0
        self.first_named: dict[str, str] = {}  # the place where each arm first appears
        self.has_probs = False  # of every arm
        self.varies_by_event = False  # whether an arm's features may

    def place(self, event: int) -> str:
        """Where the user can find an event, counted from 0."""
        return f"event {event}"

    def code(self, name: str) -> int:
        return self.codes.setdefault(name, len(self.codes))

    def read(self) -> Iterator[Events]:
        raise NotImplementedError

    def complete(self, events: Events) -> Events:
        """Fill in the pools and propensities that `read` could not yet know."""
        return events

    def encode(self, events: Events) -> Events:
        """Turn the features into the numbers that policies see."""
        return events

    def encode_user(self, events: Events) -> np.ndarray:
        """That part of `encode` alone."""
        return events.user

    def extra_levels(self) -> dict[str, dict[str, int] | None]:
        """For each of the `extra` columns, its levels' codes, or None if it holds numbers."""
        return {}

    def extra_names(self) -> list[str]:
        return []

    def encode_extra(self, events: Events) -> np.ndarray:
        """A column for each of `extra_names`."""
        return events.extra

    def user_feature_names(self, count: int) -> FeatureNames:
        """Of the `count` features that `encode` gives a user."""
        return {at: f"user_{at}" * (count > 1) for at in range(count)}

    def arm_feature_names(self, count: int) -> FeatureNames:
        """The same for an arm."""
        return {at: f"x{at}" for at in range(count)}

    def has_one_feature_each(self, events: Events) -> bool:
        """Whether `encode` leaves no arm with two features that are not zero."""
        return bool(np.count_nonzero(events.features, axis=-1).max() <= 1)

    def encoding(self) -> object:
        """All that `encode` depends on."""
        return None


def padded(rows: list[np.ndarray], fill: int) -> np.ndarray:
    """Stack arrays whose first axes differ in length."""
    stacked = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), fill, rows[0].dtype)
    for target, row in zip(stacked, rows):
        target[: len(row)] = row
    return stacked


def by_arm(values: np.ndarray, members: np.ndarray, arms: int) -> np.ndarray:
    """From (rows, slots) to (rows, arms), with zero for an arm that is not in a row's pool."""
    spread = np.zeros((len(values), arms + 1))  # an empty slot writes to the last
    np.put_along_axis(spread, members, values, 1)
    return spread[:, :-1]


def find_slots(members: np.ndarray, pool: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """Where each event's arm is in its pool, or EMPTY if it is not there."""
    stride = max(members.max(), arms.max()) + 2
    places = (np.arange(len(members))[:, None] * stride + members).ravel()
    order, wanted = np.argsort(places), pool * stride + arms
    found = order[np.searchsorted(places, wanted, sorter=order).clip(max=len(order) - 1)]
    return np.where((places[found] == wanted) & (arms != EMPTY), found % members.shape[1], EMPTY)
