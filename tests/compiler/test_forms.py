"""Whatever `simulate` runs, a sweep runs, in every form and with the same failures."""

import random
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forms_of import form_of
from tiers import sampled

import sptsjax as sx
from sptsjax.compiler import choice, fusion, kernels

RUNS, HORIZON, ARMS, DIM = 16, 30, 3, 2

# Each part of a state: how it starts, how it scores the arms, and how it learns.
PARTS = [
    (lambda: jnp.int32(0), lambda n, b: jnp.arange(ARMS) == n % ARMS, lambda n, x, a, r: n + 1),
    (
        lambda: jnp.zeros(ARMS, jnp.int32),
        lambda n, b: 1 / jnp.sqrt(1 + n),
        lambda n, x, a, r: n.at[a].add(1),
    ),
    (lambda: jnp.zeros(ARMS, bool), lambda s, b: ~s, lambda s, x, a, r: s.at[a].set(r < 0)),
    (lambda: jnp.uint8(250), lambda n, b: b[:, 0] * (n > 9), lambda n, x, a, r: n + jnp.uint8(1)),
    (lambda: jnp.zeros(DIM), lambda y, b: b @ y, lambda y, x, a, r: 0.9 * y + x * r),
    (
        lambda: jnp.eye(DIM),
        lambda B, b: (b.T * jnp.linalg.solve(B, b.T)).sum(0),
        lambda B, x, a, r: B + jnp.outer(x, x),
    ),
    (lambda: jnp.ones(2), lambda w, b: w[0] * b[:, 1], lambda w, x, a, r: w[::-1]),
    (lambda: jnp.ones(()), lambda w, b: w * b[:, 0], lambda w, x, a, r: w),
    # These spoil some runs, in ways that a simplifier could hide.
    (lambda: jnp.ones(()), lambda w, b: 0 * w, lambda w, x, a, r: jnp.log(r + 2.2)),
    (lambda: jnp.ones(()), lambda w, b: w - w, lambda w, x, a, r: 1 / (r < 2.2)),
    (
        lambda: jnp.eye(DIM),
        lambda B, b: b[:, 0] * jnp.linalg.cholesky(B)[0, 0],
        lambda B, x, a, r: B.at[1, 1].add(0.15 * r),
    ),
]
CHOICES = [
    lambda key, scores, on: sx.draw(key, sx.greedy(scores, on)),
    lambda key, scores, on: sx.draw(key, jax.nn.softmax(scores, where=on)),
    lambda key, scores, on: sx.draw(key, 0.5 * sx.greedy(scores, on) + 0.5 * on / on.sum()),
]


def generated(seed):
    rng = random.Random(seed)
    parts, choose = (
        [PARTS[seed % len(PARTS)], *rng.sample(PARTS, rng.randrange(3))],
        rng.choice(CHOICES),
    )

    class Generated(sx.Policy):
        def start(self, dim):
            return [start() for start, _, _ in parts]

        def choose(self, key, state, contexts, available):
            scores = sum(score(x, contexts) * 1.0 for (_, score, _), x in zip(parts, state))
            return choose(key, scores + jnp.zeros(ARMS), available)

        def learn(self, state, contexts, decision, reward):
            event = contexts[decision.arm], decision.arm, reward
            return [learn(x, *event) for (_, _, learn), x in zip(parts, state)]

    def masked(key, t):
        return sx.Ball(ARMS, DIM)(key, t), jnp.arange(ARMS) != t % 5

    contexts = rng.choice([sx.Blocks(ARMS, DIM), masked])
    return Generated(), sx.Environment(contexts, [0.5, -0.3], noise=sx.GaussianNoise(1.0))


def assert_sweep_is_simulate(policy, env):
    swept = sx.sweep({"p": policy}, env, runs=RUNS, horizon=HORIZON)["p"]
    keys = jax.vmap(sx.run_key, (None, 0))(0, jnp.arange(RUNS))
    trace = jax.vmap(lambda key: sx.simulate(key, policy, env, HORIZON))(keys)
    np.testing.assert_array_equal(swept.failed_at, trace.failed_at)
    np.testing.assert_allclose(swept.regret[:, -1], trace.regret[:, -1], atol=1e-4)
    return int((trace.failed_at > 0).sum())


@pytest.mark.filterwarnings("ignore:.*runs failed", "error:the .* form")
@pytest.mark.parametrize("seed", sampled(range(len(PARTS)), 1, 5, 8, 10))
@pytest.mark.parametrize("form", ["scalar", "column"])
@pytest.mark.slow
def test_generated_policies(seed, form, monkeypatch):
    monkeypatch.setenv("SPTSJAX_FORM", form)
    policy, env = generated(seed)
    assert form_of(policy, env).name == form
    failures = assert_sweep_is_simulate(policy, env)
    assert failures < RUNS
    assert failures or seed < len(PARTS) - 3


class BetaBernoulli(sx.Policy):
    def start(self, dim):
        return jnp.ones((2, ARMS))

    def choose(self, key, state, contexts, available):
        draws = jax.random.beta(key, *state)
        return sx.draw(key, sx.greedy(draws >= jnp.sort(draws)[-2], available))

    def learn(self, state, contexts, decision, reward):
        return state.at[:, decision.arm].add(jnp.stack([reward, 1 - reward]))


@pytest.mark.slow
@pytest.mark.oldest_too
def test_a_sort_and_a_rejection_loop_keep_the_scalar_form():
    env = sx.Environment(sx.FixedArms(np.eye(ARMS)), [0.2, 0.5, 0.7], noise=sx.BernoulliRewards())
    assert form_of(BetaBernoulli(), env).name == "scalar"
    assert_sweep_is_simulate(BetaBernoulli(), env)


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "arms"), sampled([(47, 2), (41, 5), (23, 30)], 1))
@pytest.mark.oldest_too
def test_large_rounds_take_columns_and_agree_with_arrays(dim, arms, monkeypatch):
    """One term a round, a few, and many: each updates the factor in its own way."""
    env = sx.Environment(sx.Ball(arms, dim), sx.SphereMu(), sx.MinusBest())
    policies = {"p": sx.grid(sx.SemiparametricTS(), v=[0.1, 0.3])}
    observe = {"probs": lambda step: step.decision.probs}
    options = {"runs": 35, "horizon": HORIZON, "observe": observe, "keep_states": True}
    ours = sx.sweep(policies, env, **options)
    monkeypatch.setenv("SPTSJAX_FORM", "array")
    theirs = sx.sweep(policies, env, **options)
    assert (ours.forms, theirs.forms) == (["column"], ["array"])
    for name in "regret", "error", "probs":
        close = np.isclose(ours["p"][name], theirs["p"][name], atol=1e-3)
        assert close.reshape(70, -1).all(1).mean() >= 0.8
    state = ours.state("p", v=0.3, run=34)
    truth = np.linalg.solve(np.float64(state.B), np.float64(state.y))
    np.testing.assert_allclose(sx.SemiparametricTS().estimate(state), truth, atol=1e-4)


@pytest.mark.parametrize(
    ("policy", "dim", "arms"),
    [(sx.SemiparametricTS(), 64, 100), (sx.LinUCB(), 200, 2), (sx.BOSE(), 19, 79)],
)
@pytest.mark.slow
def test_large_products_and_large_states_stay_in_arrays(policy, dim, arms):
    env = sx.Environment(sx.Ball(arms, dim), sx.SphereMu())
    assert form_of(policy, env).name == "array"


@pytest.mark.slow
def test_a_long_scalar_round_gives_way_to_columns_if_there_are_runs_to_fill_them():
    recurrence = form_of(sx.SemiparametricTS(), sx.kim_paik()).recurrence
    with mock.patch.object(choice, "LARGEST_SCALAR_BESIDE_COLUMNS", 100):
        forms = (choice.choose_forms(recurrence, jax.devices("cpu")[0], n)[0] for n in (19, 20))
        assert [form.name for form in forms] == ["scalar", "column"]


@pytest.mark.filterwarnings("ignore:.*runs failed")
def test_zero_times_nan_in_the_contexts_fails_the_run():
    def contexts(key, t):
        return jnp.log(2 + jax.random.normal(key, (2, 1))) * jnp.zeros(2) + jnp.eye(2)

    assert assert_sweep_is_simulate(sx.LinearTS(), sx.Environment(contexts, [0.0, 1.0]))


@pytest.mark.slow
def test_a_renamed_pass_costs_speed_and_not_the_process(monkeypatch):
    monkeypatch.setitem(fusion.CPU_OPTIONS, "xla_disable_hlo_passes", "an-older-name")
    with pytest.warns(RuntimeWarning, match="array form"):
        assert_sweep_is_simulate(*generated(4))


@pytest.mark.slow
def test_a_round_that_the_compiler_rejects_takes_the_array_form(monkeypatch):
    monkeypatch.setattr(kernels, "fuse", None)
    policy, env = generated(4)
    with pytest.warns(RuntimeWarning, match="array form"):
        assert_sweep_is_simulate(policy, env.replace(confounder=sx.Logarithmic()))


@pytest.mark.slow
@pytest.mark.oldest_too
@pytest.mark.parametrize("form", ["scalar", "column", "array"])
def test_identical_arms_keep_equal_probabilities(form, monkeypatch):
    monkeypatch.setenv("SPTSJAX_FORM", form)
    env = sx.Environment(lambda key, t: sx.Ball(3, 6)(key, t)[np.r_[0, 1, 2, 1]], sx.SphereMu())
    observe = {"probs": lambda step: step.decision.probs}
    results = sx.sweep({"p": sx.LinearTS(0.3)}, env, runs=32, horizon=HORIZON, observe=observe)
    probs = results["p"].probs.values
    assert results.forms == [form]
    assert probs[..., 1].max() > 0.1
    np.testing.assert_array_equal(probs[..., 1], probs[..., 3])
