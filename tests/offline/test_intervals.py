"""Intervals on logs hold the truth. benchmarks/coverage.py measures that on many more logs."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sptsjax as sx
from sptsjax.offline import replayer
from sptsjax.offline.shadows import SHADOW_RUNS
from sptsjax.store.folder import Store
from sptsjax.tuning.outcome import Tuning

pytestmark = pytest.mark.filterwarnings("ignore:.*too few matches|.*never shows")

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "coverage.py"))
GREEDY = sx.LinUCB(alpha=0.1)


def log_of(rewards):
    shown = np.random.default_rng(1).integers(2, size=len(rewards))
    return sx.Log.from_arrays(np.eye(2), shown, rewards, propensity="uniform")


def two_arms(seed, events=1000):
    return BENCHMARK["World"]([0.3, 0.7], BENCHMARK["clicks"], events).log(
        np.random.default_rng(seed)
    )


@pytest.mark.parametrize(
    "setting", ["heavy weights, -1 or 25", "an arm due twice", "about 10 purchases"]
)
@pytest.mark.slow
def test_evaluate_covers_on_hard_logs(setting):
    world = BENCHMARK["EVALUATIONS"][setting]
    scores = BENCHMARK["evaluate_scores"](world._replace(events=min(world.events, 2000)), 80)
    assert min(held for held, _ in scores.values()) >= 0.92


@pytest.mark.slow
def test_replay_and_its_ranking_cover_a_policy_that_locks_in():
    # GREEDY stays with the first arm that pays, so a run earns about 0.3 or 0.7.
    truth = BENCHMARK["World"]([0.3, 0.7], BENCHMARK["clicks"], 1000).online(GREEDY)
    assert 0.5 < truth < 0.65
    held = []
    for seed in range(6):
        results = sx.sweep({"g": GREEDY, "u": sx.Uniform()}, two_arms(seed), runs=1, seed=seed)
        row = Tuning.split(results).ranking(against="u").set_index("policy").loc["g"]
        held += [row.low < truth < row.high, row.difference_low < truth - 0.5 < row.difference_high]
    assert sum(held) >= 11


def test_more_runs_narrow_the_interval_of_uniform_play_as_far_as_they_should():
    log = log_of(1.0 * (np.random.default_rng(0).random(8000) < 0.5))
    (row,) = sx.sweep(sx.Uniform(), log, runs=16).summary().itertuples()
    # Two runs share half of their matches.
    needed = 3.92 * np.sqrt(0.25 / 4000 * (1 / 2 + 1 / 2 / 16))
    assert 0.95 < (row.high - row.low) / needed < 1.25


@pytest.mark.parametrize(("usual", "rare"), [(0, 1), (-1, 25), (1, 0), (0.3, 0.1), (0, None)])
@pytest.mark.parametrize(("count", "enough"), [(60, False), (600, True)])
def test_rare_rewards_are_rare_however_they_are_coded(usual, rare, count, enough):
    rewards = np.full(6000, float(usual))
    rewards[:: 6000 // count] = np.linspace(5, 50, count) if rare is None else rare
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = sx.sweep(sx.Uniform(), log_of(rewards), runs=1)
        sx.evaluate(log_of(rewards), resamples=100)
    assert results.summary()["enough_data"][0] == enough
    assert sum("too few matches or clicks" in str(x.message) for x in caught) == 2 * (not enough)


@pytest.mark.parametrize("size", [1.0, np.random.default_rng(2).lognormal(size=2000)])
def test_intervals_shift_and_scale_with_the_rewards(size):
    def ends(rewards):
        replayed = sx.sweep(sx.Uniform(), log_of(rewards), runs=3).summary()
        estimated = sx.evaluate(log_of(rewards), resamples=100)
        return pd.concat([replayed, estimated])[["low", "high"]].to_numpy()

    rewards = size * (np.random.default_rng(0).random(2000) < 0.01)
    np.testing.assert_allclose(ends(26 * rewards - 1), 26 * ends(rewards) - 1, rtol=1e-6)


@pytest.mark.slow
def test_an_interval_does_not_depend_on_how_its_runs_came_about(tmp_path, monkeypatch):
    def ends(results):
        return results.summary().query("alpha == 0.5")[["low", "high"]].to_numpy()

    log, grid = two_arms(0), {"g": sx.grid(GREEDY, alpha=[0.5, 1.0, 2.0])}
    alone = {"g": sx.grid(GREEDY, alpha=[0.5])}
    sx.sweep(alone, log, runs=2, store=tmp_path)
    extended = sx.sweep(grid, log, runs=4, store=tmp_path)
    monkeypatch.setattr(replayer, "usable_cores", lambda: 4)
    np.testing.assert_array_equal(ends(extended), ends(sx.sweep(alone, log, runs=4)))
    np.testing.assert_array_equal(ends(extended), ends(sx.load(tmp_path)))

    tuned = sx.tune(alone, log, tune_on=two_arms(1), runs=2)
    np.testing.assert_array_equal(ends(tuned.results), ends(sx.sweep(alone, log, runs=range(2, 4))))


def test_a_store_without_shadows_opens_and_gains_them(tmp_path):
    policies, log = {"g": GREEDY, "u": sx.Uniform()}, two_arms(0)
    whole = sx.sweep(policies, log, runs=2, store=tmp_path).summary()
    for block in list(Store(tmp_path).blocks()):
        if block.task.runs == SHADOW_RUNS:
            (tmp_path / "blocks" / f"{block.task.name}.npz").unlink()
    tuning = Tuning.load(tmp_path)
    assert tuning.ranking()[["low", "high", "difference_low"]].notna().all(axis=None)
    assert any("no shadow replays" in caution for caution in tuning.cautions())
    assert sx.sweep(policies, log, runs=2, store=tmp_path).summary().equals(whole)
