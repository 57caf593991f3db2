from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import sptsjax as sx
from sptsjax.cli import main
from sptsjax.paper import experiment, figures
from sptsjax.paper.published import published_medians, with_ranges
from sptsjax.tuning.outcome import Tuning

SHARED = Path(__file__).parents[3] / "shared" / "data" / "published_regret.csv"
PAIR = ["Semiparametric TS (authors' program)", "Linear TS"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The real command, tuning two of its policies on two arms, to spare compilations."""
    folder, policies = tmp_path_factory.mktemp("reproduce"), experiment.contenders()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiment, "ARMS", [2])
        patch.setattr(experiment, "TUNING_RUNS", 16)
        patch.setattr(experiment, "contenders", lambda: {name: policies[name] for name in PAIR})
        assert main(["reproduce", "--runs", "512", "--out", str(folder)]) == 0
    return folder


@pytest.mark.slow
def test_all_44_published_medians_are_within_our_range(folder):
    table = pd.read_csv(folder / "published.csv")
    assert len(table) == 44
    assert table[(table.published < table.low) | (table.published > table.high)].empty


def test_the_range_is_that_of_medians_of_50_and_can_be_missed():
    finals = np.random.default_rng(0).normal(20, 4, (1, 100_000)).repeat(2, axis=0)
    table = with_ranges(pd.DataFrame({"published": [21.5, 23.0]}), finals, seed=0)
    margin = 3.29 * 4 * (np.pi / 2 / 50) ** 0.5
    assert table.loc[0, ["low", "high"]].tolist() == pytest.approx([20 - margin, 20 + margin], 0.01)
    assert table["within"].tolist() == [True, False]


@pytest.mark.slow
def test_the_tuned_regrets_are_near_the_authors_final_ones(folder):
    medians = pd.read_csv(folder / "regret.csv")["2 arms, case ii"]
    assert medians.tolist() == pytest.approx([17.37, 57.43], rel=0.12)


@pytest.mark.slow
def test_only_linear_ts_may_do_best_at_an_edge_and_only_at_the_lowest(folder):
    flagged = pd.read_csv(folder / "ranking.csv").dropna(subset="at_edge")
    assert set(zip(flagged.policy, flagged.at_edge)) <= {("Linear TS", "lowest v")}


@pytest.mark.parametrize("name", ["regret", "tuning", "published"])
@pytest.mark.slow
def test_figures_come_as_png_and_as_pdf_with_outline_fonts(folder, name):
    assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    pdf = (folder / f"{name}.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.parametrize("draw", [figures.regret, figures.tuning_curves])
@pytest.mark.slow
def test_the_panels_have_every_policy_in_its_legend_colour(folder, draw):
    figure = draw(Tuning.load(folder))
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == PAIR
    assert len(figure.axes) == 3
    for text, key in zip(legend.get_texts(), legend.get_lines()):
        (line,) = (x for x in figure.axes[2].lines if x.get_label().startswith(text.get_text()))
        assert line.get_color() == key.get_color()


@pytest.mark.parametrize("case", ["i", "ii", "iii"])
def test_the_swept_environment_is_the_preset(case):
    situation = sx.Situation(*[None] * len(sx.Situation._fields))
    situation = situation._replace(t=jax.numpy.int32(77), means=np.array([0.0, 0.4, -0.2]))
    ours, preset = experiment.environment(6, case), sx.kim_paik(6, case)
    expected = {"i": 0, "ii": -0.4, "iii": np.log(77)}[case]
    assert float(ours.confounder(None, situation)) == pytest.approx(expected)
    assert ours.replace(confounder=preset.confounder) == preset


def test_our_own_policies_are_marked_as_ours():
    policies = {name: next(iter(grid))[1] for name, grid in experiment.contenders().items()}
    learned, hedged = (policies[name] for name in policies if "(ours)" in name)
    assert (learned.baseline, type(hedged)) == ("learned", sx.HedgedTS)
    assert [policies[name].baseline for name in policies if "as analysed" in name] == ["none"]


def test_bad_input_is_refused_before_anything_is_written(tmp_path, capsys):
    assert main(["reproduce", "--runs", "0", "--out", str(tmp_path / "out")]) == 2
    assert "runs must be at least 1" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(not SHARED.exists(), reason="needs the reference copy")
def test_the_packaged_medians_are_the_published_ones():
    pd.testing.assert_frame_equal(published_medians(), pd.read_csv(SHARED))
