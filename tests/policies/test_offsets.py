"""Features in their own units: float32 learns what float64 does, and offsets change nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sptsjax as sx
from sptsjax.policies import regression

# The mean and the spread of a latitude, a year and a Unix time.
MEANS, SPREADS = np.array([40.7, 2020, 1.7e9]), np.array([0.05, 3, 1e6])


def per_arm_effects(users, arms):
    """Each arm has its own coefficients for (1, user)."""
    rows = np.c_[np.ones(len(users)), users]
    return np.einsum("ab,tf->tabf", np.eye(arms), rows).reshape(len(users), arms, -1)


def taught(policy, contexts, arms, rewards):
    probs = jnp.full(contexts.shape[1], 1 / contexts.shape[1])

    def step(state, event):
        b, arm, reward = event
        return policy.update(state, b, sx.Decision(arm, probs), reward), None

    return jax.lax.scan(step, policy.init(contexts.shape[2]), (contexts, arms, rewards))[0]


@pytest.mark.parametrize(
    ("policy", "arms", "is_few"),
    [
        (sx.LinearTS(ridge=1e-4), 2, False),
        *((sx.SemiparametricTS(ridge=1e-4), arms, False) for arms in (2, 3, 6)),
        *((sx.SemiparametricTS(ridge=1e-4), arms, True) for arms in (3, 6)),
    ],
)
@pytest.mark.slow
def test_the_regression_agrees_with_float64_least_squares(policy, arms, is_few, monkeypatch):
    if is_few:  # as if there were many features for each arm
        monkeypatch.setattr(regression, "IN_ARRAYS", 1)
    rng, count = np.random.default_rng(0), 5000
    standard = rng.normal(size=(count, 3))
    contexts = per_arm_effects(MEANS + SPREADS * standard, arms).astype(np.float32).astype(float)
    played = rng.integers(arms, size=count)
    rewards = (played == 1) * standard.sum(1) + 0.1 * rng.normal(size=count)
    state = taught(policy, contexts, played, rewards)

    # The same sums as one least-squares problem, which QR solves without forming B.
    x, targets = contexts[np.arange(count), played], rewards
    if isinstance(policy, sx.SemiparametricTS):
        centred = contexts - contexts.mean(1, keepdims=True)
        x = np.vstack([centred[np.arange(count), played], *centred / arms**0.5])
        targets = np.r_[2 * rewards, np.zeros(count * arms)]
    Q, R = np.linalg.qr(np.vstack([x, policy.ridge**0.5 * np.eye(x.shape[1])]))
    mu_hat = np.linalg.solve(R, Q[: len(x)].T @ targets)

    gaps = contexts[:200, 1] - contexts[:200, 0]
    assert (gaps @ mu_hat).std() > 1
    np.testing.assert_allclose(gaps @ policy.estimate(state), gaps @ mu_hat, atol=0.02)

    # Replay's quick draw scores the contexts themselves, where rounding has the most room.
    everyone = jnp.ones(arms, bool)
    picks = jax.vmap(lambda b: policy.pick(jax.random.key(0), state, b, everyone))(contexts[:200])
    scores = contexts[:200] @ mu_hat
    assert (scores.max(1) - scores[np.arange(200), picks]).max() < 0.05


@pytest.mark.slow
def test_a_sweep_on_latitudes_has_the_regret_of_float64():
    def contexts(key, t):
        user = jnp.array([1, 40.7]) + jnp.array([0, 0.05]) * jax.random.normal(key, (), "float32")
        return jnp.kron(jnp.eye(2), user)

    env = sx.Environment(contexts, [0, 0, -407, 10])
    policy = sx.LinearTS(ridge=1e-6)
    single, double = (
        sx.sweep(policy, env, runs=64, horizon=3000, dtype=dtype).summary()["median"][0]
        for dtype in ("float32", "float64")
    )
    assert double < 10
    assert single == pytest.approx(double, rel=0.1)


class Shifted(sx.GaussianContexts):
    offset: float = 0.0

    def __call__(self, key, t):
        rows = super().__call__(key, t)
        return jnp.c_[rows[:, :-1] + 40 * (self.offset > 0), jnp.full(self.arms, self.offset)]


@pytest.mark.parametrize(
    ("policy", "arms"),
    [(sx.SemiparametricTS, 2), (sx.SemiparametricTS, 3), (sx.ActionCenteredTS, 3)],
)
@pytest.mark.slow
def test_adding_one_vector_to_every_arm_changes_no_regret(policy, arms):
    env = sx.Environment(Shifted(arms, 4, 0.5), [0.5, -0.2, 0.3, 0], sx.Logarithmic())
    shifts = sx.grid(env, **{"contexts.offset": [0.0, 1.7e9]})
    results = sx.sweep(policy(baseline="learned"), shifts, runs=128, horizon=1000)
    plain, shifted = results.summary()["median"]
    assert shifted == pytest.approx(plain, rel=0.1)


def test_the_estimate_follows_a_replaced_B_or_y():
    policy, rng = sx.LinearTS(), np.random.default_rng(0)
    state = taught(policy, rng.normal(size=(20, 2, 3)), np.zeros(20, int), rng.normal(size=20))
    for changed in state, state._replace(B=state.B + 9 * np.eye(3)), state._replace(y=-state.y):
        expected = np.linalg.solve(changed.B, changed.y)
        np.testing.assert_allclose(policy.estimate(changed), expected, atol=1e-5)
