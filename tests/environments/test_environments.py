"""Each part of an environment against its distribution or its formula."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forms_of import form_of
from scipy import stats

import sptsjax as sx
from sptsjax.compiler.forms import ScalarForm
from sptsjax.specs import catalog, read_spec

ROWS = np.arange(12.0).reshape(4, 3) / 10
CONTEXTS = {
    "ball": sx.Ball(3, 3),
    "sphere": sx.Sphere(3, 3),
    "gaussian": sx.GaussianContexts(3, 3, sd=2),
    "simplex": sx.Simplex(3, 3),
    "blocks": sx.Blocks(2, 3),
    "fixed": sx.FixedArms(ROWS),
    "resampled": sx.Resampled(ROWS, arms=3),
}
BASE = sx.Environment(CONTEXTS["fixed"], [1.0, 0, 0])


def sample(part, argument):
    keys = jax.random.split(jax.random.key(0), 20_000)
    return np.asarray(jax.jit(jax.vmap(lambda key: part(key, argument)))(keys), float)


def form(env):
    return form_of(sx.EpsilonGreedy(), env)


def assert_follows(values, distribution):
    assert stats.kstest(values, distribution.cdf).pvalue > 1e-3


# In three dimensions a coordinate on the sphere is uniform, and one in the ball is Beta(2, 2).
@pytest.mark.parametrize(
    ("name", "coordinate", "order", "norm"),
    [
        ("ball", stats.beta(2, 2, -1, 2), 2, stats.beta(3, 1)),
        ("blocks", stats.beta(2, 2, -1, 2), 2, stats.beta(3, 1)),
        ("sphere", stats.uniform(-1, 2), 2, None),
        ("gaussian", stats.norm(0, 2), 2, stats.chi(3, scale=2)),
        ("simplex", stats.beta(1, 2), 1, None),
    ],
)
def test_random_contexts(name, coordinate, order, norm):
    contexts = sample(CONTEXTS[name], 1)
    assert_follows(contexts[:, -1, 1], coordinate)
    norms = np.linalg.norm(contexts[:, -1], order, axis=1)
    if norm is None:
        np.testing.assert_allclose(norms, 1, atol=1e-6)
    else:
        assert_follows(norms, norm)
    assert abs((contexts[:, 0, 1] * (contexts[:, -1, 1] - coordinate.mean())).mean()) < (
        0.03 * coordinate.var()
    )


def test_each_arm_has_its_own_block():
    contexts = sx.Blocks(3, 4)(jax.random.key(0), 1)
    np.testing.assert_array_equal(contexts != 0, [[0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1]])


def test_rows_are_resampled_whole_and_independently():
    contexts = sample(CONTEXTS["resampled"], 1)
    chosen = np.rint(contexts[:, :, 0] / 0.3).astype(int)
    np.testing.assert_allclose(contexts, ROWS[chosen], atol=1e-6)
    assert stats.chisquare(np.bincount(chosen @ [16, 4, 1], minlength=64)).pvalue > 1e-3


def test_a_large_array_is_an_argument_of_the_program():
    def program_size(count):
        env = BASE.replace(contexts=sx.Resampled(np.random.default_rng(0).random((count, 3)), 2))
        run = jax.jit(lambda env: sx.simulate(jax.random.key(0), sx.Uniform(), env, 5))
        return len(run.lower(env).as_text())

    assert program_size(100_000) < 1.05 * program_size(10)


def test_large_arrays_keep_the_scalar_form_and_sweep_as_they_simulate():
    class Scripted(sx.Uniform):
        script: np.ndarray

        def choose(self, key, state, contexts, available):
            scores = self.script[jax.random.randint(key, (), 0, len(self.script))]
            return sx.draw(key, sx.greedy(scores, available))

    rng = np.random.default_rng(0)
    env = BASE.replace(contexts=sx.Resampled(rng.random((100_000, 3)), 2))
    policies = {name: Scripted(rng.random((5000, 2))) for name in "ab"}
    swept = sx.sweep(policies, env, runs=2, horizon=20)
    assert swept.forms == ["scalar"]
    for name, policy in policies.items():
        alone = sx.simulate(sx.run_key(0, 1), policy, env, 20).regret[-1]
        assert float(swept.final(name)[1]) == pytest.approx(float(alone), rel=1e-5)


@pytest.mark.parametrize(
    ("mu", "coordinate"),
    [
        (sx.SphereMu(2), stats.uniform(-2, 4)),
        (sx.BallMu(2), stats.beta(2, 2, -2, 4)),
        (sx.GaussianMu(2), stats.norm(0, 2)),
    ],
)
def test_random_mu(mu, coordinate):
    assert_follows(sample(mu, 3)[:, 0], coordinate)


def test_mu_is_drawn_once_for_each_run():
    env = sx.Environment(sx.FixedArms([[1.0], [1.0]]), sx.GaussianMu(), noise=sx.GaussianNoise(0))
    first, second = (sx.simulate(sx.run_key(0, k), sx.Uniform(), env, 9).reward for k in (0, 1))
    assert np.ptp(first) == np.ptp(second) == 0
    assert first[0] != second[0]


@pytest.mark.parametrize(
    ("noise", "distribution"),
    [
        (sx.GaussianNoise(2), stats.norm(5, 2)),
        (sx.UniformNoise(2), stats.uniform(3, 4)),
        (sx.StudentTNoise(1, 2), stats.t(1, 5, 2)),
        (sx.StudentTNoise(3, 2), stats.t(3, 5, 2)),
        (sx.StudentTNoise(1e9, 2), stats.norm(5, 2)),
    ],
)
def test_noise(noise, distribution):
    assert_follows(sample(noise, 5.0), distribution)


def test_bernoulli_rewards():
    rewards = sample(sx.BernoulliRewards(), jnp.array([0, 0.3, 1]))
    assert set(rewards.flat) == {0, 1}
    assert rewards.mean(0).tolist() == [0, pytest.approx(0.3, abs=0.012), 1]


def test_a_bernoulli_mean_above_one_fails_the_run():
    env = BASE.replace(
        mu=[0, 0, 0], confounder=lambda key, now: 0.3 * now.t, noise=sx.BernoulliRewards()
    )
    assert sx.simulate(jax.random.key(0), sx.Uniform(), env, 9).failed_at == 4


def confounding(confounder, horizon=200):
    """nu in each round of uniform play, and the arms played."""
    env = BASE.replace(confounder=confounder, noise=sx.GaussianNoise(0))
    trace = jax.device_get(sx.simulate(jax.random.key(0), sx.Uniform(), env, horizon))
    return trace.reward - ROWS[trace.arm, 0], trace.arm


@pytest.mark.parametrize(
    ("confounder", "formula"),
    [
        (sx.Constant(3), lambda t: 3),
        (sx.Logarithmic(2), lambda t: 2 * np.log(t)),
        (sx.MinusBest(2), lambda t: -1.8),
        (sx.Sinusoidal(2, 30.5), lambda t: 2 * np.sin(2 * np.pi * t / 30.5)),
    ],
)
def test_confounders_with_a_formula(confounder, formula):
    np.testing.assert_allclose(confounding(confounder)[0], formula(np.arange(1, 201)), atol=1e-4)


def test_a_sinusoid_keeps_its_phase_for_a_billion_rounds():
    t = 10**9 + np.arange(50)
    nu = sx.Sinusoidal(1, 24)(None, sx.Situation(jnp.asarray(t), *[None] * 5))
    np.testing.assert_allclose(nu, np.sin(2 * np.pi * (t % 24) / 24), atol=1e-3)


def test_random_confounders():
    assert_follows(np.diff(confounding(sx.RandomWalk(0.5), 5000)[0]), stats.norm(0, 0.5))
    assert_follows(np.diff(confounding(sx.WhiteNoise(0.5), 5000)[0])[::2], stats.norm(0, 0.5**0.5))
    nu, _ = confounding(sx.Jumps(0.1, 3), 5000)
    jumped = abs(np.diff(nu, prepend=0)) > 1e-5
    assert stats.binomtest(int(jumped.sum()), 5000, 0.1).pvalue > 1e-3
    assert_follows(nu[jumped], stats.norm(0, 3))


def test_the_reactive_confounder_follows_past_choices_alone():
    nu, arms = confounding(sx.Reactive(3, 0.25))
    habit = 0
    for value, arm in zip(nu, arms):
        assert value == pytest.approx(-3 * habit, abs=1e-5)
        habit += 0.25 * ((arm != 0) - habit)


PARTS = {
    f"{field}-{name}": (field, CONTEXTS[name] if field == "contexts" else make())
    for field, names in [
        ("contexts", catalog.CONTEXTS),
        ("mu", catalog.MU),
        ("confounder", catalog.CONFOUNDERS),
        ("noise", catalog.NOISES),
    ]
    for name, make in names.items()
}


@pytest.mark.parametrize("name", PARTS)
def test_every_part_has_a_scalar_form(name):
    assert isinstance(form(BASE.replace(**dict([PARTS[name]]))), ScalarForm)


@pytest.mark.parametrize("name", PARTS)
def test_every_part_can_be_named_in_a_spec(name, tmp_path):
    field, part = PARTS[name]
    keys = [
        f"{key} = {json.dumps(np.asarray(getattr(part, key)).tolist())}" for key in part.fields()
    ]
    table = ", ".join([f'type = "{name.removeprefix(field + "-")}"', *keys])
    parts = {"contexts": f'{{ type = "fixed", rows = {ROWS.tolist()} }}', "mu": "[1, 0, 0]"}
    lines = [f"{key} = {value}" for key, value in (parts | {field: f"{{ {table} }}"}).items()]
    head = 'runs = 1\nhorizon = 1\n[policies.u]\ntype = "uniform"\n[environment]\ntype = "custom"'
    (tmp_path / "spec.toml").write_text("\n".join([head, *lines]))
    assert read_spec(tmp_path / "spec.toml").env == BASE.replace(**{field: part})


def test_float64_meets_the_same_draws():
    def draws():
        key, zero = jax.random.key(0), jnp.zeros(())
        now = sx.Situation(jnp.int32(7), None, jnp.ones(2), zero, jnp.int32(1), zero)
        argument = {"contexts": now.t, "mu": 3, "confounder": now, "noise": zero + 0.5}
        return {name: part(key, argument[field]) for name, (field, part) in PARTS.items()}

    single = jax.jit(draws)()
    with jax.enable_x64():
        double = jax.device_get(jax.jit(draws)())
    for name in PARTS:
        np.testing.assert_allclose(single[name], double[name], atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (sx.Ball, (1, 3), "arms must be at least 2"),
        (sx.GaussianContexts, (2, 10**6), "dim must be at most"),
        (sx.FixedArms, ([1.0, 2.0],), r"shape \(arms, dim\)"),
        (sx.FixedArms, ([[1.0], [1.0, 2.0]],), "array of numbers"),
        (sx.Resampled, ([[np.nan]], 2), "finite"),
        (sx.SphereMu, (-1,), "radius"),
        (sx.Sinusoidal, (1, 0), "period must be above 0"),
        (sx.Jumps, (2,), "rate must be at most 1"),
        (sx.StudentTNoise, (0.5,), "df must be at least 1"),
    ],
)
def test_bad_fields_are_refused(make, arguments, message):
    with pytest.raises(sx.InputError, match=message):
        make(*arguments)
