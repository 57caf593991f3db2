"""The learned baseline: its formulas, its invariances, and the regret that it saves."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from forms_of import form_of

import sptsjax as sx

pytestmark = pytest.mark.slow

LEARNED = sx.SemiparametricTS(baseline="learned")


class Forecast:
    """The formulas of docs/algorithms.md in float64, with Adam written out."""

    def __init__(self, rate, adam):
        self.rate, self.adam, self.t, self.power = rate, adam, 0, 0.0
        self.w, self.means, self.moments = np.array([0, 1.5, 1]), np.zeros((3, 2)), np.zeros((2, 3))

    def step(self, m, z):
        """This round's c. Then learn from its z."""
        self.t += 1
        (fast, medium, slow), w, t = self.means, self.w, self.t
        Fz, Fm = slow + w[0] * (fast - medium) + w[1] * (medium - slow)
        c = Fz + w[2] * (m - Fm)
        slopes = np.array([(fast - medium) @ [1, -w[2]], (medium - slow) @ [1, -w[2]], m - Fm])

        rates = np.maximum([4 / (t + 3), 3 / (t + 2), 1 / t], [0.6, 0.15, 0.02])
        self.power += rates[2] * ((t > 1) * (z - c) ** 2 - self.power)
        change = (z - c) * slopes / self.power if t > 1 else np.zeros(3)
        if self.adam:
            self.moments += [[0.1], [0.001]] * ([change, change**2] - self.moments)
            first, second = self.moments / [[1 - 0.9**t], [1 - 0.999**t]]
            change = first / (np.sqrt(second) + 1e-8)
        self.w = w + self.rate * change / np.sqrt(1 + (t - 1) / 50)
        self.means = self.means + rates[:, None] * ([z, m] - self.means)
        return c


@pytest.mark.parametrize(("optimizer", "rate"), [("adam", 0.07), (optax.sgd, 0.02)])
def test_a_run_follows_the_formulas(optimizer, rate):
    policy = sx.BOSE(1.0, baseline="learned", optimizer=optimizer, learning_rate=rate)
    forecast, rng = Forecast(rate, optimizer == "adam"), np.random.default_rng(0)
    state, B, y, origin = policy.init(3), np.eye(3), np.zeros(3), np.zeros(3)
    for t in range(1, 201):
        contexts, probs = rng.normal(size=(3, 3)), rng.dirichlet(np.ones(3))
        arm = rng.choice(3, p=probs)
        reward = 5 + np.log(t) + contexts[arm] @ [0.5, -0.3, 0.1] + 0.1 * rng.normal()
        state = policy.update(state, contexts, sx.Decision(arm, probs), reward)

        mu_hat, X, trust = (
            np.linalg.solve(B, y),
            contexts[arm] - probs @ contexts,
            min(t - 1, 12) / 12,
        )
        c = forecast.step((probs @ contexts - origin) @ mu_hat, reward - X @ mu_hat)
        origin += max(1 / t, 0.02) * (probs @ contexts - origin)
        B, y = B + trust * np.outer(X, X), y + trust * X * (reward - c)
        np.testing.assert_allclose(state.y, y, atol=1e-3)
    np.testing.assert_allclose(state.B, B, atol=1e-3)
    np.testing.assert_allclose(state.baseline.weights, forecast.w, atol=1e-3)
    assert abs(forecast.w - [0, 1.5, 1]).max() > 0.1


class Rescaled(sx.GaussianNoise):
    scale: float = 1.0
    offset: float = 0.0

    def __call__(self, key, mean):
        return self.scale * super().__call__(key, mean) + self.offset


def drifting_run(policy, horizon=40, **changes):
    env = sx.Environment(sx.Ball(2, 3), [0.5, -0.3, 0.1], sx.Logarithmic(), Rescaled(**changes))
    return sx.simulate(jax.random.key(0), policy, env, horizon)


@pytest.mark.parametrize(
    ("make", "field"),
    [(sx.SemiparametricTS, "v"), (sx.ActionCenteredTS, "v"), (sx.BOSE, "gamma")],
)
def test_the_offset_and_scale_of_rewards_change_nothing(make, field):
    plain = drifting_run(make(baseline="learned", **{field: 0.3}))
    for scale, offset in [(1, 1000), (1, -1000), (1e-8, 0), (1e8, 0), (1e4, 1e6)]:
        policy = make(baseline="learned", **{field: 0.3 * scale})
        trace = drifting_run(policy, scale=scale, offset=offset)
        np.testing.assert_array_equal(trace.arm, plain.arm)
        np.testing.assert_allclose(trace.state.y / scale, plain.state.y, atol=2e-3)
        np.testing.assert_allclose(
            trace.state.baseline.weights, plain.state.baseline.weights, atol=5e-3
        )


def test_constant_rewards_teach_nothing():
    trace = drifting_run(LEARNED, scale=0, offset=7)
    assert not trace.state.y.any()
    np.testing.assert_array_equal(trace.state.baseline.weights, [0, 1.5, 1])


def test_c_is_fixed_before_the_arm_is_drawn():
    state, contexts, probs = drifting_run(LEARNED).state, np.eye(2, 3), np.array([0.3, 0.7])
    implied = []
    for arm, reward in [(0, 1.0), (1, 1.0), (0, 6.0), (1, -2.0)]:
        after = LEARNED.update(state, contexts, sx.Decision(arm, probs), reward)
        X = contexts[arm] - probs @ contexts
        implied.append(reward - (after.y - state.y)[0] / (2 * X[0]))
    np.testing.assert_allclose(implied, implied[0], atol=1e-5)
    assert implied[0] == pytest.approx(np.log(41), abs=0.6)


CONFOUNDERS = {
    "i": sx.Constant(),
    "ii": sx.MinusBest(),
    "iii": sx.Logarithmic(),
    "sinusoidal": sx.Sinusoidal(),
    "random-walk": sx.RandomWalk(),
    "jumps": sx.Jumps(),
    "reactive": sx.Reactive(),
    "white-noise": sx.WhiteNoise(),
}


class OneOf(sx.Component):
    position: float = 0.0  # a leaf, so that the confounders share one compilation

    def __call__(self, key, situation):
        values = jnp.array([part(key, situation) for part in CONFOUNDERS.values()])
        return values[self.position.astype(int)]


@pytest.fixture(scope="module")
def results():
    values = [0.1, 0.25, 0.6, 1.3]
    policies = {b: sx.grid(sx.SemiparametricTS(baseline=b), v=values) for b in ("learned", "ridge")}
    envs = sx.grid(sx.kim_paik().replace(confounder=OneOf()), **{"confounder.position": range(8)})
    results = sx.sweep(policies, envs, runs=192, horizon=10_000, records=10)
    names = {"confounder.position": list(CONFOUNDERS)}
    return {name: data.assign_coords(names).median("run") for name, data in results.items()}


# benchmarks/learned_baseline.py has the tight limits. These allow for few runs and a coarse grid.
@pytest.mark.parametrize(
    ("confounder", "limit"),
    list(zip(CONFOUNDERS, [1.2, 1.2, 0.11, 0.3, 0.15, 0.3, 0.8, 1.15])),
)
def test_regret_against_the_ridge_baseline(results, confounder, limit):
    at = {"confounder.position": confounder, "t": 10_000}
    learned, ridge = (float(results[b]["regret"].sel(at).min("v")) for b in ("learned", "ridge"))
    assert learned < limit * ridge


@pytest.mark.parametrize("confounder", ["ii", "reactive"])
def test_the_estimate_converges(results, confounder):
    error = results["learned"]["error"].sel({"confounder.position": confounder, "v": 1.3})
    assert error.sel(t=10_000) < min(0.15, 0.65 * error.sel(t=1000))


@pytest.mark.parametrize(
    "optimizer", ["rmsprop", "polyak_sgd", functools.partial(optax.adamw, b1=0.5)]
)
def test_other_optimisers_learn_to_follow_a_trend(optimizer):
    policy = sx.BOSE(baseline="learned", optimizer=optimizer)
    env = sx.Environment(sx.FixedArms([[0.0], [1.0]]), [0.1], lambda key, now: 0.05 * now.t)
    rates = jnp.array([0, 0.07])
    still, trained = jax.vmap(
        lambda rate: sx.simulate(jax.random.key(0), policy.replace(learning_rate=rate), env, 1000)
    )(rates).state.baseline.power
    assert trained < 0.1 * still


def test_it_adds_few_operations_to_a_round():
    policies = (sx.SemiparametricTS(baseline=kind) for kind in ("none", "learned"))
    plain, learned = (len(form_of(policy, sx.kim_paik()).step.nodes) for policy in policies)
    assert learned - plain < 400


def test_optax_is_imported_only_when_it_is_used():
    code = "import sys, sptsjax as sx; sx.BOSE().init(2); sys.exit('optax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"optimizer": "Adam"}, "did you mean 'adam'"),
        ({"optimizer": "softmax_cross_entropy"}, "must turn a learning rate"),
        ({"optimizer": optax.adam(0.1)}, "not called"),
        ({"learning_rate": -1}, "learning_rate must be at least 0"),
    ],
)
def test_bad_fields_are_refused(fields, message):
    with pytest.raises(sx.InputError, match=message):
        LEARNED.replace(**fields)
