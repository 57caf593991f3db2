import pandas as pd
import pytest

from sptsjax.cli import main
from sptsjax.paper import semigraph


@pytest.mark.slow
def test_the_command_sets_our_shares_beside_the_published_ones(tmp_path, monkeypatch):
    """At full length, for the one policy that is quickest to compile."""
    everyone, kept = semigraph.contenders, ["Semiparametric TS shared", semigraph.UNIFORM]
    monkeypatch.setattr(semigraph, "contenders", lambda *at: {x: everyone(*at)[x] for x in kept})
    monkeypatch.setitem(semigraph.FIGURES, 2, [("nonstationary", 5.0), ("nonstationary", 0.0)])
    assert main(["reproduce", "--paper", "choi-kim", "--runs", "2", "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "shares.csv")
    assert table.published.tolist() == [0.275, 0.266, 0.274, 0.907]
    assert table.ours.tolist() == pytest.approx(table.published.tolist(), rel=0.12)
    assert all((tmp_path / f"figure-{n}.png").read_bytes().startswith(b"\x89PNG") for n in (1, 2))
