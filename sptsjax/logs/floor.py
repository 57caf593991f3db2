"""Replay keeps a match with probability floor / propensity, so a run keeps events x floor."""

import numpy as np

from sptsjax.core.errors import InputError
from sptsjax.logs.events import Reader
from sptsjax.logs.tally import TOLERANCE, Tally

MOST_WEIGHT_LOST = 0.1
FEW_MATCHES = 30
MOST_PLAY_UNSUPPORTED = 0.02


def replay_floor(tally: Tally) -> float:
    """The smallest propensity, leaving out a few stray rows if their arms can spare them.

    A row under the floor counts for too little. That biases replay only as far as its arm is then
    short of weight, which must be within the noise of a run's matches.
    """
    rows = _few_lowest(tally)
    propensity, offered = rows["propensity"], tally.offered.sum(0)
    for count in np.flatnonzero(propensity[1:] >= 2 * propensity[:-1])[::-1] + 1:
        floor, arms = propensity[count], rows["arm"][:count]
        cut = np.bincount(arms, 1 / propensity[:count] - 1 / floor, len(offered))
        lost = 1 - (tally.weight.sum(0) - cut)[arms] / offered[arms]
        noise = TOLERANCE + 3 / np.sqrt(offered[arms] * floor)
        if (lost <= np.minimum(noise, MOST_WEIGHT_LOST)).all():
            return float(floor)
    return float(propensity[0])


def check_floor(floor: float, tally: Tally, reader: Reader) -> None:
    """Refuse to replay a log in which a few rows cost nearly all of the matches."""
    rows = _few_lowest(tally)
    usual, matches = rows["propensity"][-1], floor * tally.events
    if matches < FEW_MATCHES and usual >= max(10 * floor, 10 / tally.events):
        event = int(rows["event"][rows["propensity"] == floor][0])
        raise InputError(
            f"{reader.place(event)}: a propensity of {floor:g} leaves replay about {matches:.2g} "
            f"matches in {tally.events:,} events. If it is a mistake, correct it. If it is right, "
            "use evaluate, which needs no matches, or replay a part of the log in which every "
            "arm on offer has a fair chance"
        )


def unsupported(probs: np.ndarray, wanted: np.ndarray, least: float) -> float:
    """How much of the `wanted` play (events, arms) is on arms with less than the `least` chance."""
    return float((wanted * (1 - probs / least).clip(0)).sum())


def check_support(lacking: float, who: str) -> None:
    if lacking > MOST_PLAY_UNSUPPORTED:
        raise InputError(
            f"{lacking:.0%} of the play of {who} is on arms that the logging policy gave next to "
            "no chance, and the log says nothing of those. Log with a policy that keeps "
            "exploring, such as Uniform or EpsilonGreedy"
        )


def _few_lowest(tally: Tally) -> np.ndarray:
    """The lowest hundredth of the rows, or at least three, and the row after them."""
    return tally.lowest[: max(3, tally.events // 100) + 1]
