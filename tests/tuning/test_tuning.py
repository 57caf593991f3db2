import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import REWARD, made_up
from scipy import stats

import sptsjax as sx
from sptsjax.sweeps.execution import Execution
from sptsjax.tuning.comparison import compare
from sptsjax.tuning.outcome import Tuning
from sptsjax.tuning.selection import choose, stages

pytestmark = pytest.mark.slow

V = [0.003, 0.1, 0.3, 3.0]
POLICIES = {
    "wide": sx.grid(sx.SemiparametricTS(), v=V),
    "narrow": sx.grid(sx.SemiparametricTS(), v=[1.0, 2.0, 4.0, 8.0]),
}
ENV = sx.kim_paik()
SIZE = {"horizon": 400, "records": 4}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return sx.tune(POLICIES, ENV, runs=32, store=folder, **SIZE), folder


@pytest.fixture(scope="module")
def plain():
    return sx.sweep(POLICIES, ENV, runs=64, **SIZE)


@pytest.fixture
def executions(monkeypatch):
    seen, enter = [], Execution.__enter__
    monkeypatch.setattr(Execution, "__enter__", lambda self: seen.append(self) or enter(self))
    return seen


def test_it_chooses_on_some_runs_and_reports_on_others(stored, plain):
    ranking = stored[0].ranking().set_index("policy")
    for name in POLICIES:
        finals = plain.final(name)
        best = float(finals.sel(run=range(32)).mean("run").idxmin("v"))
        fresh = finals.sel(v=best, run=range(32, 64)).to_numpy()
        assert ranking.loc[name, ["v", "runs"]].tolist() == [best, 32]
        assert ranking.loc[name, "mean"] == pytest.approx(fresh.mean(), rel=1e-3)
        assert ranking.loc[name, "median"] == pytest.approx(np.median(fresh), rel=1e-3)
    assert ranking["verdict"].to_dict() == {"wide": "best", "narrow": "worse"}


def test_a_best_value_at_the_edge_is_flagged(stored):
    assert stored[0].ranking()["at_edge"].tolist() == ["", "lowest v"]
    assert stored[0].cautions() == [
        "narrow (v = 1) did best at the lowest v tried; widen the grid."
    ]


def test_the_same_call_resumes_and_the_store_gives_the_same_ranking(stored, executions):
    tuning, folder = stored
    again = sx.tune(POLICIES, ENV, runs=32, store=folder, **SIZE)
    assert executions[0].loop.rounds_played == 0
    for other in (again, Tuning.load(folder), Tuning.split(sx.load(folder))):
        pd.testing.assert_frame_equal(other.ranking(), tuning.ranking())


def test_an_unfinished_store_says_so_and_finishes_alike(stored, tmp_path):
    folder = shutil.copytree(stored[1], tmp_path / "copy")
    for path in (folder / "blocks").iterdir():
        with np.load(path) as block:
            is_fresh = block["runs"][0] >= 32
        if is_fresh:
            path.unlink()
    unfinished = Tuning.load(folder)
    assert set(unfinished.ranking()["verdict"]) == {"too few runs"}
    assert "not computed yet" in unfinished.cautions()[0]
    finished = sx.tune(POLICIES, ENV, runs=32, store=folder, **SIZE)
    pd.testing.assert_frame_equal(finished.ranking(), stored[0].ranking())


def test_the_tables_say_which_runs_each_row_comes_from(stored, tmp_path):
    stored[0].write(tmp_path)
    summary, ranking = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("summary", "ranking"))
    assert list(summary)[:8] == ["policy", "v", "runs", "mean", "se", "median", "q25", "q75"]
    assert summary["v"].tolist() == [*V, 1, 2, 4, 8]
    assert summary.query("measured_on == 'fresh runs'")["mean"].tolist() == ranking["mean"].tolist()


def test_each_point_of_the_environment_has_its_own_choice():
    env = sx.grid(ENV, **{"noise.sd": [0.01, 1.0]})
    policies = sx.grid(sx.SemiparametricTS(), v=[0.05, 0.6])
    quiet, noisy = sx.tune(policies, env, runs=64, horizon=2000, records=1).choices
    assert (quiet.labels, noisy.labels) == (
        {"noise.sd": 0.01, "v": 0.05},
        {"noise.sd": 1.0, "v": 0.6},
    )


def test_tune_on_chooses_on_the_other_source(stored, tmp_path):
    noisy = sx.kim_paik(noise_sd=1.0)
    tuning = sx.tune(POLICIES, noisy, tune_on=ENV, runs=32, store=tmp_path, **SIZE)
    assert tuning.choices == stored[0].choices
    assert tuning.ranking()["mean"].min() > 2 * stored[0].ranking()["mean"].min()
    pd.testing.assert_frame_equal(Tuning.load(tmp_path).ranking(), tuning.ranking())


def test_halving_nearly_matches_the_full_grid_for_a_fifth_of_the_rounds(executions):
    v, ridge = np.geomspace(0.005, 2, 20), np.geomspace(0.03, 30, 10)
    policies = sx.grid(sx.SemiparametricTS(), v=v, ridge=ridge)
    size = {"runs": 256, "horizon": 500, "records": 1}
    full, halved = (sx.tune(policies, ENV, halving=halving, **size) for halving in (False, True))
    assert executions[1].loop.rounds_played <= executions[0].loop.rounds_played / 5
    assert halved.ranking()["mean"][0] <= 1.03 * full.ranking()["mean"][0]


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 10**6))
def test_stages_grow_to_the_tuning_runs(runs):
    counts = stages(runs, halving=True)
    assert counts == sorted(set(counts)) and counts[-1] == runs
    assert stages(runs, halving=False) == [runs]


def test_the_luckiest_of_equal_settings_gains_nothing():
    noise = np.random.default_rng(0).normal(10, 1, (500, 400))
    results = made_up({"a": ({"v": range(500)}, noise)})
    assert results.summary()["mean"].min() < 10 - 2.5 / 400**0.5
    row = Tuning.split(results).ranking().iloc[0]
    assert row["v"] == noise[:, ::2].mean(1).argmin()
    assert row["mean"] == pytest.approx(noise[row["v"], 1::2].mean())


def test_with_nothing_to_choose_every_run_is_reported():
    results = made_up({"a": ({}, np.arange(10.0)), "b": ({"v": [1]}, np.ones((1, 10)))})
    ranking = Tuning.split(results).ranking()
    assert ranking[["policy", "runs", "at_edge"]].values.tolist() == [["b", 10, ""], ["a", 10, ""]]


def test_two_policies_get_the_paired_t_interval():
    rng = np.random.default_rng(1)
    finals = pd.DataFrame(rng.normal(0, 9, (30, 1)) + rng.normal([2, 1], 1, (30, 2)), None, [*"ab"])
    expected = stats.ttest_rel(finals["a"], finals["b"]).confidence_interval()
    row = compare(finals, lower_is_better=True, against=None).loc["a"]
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(expected)
    assert (row["place"], row["verdict"]) == (2, "worse")
    assert compare(finals, lower_is_better=True, against="a").loc["b", "verdict"] == "better"
    assert compare(finals, lower_is_better=False, against=None).loc["a", "verdict"] == "best"


def test_equal_policies_are_seldom_told_apart():
    draws = np.random.default_rng(2).normal(size=(200, 20, 6))
    verdicts = [compare(pd.DataFrame(finals), True, None)["verdict"] for finals in draws]
    assert sum((verdict == "worse").any() for verdict in verdicts) <= 0.06 * len(draws)


def test_a_setting_cannot_win_by_failing_its_bad_runs():
    finals = np.array([[1, 1, np.inf, np.inf], [5, 5, 5, 5], [np.nan] * 4])
    assert choose(made_up({"a": ({"v": [1, 2, 3]}, finals)}), [4])[0].settings == {"v": 2}


def test_a_setting_cannot_win_by_having_only_the_easy_runs():
    finals = np.array([[2, 2, np.nan, np.nan], [1, 1, 9, 9]])
    assert choose(made_up({"a": ({"v": [1, 2]}, finals)}), [4])[0].settings == {"v": 2}


def test_failed_fresh_runs_are_counted_and_left_out():
    tuning = Tuning.split(made_up({"a": ({}, np.array([1, 3, np.inf]))}))
    assert tuning.ranking().loc[0, ["runs", "mean", "failed_runs"]].tolist() == [2, 2, 1]
    assert "failed in 1 fresh runs" in tuning.cautions()[0]


@pytest.mark.parametrize(
    ("matched", "verdicts"),
    [
        (10**6, ["best", "worse"]),
        (2 * 10**4, ["best", "no clear difference"]),
        (300, ["too little data"] * 2),
    ],
)
def test_reward_is_maximised_and_only_a_long_log_can_rank(matched, verdicts):
    rates = np.array([[0.01], [0.011], [0.0105]]) + np.linspace(0, 0.0001, 8)
    policies = {"a": ({"v": [1, 2, 3]}, rates), "b": ({}, rates[0])}
    tuning = Tuning.split(made_up(policies, metric=REWARD, matched=matched))
    assert "Tune on other files" in tuning.cautions()[-1]
    ranking = tuning.ranking()
    assert (ranking["policy"][0], ranking["v"][0]) == ("a", 2)
    assert ranking["verdict"].tolist() == verdicts


@pytest.mark.parametrize(
    "bad",
    [
        {"runs": 0},
        {"tuning_runs": 0},
        {"tuning_runs": 2.5},
        {"halving": "yes"},
        {"horizon": None},
        {"tune_on": sx.grid(sx.kim_paik, case=["i", "ii"])},
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(bad, tmp_path):
    with pytest.raises(sx.InputError, match=next(iter(bad))):
        sx.tune(POLICIES, ENV, **{"runs": 4, "horizon": 9, "store": tmp_path / "out"} | bad)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("tune_on", [None, sx.kim_paik(noise_sd=0.2)], ids=["same", "other"])
def test_a_store_gives_the_ranking_of_the_latest_grid(tmp_path, tune_on):
    for extra, v in ({"gone": sx.SemiparametricTS()}, [0.1, 1.0]), ({}, [3.0, 1.0]), ({}, 3.0):
        policies = {"semi": sx.grid(sx.SemiparametricTS(), v=v)} | extra
        tuning = sx.tune(policies, ENV, tune_on=tune_on, runs=16, store=tmp_path, **SIZE)
        asked, loaded = tuning.ranking(), Tuning.load(tmp_path).ranking()
        pd.testing.assert_frame_equal(loaded[asked.columns], asked)


def test_a_log_is_not_fresh_against_itself():
    frame = pd.DataFrame({"arm": [0, 1], "reward": 1, "propensity": 0.5})
    with pytest.raises(sx.InputError, match="same events"):
        sx.tune(POLICIES, sx.Log(frame), tune_on=sx.Log(frame), runs=2)


def test_an_infinite_metric_is_the_worst_and_not_unknown():
    results = made_up({"p": ({"v": [1, 2]}, [[1] * 8, [0.5] * 8]), "q": ({}, [0.1] * 8)})
    results["p"]["regret"][1, :6] = results["q"]["regret"][:6] = np.inf
    tuning = Tuning.split(results)
    assert tuning.choices[0].settings == {"v": 1}
    assert tuning.ranking()[["median", "verdict"]].values.tolist() == [
        [1, "best"],
        [np.inf, "worse"],
    ]


def test_runs_that_have_no_metric_are_counted():
    results = made_up({"p": ({}, [1.0] * 8)})
    results["p"]["regret"][:3] = np.nan
    (caution,) = Tuning.split(results).cautions()
    assert "p has no cumulative regret in 3 fresh runs" in caution
