"""What observers record is what a plain loop, or NumPy, finds."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from forms_of import form_of

import sptsjax as sx
from sptsjax.compiler.graph import ancestors
from sptsjax.runtime import loop
from sptsjax.store.folder import Store
from sptsjax.sweeps.plan import make_plan

ENV = sx.Environment(sx.Ball(2, 2), [0.5, -0.4], sx.MinusBest())
SEMI = sx.SemiparametricTS(v=0.2)
GRID = {"semi": sx.grid(SEMI, v=[0.1, 0.2])}
SIZE = {"runs": 16, "horizon": 60, "records": 6}


def hesitation(step):
    return 1 - step.decision.probs.max()


OBSERVE = {
    "hesitation": hesitation,
    "so far": sx.Total(hesitation),
    "loss": sx.Total(lambda step: step.means.max() - step.means[step.decision.arm]),
    "B": lambda step: step.state.B,
    "=arm": lambda step: step.decision.arm,
    "noise": lambda step: step.reward - step.nu - step.contexts[step.decision.arm] @ step.mu,
    "plays": sx.Total(lambda step: jnp.arange(len(step.available)) == step.decision.arm),
}


def swept(folder=None, **changes):
    options = SIZE | {"observe": OBSERVE, "keep_states": True} | changes
    return sx.sweep(GRID, ENV, store=folder, **options)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("observed")
    return swept(folder), folder


@pytest.fixture(scope="module")
def trace():
    return sx.simulate(sx.run_key(0, 3), SEMI, ENV, 60, observe=OBSERVE)


def test_simulate_records_every_round(trace):
    seen = trace.observed
    assert list(seen) == list(OBSERVE) and seen["B"].shape == (60, 2, 2)
    np.testing.assert_allclose(seen["so far"], np.cumsum(seen["hesitation"]), rtol=1e-5)
    np.testing.assert_array_equal(seen["loss"], trace.regret)
    np.testing.assert_array_equal(seen["=arm"], trace.arm)
    np.testing.assert_array_equal(seen["plays"][-1], np.bincount(trace.arm))
    np.testing.assert_array_equal(seen["B"][-1], trace.state.B)  # after learning
    assert seen["hesitation"][0] == 0.5 and 0.05 < seen["noise"].std() < 0.15


@pytest.mark.parametrize("form", ["scalar", "array"])
def test_a_sweep_records_what_simulate_does(stored, trace, form, monkeypatch):
    monkeypatch.setenv("SPTSJAX_FORM", "auto" if form == "scalar" else form)
    results = stored[0] if form == "scalar" else swept()
    assert results.forms == [form]
    run = results["semi"].sel(v=0.2, run=3)
    for name, values in trace.observed.items():
        np.testing.assert_allclose(run[name], values[run.t.to_numpy() - 1], atol=1e-4)
    np.testing.assert_array_equal(results["semi"]["loss"], results["semi"]["regret"])
    assert results["semi"]["B"].dims == ("v", "run", "t", "B_0", "B_1")
    state = results.state("semi", v=0.2, run=3)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4), state, trace.state)


def test_observing_changes_no_run(stored):
    plain = sx.sweep(GRID, ENV, **SIZE)["semi"]
    xr.testing.assert_identical(stored[0]["semi"][list(plain)], plain)


def test_a_value_that_is_not_summed_costs_nothing_between_records():
    def costly(step):
        return jnp.exp(step.contexts @ SEMI.estimate(step.state)).sum()

    def in_a_round(observe):
        return len(ancestors(form_of(SEMI, ENV, observe).step.next_state))

    assert in_a_round({"x": costly}) == in_a_round(None) < in_a_round({"x": sx.Total(costly)})


def test_a_store_gives_back_observers_states_and_forms(stored):
    results, folder = stored
    loaded = sx.load(folder)
    xr.testing.assert_identical(loaded["semi"], results["semi"])
    states = [x.state("semi", v=0.1, run=9) for x in (loaded, results)]
    jax.tree.map(np.testing.assert_array_equal, *states)
    assert json.loads((folder / "manifest.json").read_text())["provenance"][0]["forms"] == [
        "scalar"
    ]


def test_an_interrupted_sweep_resumes_its_totals(stored, tmp_path, monkeypatch):
    def stop_after_saving(self, task, arrays, save=Store.save_checkpoint):
        save(self, task, arrays)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
        patch.setattr(Store, "save_checkpoint", stop_after_saving)
        swept(tmp_path)
    assert 0 < min(np.load(path)["t"] for path in tmp_path.glob("checkpoints/*.npz")) < 60
    xr.testing.assert_identical(swept(tmp_path)["semi"], stored[0]["semi"])


@pytest.mark.parametrize(
    "changes",
    [
        {"observe": OBSERVE | {"noise": lambda step: step.reward}},
        {"observe": OBSERVE | {"hesitation": sx.Total(hesitation)}},
        {"observe": OBSERVE | {"another": hesitation}},
        {"keep_states": False},
    ],
)
def test_a_store_refuses_other_observers(stored, changes):
    with pytest.raises(sx.InputError, match="holds another sweep"):
        swept(stored[1], **changes)


def test_exports_have_each_number_of_an_array(stored, tmp_path):
    dataset = stored[0]["semi"]
    for ending in ("csv", "parquet", "nc"):
        stored[0].export(tmp_path / f"out.{ending}")
    table = pd.read_parquet(tmp_path / "out.parquet")
    np.testing.assert_array_equal(table["B[0,1]"], dataset["B"][..., 0, 1].to_numpy().ravel())
    assert "'=arm" in pd.read_csv(tmp_path / "out.csv")
    with xr.open_datatree(tmp_path / "out.nc") as tree:
        np.testing.assert_array_equal(tree["semi"]["plays"], dataset["plays"])


@pytest.mark.parametrize(("maximize", "best"), [(None, 0.1), (True, 0.2)])
def test_an_observer_can_be_the_metric(maximize, best):
    options = {"observe": OBSERVE, "keep_states": True, "metric": "so far", "maximize": maximize}
    tuning = sx.tune(GRID, ENV, **SIZE, **options)
    (row,) = tuning.ranking().itertuples()
    assert row.v == best
    assert row.mean == pytest.approx(tuning.results["semi"]["so far"].sel(v=best)[:, -1].mean())


def test_simulate_goes_on_from_a_state(stored):
    state = sx.load(stored[1]).state("semi", v=0.2, run=3)
    later = sx.simulate(jax.random.key(1), SEMI, ENV, 60, OBSERVE, state=state)
    assert later.state.t == 120 and later.observed["hesitation"][0] != 0.5
    with pytest.raises(sx.InputError, match="state must be like"):
        sx.simulate(jax.random.key(1), SEMI, sx.kim_paik(), 60, state=state)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"run": 3}, "say which v"),
        ({"run": 16, "v": 0.1}, "no run 16"),
        ({"run": 0, "w": 1}, "'w'"),
    ],
)
def test_a_state_that_does_not_exist_is_refused(stored, arguments, message):
    with pytest.raises(sx.InputError, match=message):
        stored[0].state("semi", **arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": [hesitation]}, "must map names"),
        ({"observe": {"x": 3}}, "observer 'x'.*function of one Step"),
        ({"observe": {"x": lambda step: None}}, "observer 'x'.*one real number"),
        ({"observe": {"x": lambda step: step.decision}}, "an observer of its own"),
        ({"observe": {"regret": hesitation}}, "already have.*'regret'"),
        ({"observe": {"v": hesitation}}, "already have.*'v'"),
        ({"observe": {"a/b": hesitation}}, "no /"),
        ({"observe": OBSERVE, "metric": "plays"}, r"such as 'plays\[0\]'"),
        ({"metric": "eror"}, "error"),
    ],
)
def test_bad_observers_are_refused(options, message):
    with pytest.raises(sx.InputError, match=message):
        sx.sweep(GRID, ENV, **SIZE, **options)


@pytest.mark.filterwarnings("ignore:.*too few matches")
@pytest.mark.slow
def test_on_a_log_a_step_is_a_matched_event():
    log = sx.Log.simulated(jax.random.key(0), sx.Uniform(), ENV, horizon=300)
    observe = {"paid": sx.Total(lambda step: step.reward), "seen": lambda step: step.state.t}
    results = sx.sweep({"p": SEMI}, log, runs=2, records=7, observe=observe, keep_states=True)
    data = results["p"]
    np.testing.assert_allclose(data["paid"] / data["matched"], data["reward"], rtol=1e-5)
    np.testing.assert_array_equal(data["seen"], data["matched"])
    assert results.state("p", run=1).t == data["matched"][1, -1] and results.forms == ["replay"]
    for name in ("mu", "means", "nu"):
        with pytest.raises(sx.InputError, match=f"'x': step.{name} does not exist on a log"):
            sx.sweep(SEMI, log, runs=1, observe={"x": lambda step, name=name: getattr(step, name)})


def test_an_observer_named_reward_is_maximised():
    plan = make_plan(SEMI, ENV, **SIZE, observe={"reward": hesitation}, metric="reward")
    assert not plan.schema.metric.lower_is_better


@pytest.mark.filterwarnings("ignore:.*too few matches")
@pytest.mark.slow
def test_a_simulation_and_its_log_mask_alike_and_allow_the_same_draws():
    def contexts(key, t):
        return jnp.array([[1.0], [jnp.nan], [1.0]]), jnp.array([True, False, True])

    env, key = sx.Environment(contexts, [1.0]), jax.random.key(0)
    observe = {
        "sum": lambda step: step.contexts.sum(),
        "count": sx.Total(lambda step: jax.random.poisson(step.key, 3.0)),
    }
    for world in (env, sx.Log.simulated(key, sx.Uniform(), env, 200)):
        data = sx.sweep({"u": sx.Uniform()}, world, runs=1, horizon=200, observe=observe)["u"]
        last = data.isel(run=0, t=-1)
        assert last["sum"] == 2 and 2.4 < last["count"] / last.get("matched", 200) < 3.6
