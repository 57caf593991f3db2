import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sptsjax as sx
from sptsjax.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*too few matches")

ROOT = Path(__file__).parents[2]
OBD = ROOT.parent / "shared" / "data" / "obd"
needs_obd = pytest.mark.skipif(not OBD.exists(), reason="needs the Open Bandit Dataset sample")

HEADER = "position,arm,probability\n"
LOG = pd.DataFrame(
    {
        "arm": ["a", "b", "a", "c"],
        "reward": [1, 0, 0, 1],
        "propensity": [0.5, 0.25, 0.4, 0.2],
        "position": [1, 1, 2, 2],
    }
)


@needs_obd
@pytest.mark.parametrize(
    ("log", "target", "ipw", "snipw"),  # from obp 0.5.7
    [
        ("random", "uniform", 0.0046, 0.0046),
        ("random", "fixed.csv", 0.0068, 0.006944444444),
        ("bts", "uniform", 0.003008626327, 0.003189423162),
        ("bts", "fixed.csv", 0.008475708212, 0.008952116963),
    ],
)
def test_the_command_gives_the_reference_values(tmp_path, monkeypatch, log, target, ipw, snipw):
    monkeypatch.chdir(tmp_path)
    Path("fixed.csv").write_text(HEADER + "1,0,1\n2,30,1\n3,11,1\n")
    file = str(OBD / log / "men.csv")
    assert main(["evaluate", file, "--format", "obd", "--target", target, "--out", "out"]) == 0
    table = pd.read_csv("out/estimates.csv", index_col="estimator")
    assert list(table) == ["value", "low", "high", "effective_rows"]
    np.testing.assert_allclose(table.value[["ipw", "snipw"]], [ipw, snipw], rtol=5e-10)
    table = table.drop("dm")
    assert (table.low < table.value).all() and (table.value < table.high).all()
    if log == "random":
        np.testing.assert_allclose(table.effective_rows, 10_000 if target == "uniform" else 288)


@needs_obd
@pytest.mark.slow
def test_the_example_spec_replays_the_real_sample(tmp_path):
    shutil.copytree(OBD, tmp_path / "obd")
    spec = shutil.copy(ROOT / "examples" / "obd.toml", tmp_path)
    assert main(["sweep", spec, "--out", str(tmp_path / "out")]) == 0
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    np.testing.assert_allclose(summary.matched, 10_000 / 34, rtol=0.1)
    assert (summary.runs == 20).all() and not summary.enough_data.any()


def test_weights_follow_the_position():
    target = pd.DataFrame(
        {"position": [1, 1, 2], "arm": list("abc"), "probability": [0.25, 0.75, 1]}
    )
    table = sx.evaluate(sx.Log(LOG), target)  # w = 0.5, 3, 0, 5
    np.testing.assert_allclose(table.value[:2], [5.5 / 4, 5.5 / 8.5])
    np.testing.assert_allclose(table.effective_rows, 8.5**2 / 34.25)
    with pytest.raises(sx.InputError, match="several positions, and the log has none"):
        sx.evaluate(sx.Log(LOG, position=""), target)


@pytest.mark.parametrize("events", [2000, 100_000])  # single rows, and groups of them
def test_the_interval_has_the_width_that_the_variance_implies(events):
    random, logging, rates = np.random.default_rng(0), np.array([0.7, 0.2, 0.1]), [0.1, 0.3, 0.5]
    arm = random.choice(3, events, p=logging)
    reward = random.random(events) < np.take(rates, arm)
    log = sx.Log.from_arrays(np.eye(3), arm, reward, propensity=logging[arm])
    table, w = sx.evaluate(log, resamples=1000), 1 / (3 * logging[arm])
    se = np.array([np.std(w * reward), np.std(w * (reward - 0.3))]) / events**0.5
    np.testing.assert_allclose((table.high - table.low)[:2], 2 * 1.96 * se, rtol=0.1)
    assert (abs(table.value[:2] - 0.3) < 3 * se).all()
    assert table.equals(sx.evaluate(log, resamples=1000))
    assert (table.low != sx.evaluate(log, resamples=1000, seed=1).low).all()


def test_no_match_is_not_a_zero_rate_and_no_click_is_not_certainty():
    log = sx.Log.from_arrays(np.eye(3), [0, 1], [1, 0], propensity="uniform")
    with pytest.warns(RuntimeWarning, match="too few matches or clicks"):
        never_shown = sx.evaluate(log, pd.DataFrame({"arm": [2], "probability": 1}))
    assert never_shown.value.isna().all() and (never_shown.effective_rows == 0).all()
    never_clicked = sx.evaluate(log, pd.DataFrame({"arm": [1], "probability": 1}))
    assert (never_clicked.value[:2] == 0).all() and never_clicked.high.isna().all()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1,a,1\n2,z,1", "target.csv, line 3: 'z' is an unknown arm"),
        ("1,a,1\n2,a,0.5", "at position 2 sum to 0.5"),
        ("1,a,1", "no rows for position 2"),
        ("1,a,0.5\n1,a,0.5\n2,a,1", "line 3: arm a is listed twice"),
        ("1,a,-1\n1,b,2\n2,a,1", "line 2: a probability must be from 0 to 1"),
        ("1,c,1\n2,c,1", "line 2: arm c is missing from some of the log's pools"),
    ],
)
def test_a_bad_target_is_refused_and_nothing_is_written(tmp_path, monkeypatch, capsys, rows, cause):
    monkeypatch.chdir(tmp_path)
    LOG.assign(pool=["a b", "a b c", "a c", "a c"]).to_csv("log.csv")
    Path("target.csv").write_text(HEADER + rows)
    options = "--position position --pool pool --target target.csv --out out"
    assert main(["evaluate", "log.csv", *options.split()]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("out").exists()


def test_the_command_can_ignore_a_column_and_checks_its_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("estimates.csv").write_text("arm,reward,propensity,pool,position\n0,1,0.5,deep,top\n")
    command = ["evaluate", "estimates.csv", "--pool", "", "--position", ""]
    assert main(command) == 0
    for folder, cause in ("estimates.csv/x", "is a file"), (".", "would overwrite"):
        assert main([*command, "--out", folder]) == 2
        assert cause in capsys.readouterr().err
