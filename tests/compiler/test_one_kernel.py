"""The kernel form gives the others' results. With no GPU it runs in Pallas's interpreter."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiers import sampled

import sptsjax as sx
from sptsjax.compiler import one_kernel, threads
from sptsjax.runtime import cache, loop, trial
from sptsjax.simulation import in_place, legs, scans
from sptsjax.specs.catalog import POLICIES
from sptsjax.store.folder import Store

pytestmark = pytest.mark.filterwarnings("error:the .* form")

TWO_ARMS = sx.Environment(sx.Blocks(2, 2), [0.5, -0.4], sx.MinusBest())
THREE_ARMS = TWO_ARMS.replace(contexts=sx.Blocks(3, 2))
OBSERVE = {"probs": lambda step: step.decision.probs, "won": sx.Total(lambda step: step.reward > 0)}


def guides_policy():
    guide, namespace = Path(__file__).parents[2] / "docs/guide.md", {"__name__": "guide"}
    exec(re.search(r"```python(.*?)```", guide.read_text(), re.S)[1], namespace)
    return namespace["CentredSoftmax"]()


@pytest.fixture
def sweep_as(monkeypatch):
    def sweep_as(form, policy, env, **options):
        monkeypatch.setenv("SPTSJAX_FORM", form)
        return sx.sweep({"p": policy}, env, **{"runs": 37, "horizon": 60, "records": 7} | options)

    return sweep_as


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setenv("SPTSJAX_CACHE", "")
    monkeypatch.setattr(cache, "_in_memory", {})


def assert_same_runs(ours, theirs):
    """Rounding may tip a rare choice, and that run then goes its own way."""
    np.testing.assert_array_equal(ours["p"].failed_at, theirs["p"].failed_at)
    for name, x in ours["p"].items():
        close = np.isclose(x, theirs["p"][name], rtol=1e-3, atol=1e-4, equal_nan=True)
        assert close.reshape(ours["p"].failed_at.size, -1).all(1).mean() >= 0.95, name


@pytest.mark.slow
@pytest.mark.parametrize("name", sampled(["guide", *POLICIES], 0, 1))
def test_every_policy_plays_the_same_runs_and_resumes(name, sweep_as, tmp_path, monkeypatch):
    policy = guides_policy() if name == "guide" else POLICIES[name]()
    arguments = sx.grid(policy, ridge=[0.5, 1.0, 2.0]), THREE_ARMS
    options = {"observe": OBSERVE, "keep_states": True}
    save = Store.save_checkpoint

    def stop_halfway(store, task, arrays):
        save(store, task, arrays)
        if arrays["t"] > 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
        patch.setattr(legs, "SECONDS_PER_CALL", 0)
        patch.setattr(Store, "save_checkpoint", stop_halfway)
        sweep_as("kernel", *arguments, store=tmp_path, **options)
    assert 20 < max(np.load(path)["t"] for path in tmp_path.glob("checkpoints/*")) < 60
    ours = sweep_as("kernel", *arguments, store=tmp_path, **options)
    theirs = sweep_as("scalar", *arguments, **options)

    assert ours.forms == ours.provenance[-1]["forms"] == ["kernel"]
    assert_same_runs(ours, theirs)
    states = (jax.tree.leaves(x.state("p", ridge=2.0, run=36)) for x in (ours, theirs))
    for x, y in zip(*states, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-4)


class Brittle(sx.Policy):
    """It has a flag and a signed count, and a low reward spoils it."""

    floor: float = 2.5

    def start(self, dim):
        return jnp.ones(()), jnp.int32(-3), jnp.array(True)

    def choose(self, key, state, contexts, available):
        weight, count, flag = state
        scores = weight * contexts[:, 0] * jnp.where(flag, count, 1)
        return sx.draw(key, sx.greedy(scores, available))

    def learn(self, state, contexts, decision, reward):
        return jnp.log(reward + self.floor), state[1] + 1, reward > 0


NOISY = sx.Environment(sx.FixedArms([[0.0], [1.0]]), [0.3], noise=sx.GaussianNoise(1.0))


@pytest.mark.filterwarnings("ignore:.*runs failed")
@pytest.mark.slow
def test_failures_are_the_same_with_swept_environments_and_many_records(sweep_as):
    arguments = sx.grid(Brittle(), floor=[2.5, 9.0]), sx.grid(NOISY, **{"noise.sd": [0.8, 1.0]})
    ours, theirs = (sweep_as(x, *arguments, horizon=150, records=150) for x in ("kernel", "array"))
    assert ours.forms == ["kernel"]
    assert 0 < len(ours.failures()) < 2 * 37
    assert_same_runs(ours, theirs)


@pytest.mark.slow
def test_one_value_needs_no_table_of_draws(sweep_as, monkeypatch, no_cache):
    monkeypatch.setattr(one_kernel, "FULL_CARD", 1)
    monkeypatch.setattr(one_kernel.KernelForm, "_draw", None)
    ours, theirs = (sweep_as(x, sx.SemiparametricTS(), TWO_ARMS) for x in ("kernel", "scalar"))
    assert ours.forms == ["kernel"]
    assert_same_runs(ours, theirs)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda x, y: x + 1.01 * y, "gave other results"), (None, "failed with TypeError")],
)
def test_a_corrupt_kernel_gives_way_to_xla(fault, message, sweep_as, monkeypatch, no_cache):
    monkeypatch.setitem(threads.FOR_FLOATS, "add", fault)
    with pytest.warns(RuntimeWarning, match=f"kernel form.*{message}.*scalar form") as caught:
        ours = sweep_as("kernel", sx.Uniform(), NOISY, runs=300)
    assert len(caught) == 1
    assert ours.forms == ["scalar"]
    assert ours["p"].identical(sweep_as("scalar", sx.Uniform(), NOISY, runs=300)["p"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_slower_kernel_runs_only_when_asked_for(sweep_as, monkeypatch, no_cache):
    monkeypatch.setattr(trial, "MARGIN", 0)
    assert sweep_as("kernel", sx.Uniform(), NOISY).forms == ["kernel"]
    monkeypatch.setattr(trial, "wanted_form", lambda: "auto")
    monkeypatch.setattr(trial, "_verdict", None)  # it is remembered
    assert sweep_as("kernel", sx.Uniform(), NOISY).forms == ["scalar"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_tie_that_rounding_breaks_does_not_fail_the_trial(sweep_as):
    equal_widths = sx.Environment(sx.Sphere(3, 3), [0.5, -0.4, 0.1])
    assert sweep_as("kernel", sx.LinUCB(), equal_widths, runs=128).forms == ["kernel"]


def vmapped_as(form, function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPTSJAX_FORM", form)
        patch.setattr(scans, "FEWEST_ROUNDS", 0)
        jax.clear_caches()
        return jax.jit(function)(*arguments)


@pytest.mark.slow
def test_a_vmap_of_simulate_holds_the_kernel(monkeypatch):
    played, play = [], in_place._play
    monkeypatch.setattr(in_place, "_play", lambda *given: played.append(1) or play(*given))

    def run(key, v, sd):
        policy, env = sx.SemiparametricTS(v=v), TWO_ARMS.replace(noise=sx.GaussianNoise(sd))
        state = policy.init(2)._replace(y=jnp.array([sd, v]))
        return sx.simulate(key, policy, env, 70, observe=OBSERVE, state=state)

    grid = jax.vmap(jax.vmap(run, (None, 0, None)), (0, None, 0))
    arguments = jax.random.split(jax.random.key(0), 21), np.r_[0.1, 0.4], np.linspace(0.1, 1, 21)
    ours, theirs = (vmapped_as(form, grid, *arguments) for form in ("kernel", "array"))
    assert played == [1]
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert np.isclose(x, y, rtol=1e-3, atol=1e-3).reshape(42, -1).all(1).mean() >= 0.95


@pytest.mark.slow
def test_a_vmap_of_simulate_leaves_a_corrupt_kernel_out(monkeypatch, no_cache):
    monkeypatch.setitem(threads.FOR_FLOATS, "add", lambda x, y: x + 1.01 * y)
    regrets = jax.vmap(lambda key: sx.simulate(key, sx.LinUCB(), NOISY, 40).regret)
    keys = jax.random.split(jax.random.key(0), 21)
    with pytest.warns(RuntimeWarning, match="kernel form.*gave other results"):
        ours = vmapped_as("kernel", regrets, keys)
    np.testing.assert_allclose(ours, vmapped_as("array", regrets, keys), rtol=1e-5)


@pytest.mark.slow
def test_a_trial_whose_runs_fail_on_stand_ins_proves_nothing(monkeypatch):
    monkeypatch.setattr(in_place, "_play", None)

    def regrets(keys, floor):
        env = NOISY.replace(confounder=lambda key, now: jnp.log(floor - 1))
        return jax.vmap(lambda key: sx.simulate(key, sx.Uniform(), env, 40).regret)(keys)

    keys = jax.random.split(jax.random.key(0), 21)
    assert np.isfinite(vmapped_as("kernel", regrets, keys, 2.0)).all()


@pytest.mark.slow
def test_a_vmap_of_simulate_keeps_an_empty_count():
    class Counting(sx.Uniform):
        def start(self, dim):
            return jnp.zeros(0, jnp.int32)

    traces = jax.vmap(lambda key: sx.simulate(key, Counting(), NOISY, 5))
    state = vmapped_as("kernel", traces, jax.random.split(jax.random.key(0), 21)).state
    assert (state.shape, state.dtype) == ((21, 0), np.int32)


def test_float64_keeps_an_xla_form(sweep_as):
    assert sweep_as("kernel", sx.Uniform(), NOISY, dtype="float64").forms == ["scalar"]
