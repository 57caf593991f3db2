"""Stores that sptsjax 0.1.0 wrote, beside its own exports and rankings of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sptsjax as sx

pytestmark = pytest.mark.filterwarnings("ignore:.*too few matches")

FORMAT_1 = Path(__file__).parents[1] / "data/format-1"
KINDS = ["tuned", "log", "tuned-log", "half-finished"]


@pytest.mark.parametrize("kind", ["plain", *KINDS])
def test_every_value_comes_back_and_no_file_changes(kind, tmp_path):
    def files():
        return {path: path.read_bytes() for path in FORMAT_1.rglob("*") if path.is_file()}

    before, results = files(), sx.load(FORMAT_1 / kind)
    results.export(tmp_path / "now.csv")
    now, then = (pd.read_csv(x) for x in (tmp_path / "now.csv", FORMAT_1 / f"{kind}.csv"))
    pd.testing.assert_frame_equal(now, then, check_exact=True)
    assert results.source.name == ("log" if "log" in kind else "simulation")
    assert results.forms == [] and results.provenance[0]["versions"]["sptsjax"] == "0.1.0"
    assert files() == before


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_values_are_chosen_and_ranked(kind):
    now = sx.Tuning.load(FORMAT_1 / kind).ranking()
    then = pd.read_csv(FORMAT_1 / f"{kind}-ranking.csv")
    assert list(now["policy"]) == list(then["policy"])
    columns = ["v", "runs", "mean", "median"]
    np.testing.assert_allclose(now[columns].astype(float), then[columns], rtol=1e-6)


def test_runs_that_were_not_finished_are_missing():
    summary = sx.load(FORMAT_1 / "half-finished").summary()
    assert list(summary["runs"]) == [4, 4, 4]
    assert sx.load(FORMAT_1 / "half-finished")["semi"].sizes["run"] == 8
