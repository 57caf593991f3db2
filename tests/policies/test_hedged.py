"""Hedged TS: its formulas, what it is blind to, and what it is for."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import sptsjax as sx

DIM = 4
MU = np.array([0.5, -0.4, 0.3, 0.1])


@pytest.mark.parametrize("arms", [2, 4])
def test_it_follows_its_formulas_through_calm_and_hostile_rounds(arms):
    policy, truth = sx.HedgedTS(v=2.0, draws=8192), oracle.Hedged(DIM, v=2.0)
    state, rng, trusts = policy.init(DIM), np.random.default_rng(arms), []
    for t, key in enumerate(jax.random.split(jax.random.key(0), 150), 1):
        b = rng.normal(size=(arms, DIM)) / 2
        decision = policy.act(key, state, b)
        arm, probs = int(decision.arm), np.asarray(decision.probs, float)
        if arms == 2 or t % 10 == 3:
            np.testing.assert_allclose(probs, truth.probs(b), atol=2e-4 if arms == 2 else 0.012)

        nu = 3 * np.sin(t) if t > 120 else -2 * (b @ MU).max()
        reward = nu + b[arm] @ MU + 0.1 * rng.normal()
        state = policy.update(state, b, decision, reward)
        truth.update(b, arm, probs, reward)
        trusts.append(truth.trust())
    for ours, theirs in (state.safe, truth.safe), (state.bold, truth.bold):
        np.testing.assert_allclose(ours.B, theirs.B, atol=1e-3)
        np.testing.assert_allclose(ours.y, theirs.y, atol=1e-3)
    np.testing.assert_allclose(policy.estimate(state), truth.safe.mu_hat, atol=1e-4)
    assert min(trusts) < 0.1 < 0.5 < max(trusts)
    assert truth.weights < 140


@jax.jit
def probs_along(contexts, arms, rewards):
    policy, key = sx.HedgedTS(), jax.random.key(0)

    def play(state, event):
        b, arm, reward = event
        probs = policy.act(key, state, b).probs
        return policy.update(state, b, sx.Decision(arm, probs), reward), probs

    return jax.lax.scan(play, policy.init(DIM), (contexts, arms, rewards))[1]


@pytest.mark.parametrize(
    ("factor", "offset", "shift"), [(1e9, 0, 0), (1e-9, 0, 0), (1, 100, 0), (1, 0, 100)]
)
def test_the_units_of_rewards_and_the_offset_of_a_feature_change_nothing(factor, offset, shift):
    rng = np.random.default_rng(0)
    contexts, arms = rng.normal(size=(200, 2, DIM)) / 2, rng.integers(2, size=200)
    rewards = contexts[range(200), arms] @ MU + rng.normal(size=200)
    expected = probs_along(contexts, arms, rewards)
    found = probs_along(contexts + shift * np.eye(DIM)[1], arms, factor * rewards + offset)
    assert expected.std() > 0.2
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_rewards_that_never_change_leave_it_undecided():
    contexts = np.random.default_rng(0).normal(size=(200, 2, DIM))
    np.testing.assert_array_equal(probs_along(contexts, np.arange(200) % 2, np.ones(200)), 0.5)


def test_replay_picks_the_arm_that_was_drawn_from_its_probabilities():
    policy, b, available = sx.HedgedTS(), np.eye(3), np.ones(3, bool)
    state = policy.init(3)
    for key in jax.random.split(jax.random.key(0), 10):
        assert policy.pick(key, state, b, available) == policy.act(key, state, b).arm


def test_greedy_play_is_refused():
    with pytest.raises(sx.InputError, match="v must be"):
        sx.HedgedTS(v=0)


class Confounder(sx.Component):
    drift: float = 0.0
    flip: float = 0.0
    start: float = 0.0

    def __call__(self, key, now):
        flipped = self.flip * now.means.max() * (now.t > self.start)
        return self.drift * jnp.log(now.t.astype(float)) - flipped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nu", "rivals_v", "limit"),
    [
        (Confounder(), 0.1, 0.4),
        (Confounder(drift=1.0), 0.1, 0.45),
        (Confounder(flip=1.0), 0.1, 1.25),
        (Confounder(flip=3.0), 0.4, 1.25),
        (Confounder(flip=3.0, start=3000.0), 0.14, 0.5),
    ],
)
def test_untuned_regret_against_the_tuned_learned_baseline(nu, rivals_v, limit):
    policies = {"ours": sx.HedgedTS(), "rival": sx.SemiparametricTS(rivals_v, baseline="learned")}
    results = sx.sweep(policies, sx.kim_paik().replace(confounder=nu), runs=128, horizon=10_000)
    ours, rival = (float(results[name].regret[:, -1].mean(skipna=False)) for name in policies)
    assert ours < limit * rival


@pytest.mark.slow
def test_its_estimate_converges_where_the_bold_one_points_the_wrong_way():
    env, policy = sx.kim_paik().replace(confounder=Confounder(flip=3.0)), sx.HedgedTS(v=30.0)
    results = sx.sweep({"p": policy}, env, runs=16, horizon=200_000, keep_states=True)
    state = results.state("p", run=0)
    assert results["p"].error[:, -1].max() < 0.15
    assert np.linalg.solve(state.bold.B, state.bold.y) @ np.asarray(env.mu) < 0
    assert policy.trust(state) < 0.01


@pytest.mark.slow
def test_it_replays_a_log_as_it_plays():
    env = sx.Environment(sx.Ball(3, DIM), MU, sx.Sinusoidal())
    log = sx.Log.simulated(jax.random.key(0), sx.Uniform(), env, horizon=15_000)
    replayed = sx.sweep({"p": sx.HedgedTS(), "u": sx.Uniform()}, log, runs=4).summary()
    ours, uniform = replayed["mean"]
    best = (np.asarray(sx.Ball(3000, DIM)(jax.random.key(1), 1)) @ MU).reshape(-1, 3).max(1).mean()
    assert ours - uniform == pytest.approx(best, abs=0.04)
