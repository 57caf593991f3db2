import io

import numpy as np
import pytest
import xarray as xr
from made_up import REWARD, made_up
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import sptsjax as sx
from sptsjax.runtime.source import Metric, Variable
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


@pytest.fixture(scope="module")
def observed(finals):
    """The metric is probs[1], which is twice the regret, and more of it is better."""
    plain = made_up({"a": ({"v": V, "ridge": RIDGE}, finals[0]), "b": ({}, 50 * finals[0, 0, 0])})
    shapes = {"probs": [3], "wide": [17], "_$x_$": []}
    datasets = {
        name: dataset.assign(
            {
                "probs": dataset.regret * xr.DataArray([1, 2, 3], dims="probs_0"),
                "wide": dataset.regret * xr.DataArray(np.ones(17), dims="wide_0"),
                "_$x_$": -dataset.regret,
            }
        )
        for name, dataset in plain.items()
    }
    schema = plain.schema._replace(
        metric=Metric("probs[1]", "probs[1]", lower_is_better=False),
        variables=plain.schema.variables | dict.fromkeys(shapes, Variable("float64")),
        observers={name: {} for name in shapes},
        configurations={key: {"shapes": shapes} for key in plain.schema.configurations},
    )
    return plain.view(datasets, schema)


def band_at(ax, x):
    corners = ax.collections[0].get_paths()[0].vertices
    return np.unique(corners[corners[:, 0] == x, 1])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_show_the_best_settings_on_runs_that_did_not_choose_them(results, finals, ax):
    assert results.plot(ax, where={"sd": 0.5}) is ax
    fresh = finals[1, 2, 1, 1::2]
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(np.median(fresh))
    assert band_at(ax, 100) == pytest.approx(np.quantile(fresh, [0.25, 0.75]))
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


@pytest.mark.parametrize("width", [1, 2.5])
def test_a_mean_has_the_standard_error_of_the_sound_runs(width, ax):
    results = made_up({"a": ({}, [1.0, 2, 6, np.inf, np.nan])})
    results.plot(ax, statistic="mean", standard_errors=width)
    margin = width * np.sqrt(7 / 3)
    assert ax.lines[0].get_ydata()[-1] == 3
    assert band_at(ax, 100) == pytest.approx([3 - margin, 3 + margin])


def test_the_plots_against_fields_can_show_medians(results, finals, ax):
    sx.plots.sensitivity(results, "v", ax, where={"sd": 0.1}, statistic="median")
    assert band_at(ax, 0.1) == pytest.approx(np.quantile(finals[0, 2, 1, ::2], [0.25, 0.75]))
    ax = sx.plots.heatmap(results, AWKWARD[0], "v", "ridge", where={"sd": 0.1}, statistic="median")
    expected = np.median(finals[0, np.argsort(V), :, ::2], axis=-1).T
    assert np.asarray(ax.collections[0].get_array()) == pytest.approx(expected)


def test_one_number_of_an_array_is_the_metric_of_every_plot(observed, finals):
    axes = Figure().subplots(4)
    observed.plot(axes[0])
    sx.plots.sensitivity(observed, "v", axes[1])
    sx.plots.heatmap(observed, "a", "v", "ridge", axes[2])
    sx.plots.ranking(observed, axes[3])
    searched = 2 * finals[0, np.argsort(V), :, ::2].mean(-1)
    assert legend(axes[0])[0].endswith("ridge = 4)") and axes[0].get_ylabel() == "probs[1]"
    assert axes[0].lines[1].get_ydata()[-1] == pytest.approx(100 * np.median(finals[0, 0, 0, 1::2]))
    assert axes[0].get_yscale() == "linear"  # though they end far apart
    assert axes[1].lines[0].get_ydata() == pytest.approx(searched[:, 3])
    assert np.asarray(axes[2].collections[0].get_array()) == pytest.approx(searched.T)
    assert axes[2].collections[0].get_cmap().name == "viridis"  # light is high
    assert [label.get_text() for label in axes[3].get_yticklabels()] == ["b", "a"]


def test_another_variable_keeps_the_metrics_choices_and_its_name_stays_text(observed, finals):
    axes = Figure().subplots(3)
    observed.plot(axes[0], variable="_$x_$")
    sx.plots.sensitivity(observed, "v", axes[1], variable="_$x_$")
    sx.plots.heatmap(observed, "a", "v", "ridge", axes[2], variable="_$x_$")
    assert axes[0].get_ylim()[0] < axes[0].lines[1].get_ydata()[-1] < 0
    assert axes[1].lines[0].get_ydata() == pytest.approx(-finals[0, [1, 2, 0], 3, ::2].mean(-1))
    axes[0].figure.savefig(io.BytesIO())  # as mathtext, the name would raise


def test_a_whole_array_has_a_panel_for_each_policy_and_a_line_for_each_number(observed, finals, ax):
    _, panel = observed.plot(variable="probs")
    ends = [line.get_ydata()[-1] for line in panel.lines]
    assert ends == pytest.approx(np.array([50, 100, 150]) * np.median(finals[0, 0, 0, 1::2]))
    assert (panel.get_title(), legend(panel)) == ("b", ["probs[0]", "probs[1]", "probs[2]"])
    observed.plot(ax, variable=["wide[16]", "regret"])
    assert legend(ax)[2:] == ["b: wide[16]", "b: regret"]
    assert ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle()
    with pytest.raises(sx.InputError, match=r"too many numbers.*wide\[0\]"):
        observed.plot(variable="wide")


def test_a_log_is_plotted_against_its_events(ax):
    made_up({"a": ({}, [0.1, 0.2])}, metric=REWARD, matched=40).plot(ax, variable="matched")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("event", "matched events")
    assert list(ax.lines[0].get_ydata()) == [10, 20, 30, 40]


@pytest.mark.parametrize("colors", [{AWKWARD[0]: "red", "_hidden": "#00ff00"}, ["#00ff00", "red"]])
def test_colours_labels_and_order_are_the_same_in_every_plot(results, colors):
    look = {"colors": colors, "labels": {AWKWARD[0]: "_ours"}, "order": AWKWARD[::-1]}
    axes = Figure().subplots(4)
    results.plot(axes[0], where={"sd": 0.1}, **look)
    sx.plots.sensitivity(results, "sd", axes[1], **look)
    sx.plots.ranking(results, axes[2], where={"sd": 0.1}, **look)
    sx.plots.heatmap(results, AWKWARD[0], "sd", "v", axes[3], **look)
    for lines in axes[0].lines, axes[1].lines, axes[2].lines[:4:2]:
        assert [line.get_color() for line in lines] == ["#00ff00", "red"]
    assert legend(axes[0]) == ["_hidden", "_ours (v = 0.1, ridge = 2)"]
    assert legend(axes[1]) == ["_hidden", "_ours"]
    assert [label.get_text() for label in axes[2].get_yticklabels()] == ["_hidden", "_ours"]
    assert axes[3].get_title() == "_ours"
    assert to_hex(axes[3].collections[0].get_cmap()(0.5)).endswith("0000")


def test_hiding_a_policy_changes_neither_the_look_nor_the_numbers_of_the_rest(results):
    both, one = (sx.plots.ranking(results, order=x)[0] for x in (None, ["_hidden"]))
    assert len(one.get_yticks()) == 1 and one.lines[0].get_color() == both.lines[2].get_color()
    assert list(one.lines[0].get_xdata()) == list(both.lines[2].get_xdata())


def test_a_policys_configurations_share_its_colour(finals, ax):
    made_up({"a": ({"v": V}, finals[0, :, 0]), "b": ({}, finals[0, 0, 0])}).plot(ax)
    colours = [line.get_color() for line in ax.lines]
    assert colours[0] == colours[1] == colours[2] != colours[3]
    assert ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle()


def test_only_a_label_marked_as_tex_is_mathematics(ax):
    results = made_up({"a": ({"v": ["$_$"]}, [1.0]), "b": ({}, [2.0])})
    results.plot(ax, labels={"a": sx.plots.TeX(r"$\mu$"), "b": r"$\nu$"})
    assert [text.get_parse_math() for text in ax.get_legend().get_texts()] == [True, False]
    assert legend(ax)[0] == r"$\mu$ (v = \$_\$)"


def test_text_is_escaped_when_latex_sets_the_type():
    with pyplot.rc_context({"text.usetex": True}):
        ax = made_up({"a_1 & 5%": ({}, [1.0])}).plot(Figure().add_subplot())
    assert legend(ax) == [r"a\_1 \& 5\%"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "maen"}, "did you mean 'mean'"),
        ({"standard_errors": -1}, "standard_errors must be at least 0"),
        ({"variable": []}, "variable must be a name"),
        ({"where": 0.5}, "where must map"),
        ({"ax": [1, 2]}, "one matplotlib Axes"),
        ({"colors": "red"}, "colors must map"),
        ({"colors": ["red"]}, "lists 1 for 2 policies"),
        ({"colors": {"hidden": "red"}}, "in colors .* did you mean '_hidden'"),
        ({"colors": {"_hidden": "crimsn"}}, "not a colour; did you mean 'crimson'"),
        ({"labels": ["a", "b"]}, "labels must map"),
        ({"labels": {"hidden": "x"}}, "in labels .* did you mean '_hidden'"),
        ({"labels": {"_hidden": 3}}, "must be some text"),
        ({"labels": {"_hidden": AWKWARD[0]}}, "two policies would be labelled"),
        ({"labels": {"_hidden": sx.plots.TeX(r"$\nope$")}}, "cannot set the label"),
        ({"order": "_hidden"}, "order must list"),
        ({"order": []}, "order must list"),
        ({"order": ["hidden"]}, "in order .* did you mean '_hidden'"),
        ({"order": ["_hidden"] * 2}, "more than once"),
    ],
)
def test_a_bad_option_is_named_before_a_figure_opens(results, options, message):
    with pytest.raises(sx.InputError, match=message):
        results.plot(**options)
    assert not pyplot.get_fignums()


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
