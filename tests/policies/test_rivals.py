"""LinUCB, epsilon-greedy, uniform play and BOSE's designs against float64 NumPy."""

import itertools

import jax
import numpy as np
import pytest

import sptsjax as sx


def linucb(B, y, features, alpha=0.5):
    inverse = np.linalg.inv(B)
    bounds = [b @ inverse @ y + alpha * np.sqrt(b @ inverse @ b) for b in features]
    return np.eye(len(features))[np.argmax(bounds)]


def epsilon_greedy(B, y, features, epsilon=0.3):
    scores = features @ np.linalg.solve(B, y)
    best = scores == scores.max()
    return (1 - epsilon) * best / best.sum() + epsilon / len(features)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("policy", "oracle"),
    [(sx.LinUCB(0.5, ridge=0.7), linucb), (sx.EpsilonGreedy(0.3, ridge=0.7), epsilon_greedy)],
)
def test_a_run_follows_the_formulas(policy, oracle, intercept):
    policy, rng = policy.replace(intercept=intercept), np.random.default_rng(0)
    state, B, y = policy.init(3), 0.7 * np.eye(3 + intercept), np.zeros(3 + intercept)
    for key in jax.random.split(jax.random.key(0), 60):
        contexts, available = rng.normal(size=(4, 3)), rng.permutation([True, True, True, False])
        features = np.c_[np.ones(4), contexts] if intercept else contexts
        decision = policy.act(key, state, contexts, available)
        probs = np.asarray(decision.probs)
        np.testing.assert_allclose(probs[available], oracle(B, y, features[available]), atol=1e-6)

        arm = int(decision.arm)
        reward = 1 + contexts[arm] @ [0.3, -0.2, 0.1] + rng.normal()
        state = policy.update(state, contexts, decision, reward)
        B, y = B + np.outer(features[arm], features[arm]), y + reward * features[arm]
    np.testing.assert_allclose(policy.estimate(state), np.linalg.solve(B, y)[-3:], atol=1e-5)


def test_uniform_play_has_the_regret_of_a_coin():
    env = sx.Environment(sx.FixedArms([[0.0], [1.0], [0.5]]), [2.0])
    results = sx.sweep({"uniform": sx.Uniform()}, env, runs=64, horizon=1000)
    row = results.summary().iloc[0]
    assert abs(row["mean"] - 1000) < 4 * row["se"] < 20
    assert results["uniform"]["error"].isnull().all()


def enclosing_radius(points):
    """The squared radius of the smallest enclosing ball, by trying every circumsphere."""
    radii = []
    for size in range(2, points.shape[1] + 2):
        for first, *others in itertools.combinations(points, size):
            edges = np.array(others) - first
            centre = first + np.linalg.pinv(edges) @ (edges**2).sum(1) / 2
            radii.append(((points - centre) ** 2).sum(1).max())
    return min(radii)


def design(contexts, available=None, B=None, y=None, gamma=1e6):
    policy = sx.BOSE(gamma, design="max-variance")
    state = policy.init(np.shape(contexts)[1])
    if B is not None:
        state = state._replace(B=B, y=y)
    return np.asarray(policy.act(jax.random.key(0), state, contexts, available).probs, float)


def test_max_variance_finds_the_smallest_ball_round_the_survivors():
    rng, sizes = np.random.default_rng(0), set()
    for _ in range(100):
        contexts, y, root = rng.normal(size=(6, 3)), rng.normal(size=3), rng.normal(size=(3, 3))
        B = root @ root.T + 0.1 * np.eye(3)
        L = np.linalg.cholesky(B)
        white, means = np.linalg.solve(L, contexts.T).T, contexts @ np.linalg.solve(B, y)
        gaps = np.linalg.norm(white - white[:, None], axis=2)
        survivors = (means - means[:, None] <= gaps).all(1)
        pi = design(contexts, B=B, y=y, gamma=1.0)
        assert not pi[~survivors].any()
        sizes.add(survivors.sum())
        if survivors.sum() > 1:
            spread = ((white - pi @ white) ** 2).sum(1)
            assert pi @ spread == pytest.approx(enclosing_radius(white[survivors]), rel=0.005)
            assert spread[survivors].max() <= 1.03 * pi @ spread
    assert sizes == {1, 2, 3, 4, 5, 6}


@pytest.mark.parametrize(
    ("points", "available", "expected"),
    [
        ([0, 1, 2, 3, 4, 5], [1, 1, 1, 1, 1, 1], [0.5, 0, 0, 0, 0, 0.5]),
        ([0, 1, 2, 3, 4, 5], [0, 1, 0, 1, 0, 0], [0, 0.5, 0, 0.5, 0, 0]),
        ([0, 1, 2, 3, 4, 5], [0, 0, 1, 0, 0, 0], [0, 0, 1, 0, 0, 0]),
        ([0, 0, 0, 1, 5, 5], [1, 1, 1, 1, 1, 1], [1 / 6, 1 / 6, 1 / 6, 0, 0.25, 0.25]),
        ([2, 2, 2, 2, 2, 2], [1, 1, 1, 1, 0, 0], [0.25, 0.25, 0.25, 0.25, 0, 0]),
    ],
)
def test_max_variance_on_a_line(points, available, expected):
    pi = design(np.outer(points, [1.0, 0, 0]), np.array(available, bool))
    np.testing.assert_allclose(pi, expected, atol=1e-6)


@pytest.mark.slow
def test_max_variance_sweeps_as_it_simulates():
    policy = sx.BOSE(0.5, design="max-variance")
    env = sx.Environment(sx.Ball(4, 2), sx.SphereMu())
    swept = sx.sweep({"bose": policy}, env, runs=3, horizon=50).final("bose")
    alone = [sx.simulate(sx.run_key(0, k), policy, env, 50).regret[-1] for k in range(3)]
    np.testing.assert_allclose(swept, alone, rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "field", "value"),
    [(sx.LinUCB, "alpha", -1), (sx.EpsilonGreedy, "epsilon", 1.5), (sx.BOSE, "design", "optimal")],
)
def test_bad_fields_are_refused(make, field, value):
    with pytest.raises(sx.InputError, match=field):
        make(**{field: value})
