import io

import numpy as np
import pytest
from made_up import made_up
from matplotlib import pyplot
from matplotlib.figure import Figure

import sptsjax as sx
from sptsjax.tuning.outcome import Tuning

AWKWARD = ["<b>$x_$/../y", "_hidden"]
V, RIDGE, SD = [1.0, 0.01, 0.1], [1, 2, 3, 4], [0.1, 0.5]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def finals():
    """By (sd, v, ridge, run); the best is v = 0.1 and ridge = 2."""
    sd, v, ridge = np.meshgrid(SD, V, RIDGE, indexing="ij")
    means = 10 + 10 * sd + (np.log10(v) + 1) ** 2 + (ridge - 2) ** 2
    return means[..., None] + np.random.default_rng(0).normal(0, 0.1, (*means.shape, 20))


@pytest.fixture(scope="module")
def results(finals):
    axes = {"sd": SD, "v": V, "ridge": RIDGE}
    policies = {AWKWARD[0]: (axes, finals), AWKWARD[1]: ({"sd": SD}, 50 * finals[:, 0, 0])}
    return made_up(policies, ["sd"])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_show_the_best_settings_on_runs_that_did_not_choose_them(results, finals, ax):
    assert results.plot(ax, where={"sd": 0.5}) is ax
    fresh = finals[1, 2, 1, 1::2]
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(np.median(fresh))
    band = ax.collections[0].get_paths()[0].vertices
    assert np.unique(band[band[:, 0] == 100, 1]) == pytest.approx(np.quantile(fresh, [0.25, 0.75]))
    assert legend(ax) == [f"{AWKWARD[0]} (v = 0.1, ridge = 2)", "_hidden"]
    assert ax.get_yscale() == "log"  # one policy has 50 times the other's regret


def test_a_small_sweep_shows_every_configuration_on_every_run(finals):
    ax = made_up({"a": ({"v": V}, finals[0, :, 0])}).plot()
    assert [line.get_ydata()[-1] for line in ax.lines] == list(np.median(finals[0, :, 0], axis=1))
    assert ax.get_yscale() == "linear"


def test_a_swept_environment_gets_panels(results):
    assert [ax.get_title() for ax in results.plot(variable="error")] == ["sd = 0.1", "sd = 0.5"]


def test_sensitivity_holds_the_other_fields_at_their_choice(results, finals, ax):
    line, dot = sx.plots.sensitivity(results, "v", ax, where={"sd": 0.1}).lines
    assert list(line.get_xdata()) == sorted(V) and ax.get_xscale() == "log"
    assert line.get_ydata() == pytest.approx(finals[0, np.argsort(V), 1, ::2].mean(-1))
    assert dot.get_xdata() == [0.1]


def test_sensitivity_to_the_environment_uses_the_fresh_runs(results, finals, ax):
    line = sx.plots.sensitivity(results, "sd", ax).lines[0]
    assert line.get_ydata() == pytest.approx(finals[:, 2, 1, 1::2].mean(-1))


def test_a_heat_map_has_each_mean_in_its_cell(results, finals, ax):
    sx.plots.heatmap(results, AWKWARD[0], "v", "ridge", ax, where={"sd": 0.5})
    expected = finals[1, np.argsort(V), :, ::2].mean(-1).T
    assert np.asarray(ax.collections[0].get_array()) == pytest.approx(expected)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0.01", "0.1", "1"]
    assert ax.lines[0].get_xydata().tolist() == [[1, 1]]


def test_a_heat_map_can_cross_the_environment_with_a_policy(results, finals, ax):
    sx.plots.heatmap(results, AWKWARD[0], "sd", "ridge", ax)
    expected = finals[:, 2, :, ::2].mean(-1).T
    assert np.asarray(ax.collections[0].get_array()) == pytest.approx(expected)


def test_names_and_switches_can_be_axes(ax):
    axes = {"baseline": ["none", "$_$"], "intercept": [True, False]}
    results = made_up({"a": (axes, np.repeat([4.0, 3, 2, 1], 2))})
    mesh = sx.plots.heatmap(results, "a", "intercept", "baseline").collections[0]
    assert mesh.get_array().tolist() == [[4, 3], [2, 1]]
    assert list(sx.plots.sensitivity(results, "intercept").lines[0].get_ydata()) == [2, 1]
    assert list(sx.plots.sensitivity(results, "baseline", ax).lines[0].get_ydata()) == [3, 1]
    ax.figure.savefig(io.BytesIO())


def test_the_ranking_draws_its_intervals(results, ax):
    sx.plots.ranking(results, ax, where={"sd": 0.5})
    row = Tuning.split(results).ranking().iloc[-1]
    assert list(ax.lines[2].get_xdata()) == [row["difference_low"], row["difference_high"]]
    assert [label.get_text() for label in ax.get_yticklabels()] == AWKWARD
    ax.figure.savefig(io.BytesIO())  # as mathtext, the first name would raise


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda results, ax: results.plot(ax), "where="),
        (lambda results, ax: results.plot(ax, where={"sd": 3}), "sd must be one of 0.1, 0.5"),
        (lambda results, ax: results.plot(ax, variable="eror"), "did you mean 'error'"),
        (lambda results, ax: sx.plots.sensitivity(results, "rigde"), "did you mean 'ridge'"),
        (lambda results, ax: sx.plots.heatmap(results, "_hidden", "v", "sd"), "no field 'v'"),
        (lambda results, ax: sx.plots.curves(results.summary()), "not DataFrame"),
    ],
)
def test_mistakes_are_named(results, ax, draw, message):
    with pytest.raises(sx.InputError, match=message):
        draw(results, ax)
