"""What a replay's summary says beyond the spread over runs: matches, an interval and the lift."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri, stdtrit

from sptsjax.core.student import TAIL
from sptsjax.offline.bands import Band, score_band, span
from sptsjax.offline.rewards import Numbers, RewardShape
from sptsjax.offline.shadows import STANDS_FOR, Shadows

# With 100 clicks a click rate is known to a fifth of itself, and policies differ by less.
FEWEST_MATCHES, FEWEST_CLICKS = 1000, 100
CLICKS_MEAN = "a click is a reward other than the log's usual one"
CHANCE = 3  # a squared gap of up to this many variances is put down to sampling
FEW_CLICKS = 10  # in a run


class Rates:
    """The replays of a policy. Every array has an entry for each of its configurations."""

    def __init__(self, dataset: xr.Dataset, shadows: Shadows, shape: RewardShape) -> None:
        reward, matched, sd = (
            pd.DataFrame(dataset[name].to_numpy()[..., -1].reshape(-1, dataset.sizes["run"]))
            for name in ("reward", "matched", "reward_sd")
        )
        self.shadows, self.shape = shadows, shape
        self.mean, self.matched = reward.mean(axis=1).to_numpy(), matched.mean(axis=1).to_numpy()
        self.runs = np.maximum(reward.count(axis=1).to_numpy(), 1)
        self.spread = reward.var(axis=1).fillna(0).to_numpy()
        within = (
            (sd**2 * (1 - 1 / matched.clip(lower=1))).mask(matched == 1, 0).mean(axis=1).to_numpy()
        )
        self.variance = within + self.spread * (1 - 1 / self.runs)  # of one matched reward

    def columns(self, uniform_reward: float) -> dict[str, Numbers]:
        low, high = span(self.bands())
        return {
            "matched": self.matched,
            "low": np.maximum(low, self.shape.lowest),
            "high": np.minimum(high, self.shape.highest),
            "lift": self.mean / (uniform_reward if uniform_reward > 0 else np.nan) - 1,
            "enough_data": self.enough(),
        }

    def clicks(self) -> np.ndarray:
        """How many equal rewards a run's unusual ones are worth. Of two values, the rarer count."""
        squares = self.variance + (self.mean - self.shape.usual) ** 2
        clicks = np.where(self.matched == 0, 0, self.matched * squares / self.shadows.click**2)
        return clicks.round(6)

    def enough(self) -> np.ndarray:
        return (self.matched >= FEWEST_MATCHES) & ~(self.clicks() < FEWEST_CLICKS)

    @np.errstate(invalid="ignore", divide="ignore")  # with no match there is no interval
    def bands(self, tail: float = TAIL) -> tuple[Band, Band]:
        """One interval from the runs alone, and one from the runs and the shadows together.

        The second has the luck of learning in it. The first alone keeps to the log's own order,
        which matters if the rewards drift. What is reported spans both.
        """
        shadows, runs = self.shadows, self.runs

        def band(mean: Numbers, variance: Numbers, unshared: Numbers, fed_back: Numbers) -> Band:
            """Averaging replays leaves `unshared` of the error that they do not have in common."""
            count = self.matched / (shadows.overlap + (1 - shadows.overlap) * unshared + fed_back)
            return score_band(mean, variance, count, self.shape, tail)

        # One replay's sampling variance, and the part that comes of matching different events.
        sampling = np.fmax(self.variance, shadows.variance) / self.matched
        noise = (1 - shadows.overlap) * sampling
        excess = np.maximum(self.spread - noise, 0)
        alone = band(self.mean, self.variance, 1 / runs, 0)
        alone = alone.widened(ndtri(1 - tail) * np.sqrt(excess / runs))

        # Runs average that noise away only as far as they differ; a deterministic policy's do not.
        in_runs = 1 - np.fmin(self.spread / noise, 1) * (1 - 1 / runs)
        in_shadows, gap = 1 / shadows.number, shadows.mean - self.mean
        surprise = (gap**2 - CHANCE * noise * (in_runs + in_shadows)) / len(STANDS_FOR)
        learning = np.maximum(np.maximum(shadows.spread - noise, surprise), 0)
        of_runs, of_shadows = learning + noise * in_runs, (learning + noise) * in_shadows
        weight = np.nan_to_num(of_runs / (of_runs + of_shadows))  # of the shadows

        def mixed(runs_part: Numbers) -> Numbers:
            return (1 - weight) ** 2 * runs_part + weight**2 * in_shadows

        variance = self.variance + weight * (shadows.variance - self.variance)
        variance += weight * (1 - weight) * gap**2
        margin = stdtrit(np.maximum(shadows.number - 1, 1), 1 - tail) * np.sqrt(learning * mixed(1))
        # An arm that is lucky throughout the log is also played more, in every replay alike. That
        # adds to the error in common if the policy is clearly undecided, or if the clicks are too
        # few to show whether it is.
        undecided = np.fmax((learning - noise) / np.maximum(learning + noise, sampling), 0)
        unproven = (1 - shadows.overlap) / (1 + (self.clicks() / FEW_CLICKS) ** 2)
        fed_back = undecided + unproven
        together = band(self.mean + weight * gap, variance, mixed(in_runs), fed_back)
        together = together.widened(margin)
        return alone, Band._make(np.where(np.isnan(gap), np.array(alone), np.array(together)))


def scarcity(policies: list[Rates]) -> str | None:
    """Why these configurations cannot be ranked, if they cannot."""
    matched, clicks, enough = map(
        np.concatenate, zip(*((x.matched, x.clicks(), x.enough()) for x in policies))
    )
    computed = ~np.isnan(matched)
    if not (scarce := computed & ~enough).any():
        return None
    found, needed = f"{matched[scarce].min():,.1f} matches", f"{FEWEST_MATCHES:,} matches"
    if not np.isnan(fewest := clicks[scarce].min()):
        found += f" and {fewest:,.1f} clicks"
        needed += f" and {FEWEST_CLICKS} clicks ({CLICKS_MEAN})"
    return (
        f"{scarce.sum():,} of {computed.sum():,} configurations have too few matches or clicks to "
        f"rank anything: as few as {found} in a run, where ranking needs {needed}. Use a longer "
        "log; more runs only replay the same events"
    )
