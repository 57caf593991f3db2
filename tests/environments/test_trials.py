"""Environments with users, and with means that are not linear."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sptsjax as sx

BASE = sx.Environment(sx.Ball(3, 2), [1.0, -1.0])


def watch(env, horizon, *names, policy=None):
    observe = {name: lambda step, name=name: getattr(step, name) for name in names}
    trace = sx.simulate(jax.random.key(0), policy or sx.Uniform(), env, horizon, observe)
    return trace, *(np.asarray(trace.observed[name]) for name in names)


@pytest.mark.slow
def test_the_instance_is_the_authors():
    env = sx.choi_kim()
    lists = env.users.graph.lists
    assert (lists >= 0).sum() == 2 * 166
    assert lists[0][lists[0] >= 0].tolist() == [3, 8, 10, 11, 13, 16, 17, 18, 19, 22, 26, 28]
    np.testing.assert_allclose(env.mu[0, :3], [-0.0087098, -0.1528562, -0.1459252], atol=1e-7)
    trace, contexts = watch(env, 5000, "contexts")
    assert trace.regret[-1] / 5000 == pytest.approx(0.202, rel=0.03)
    np.testing.assert_array_equal(contexts[0] != 0, np.eye(10).repeat(4, 1))


@pytest.mark.slow
def test_random_users_are_equally_likely_and_each_keeps_a_mu():
    _, user, mu = watch(BASE.replace(mu=sx.SphereMu(), users=7), 7000, "user", "mu")
    assert np.bincount(user.astype(int)) == pytest.approx([1000] * 7, abs=120)
    assert len(np.unique(mu, axis=0)) == len(np.unique(np.c_[user, mu], axis=0)) == 7


@pytest.mark.slow
def test_an_absent_user_is_not_treated_and_teaches_nothing():
    users = sx.Users(4, "in-turn", availability=0.75, stagger=100, stay=1200)
    names = "user", "present", "loss"
    trace, user, present, loss = watch(BASE.replace(users=users), 2000, *names, policy=sx.LinUCB())
    since = np.arange(2000) - 100 * user
    enrolled, absent = (since >= 0) & (since < 1200), present == 0
    np.testing.assert_array_equal(user, np.arange(2000) % 4)
    assert not present[~enrolled].any()
    assert present[enrolled].mean() == pytest.approx(0.75, abs=0.04)
    assert not trace.arm[absent].any() and not loss[absent].any()
    assert trace.state.t == present.sum()


@pytest.mark.slow
def test_contexts_and_availability_may_depend_on_the_user():
    users = sx.Users(3, availability=lambda user, t: user != 1)
    env = BASE.replace(contexts=lambda key, t, user: jnp.full((2, 2), user), users=users)
    _, user, present, contexts = watch(env, 50, "user", "present", "contexts")
    np.testing.assert_array_equal(contexts[:, 0, 0], user)
    np.testing.assert_array_equal(present, user != 1)


@pytest.mark.slow
def test_names_that_a_part_already_had_keep_their_meaning():
    class Shift(sx.Component):
        start: float = 2.0

        def __call__(self, key, situation):
            return 1.0 * (situation.t > self.start)

    env = BASE.replace(contexts=lambda key, t, user=3: user * jnp.eye(2), confounder=Shift())
    _, contexts, nu = watch(env, 3, "contexts", "nu")
    assert contexts.max() == 3 and nu.tolist() == [0, 0, 1]


@pytest.mark.slow
def test_an_availability_that_is_no_probability_fails_the_run():
    users = sx.Users(2, availability=lambda user, t: jnp.where(t < 4, 0.5, jnp.nan))
    assert watch(BASE.replace(users=users), 5)[0].failed_at == 4


@pytest.mark.slow
def test_a_store_keeps_its_error_when_it_gains_an_environment_with_none(tmp_path):
    def world(linear):
        return BASE if linear else BASE.replace(means=sx.Logistic())

    for linear in 1, 0:
        sx.sweep(
            {"p": sx.LinUCB()}, sx.grid(world, linear=[linear]), runs=2, horizon=5, store=tmp_path
        )
    assert np.isfinite(sx.load(tmp_path)["p"].error).all(["run", "t"]).values.tolist() == [1, 0]


class Dosage(sx.Component):
    def start(self):
        return {"dose": 0.0}

    def __call__(self, key, situation):
        dose = 0.9 * situation.memory["dose"] + (situation.last_arm > 0)
        return situation.user - dose, {"dose": dose}


@pytest.mark.parametrize("users", [None, 5])
def test_a_confounder_remembers_each_user_apart(users):
    trace, user, nu = watch(BASE.replace(confounder=Dosage(), users=users), 200, "user", "nu")
    doses, expected = np.zeros(5), []
    for who, arm in zip(user.astype(int), trace.arm):
        expected.append(who - doses[who])
        doses[who] = 0.9 * doses[who] + (arm > 0)
    np.testing.assert_allclose(nu, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("means", "formula"),
    [
        (sx.Logistic(-1), lambda b, t: 1 / (1 + np.exp(1 - b @ [1, -1]))),
        (sx.Drifting([-2, 0], 50), lambda b, t: b @ [1 - 2 * min(t / 50, 1), -1]),
    ],
)
@pytest.mark.slow
def test_rewards_and_regret_use_the_true_means(means, formula):
    trace, contexts = watch(BASE.replace(means=means, **{"noise.sd": 0}), 100, "contexts")
    true = np.array([formula(b, t) for t, b in enumerate(contexts, 1)])
    np.testing.assert_allclose(trace.reward, earned := true[np.arange(100), trace.arm], atol=1e-5)
    np.testing.assert_allclose(trace.regret, np.cumsum(true.max(1) - earned), atol=1e-4)


@pytest.mark.slow
def test_with_no_mu_there_is_no_error(tmp_path):
    env = sx.Environment(sx.Ball(2, 2), means=lambda contexts, mu, user, t: contexts[:, 0] ** 2)
    sx.sweep({"p": sx.LinUCB()}, env, runs=4, horizon=20, store=tmp_path)
    assert list(sx.load(tmp_path)["p"]) == ["regret", "failed_at"]
    with pytest.raises(sx.InputError, match="metric must be one of 'regret', not 'error'"):
        sx.sweep(sx.LinUCB(), env, runs=4, horizon=20, metric="error")
    with pytest.raises(sx.InputError, match="environment has none"):
        watch(env, 5, "mu")


@pytest.mark.slow
def test_the_error_is_the_mean_over_users():
    mu, policy = np.random.default_rng(0).normal(size=(3, 2)), sx.PerUser(sx.LinUCB())
    env = BASE.replace(mu=mu, users=3)
    results = sx.sweep({"p": policy}, env, runs=2, horizon=40, keep_states=True)
    errors = np.linalg.norm(policy.estimate(results.state("p", run=1)) - mu, axis=1)
    assert results["p"].error[1, -1] == pytest.approx(errors.mean(), abs=1e-5)


def test_a_graph_is_a_matrix_or_pairs():
    matrix = [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert sx.Users(3, graph=matrix) == sx.Users(3, graph=[(2, 0), (0, 1), (1, 0)])
    assert sx.Users(3, graph=[]) == sx.Users(3, graph=np.zeros((3, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sx.Users(0), "count must be at least 1"),
        (lambda: sx.Users(3, "in turn"), "did you mean 'in-turn'"),
        (lambda: sx.Users(3, availability=80), "availability must be at most 1"),
        (lambda: sx.Users(3, graph=[(1, 3)]), "names user 3, but users are 0 to 2"),
        (lambda: sx.Users(3, graph=np.ones((3, 3))), "to itself"),
        (lambda: sx.Users(3, graph=np.tri(3, k=-1)), "not symmetric"),
        (lambda: sx.Users(3, graph=0.5 - np.eye(3) / 2), "no weights"),
        (lambda: sx.choi_kim().replace(**{"users.count": 40}), "graph has 30 users"),
        (lambda: BASE.replace(mu=np.ones((4, 2)), users=3), "4 rows, for 3 users"),
        (lambda: BASE.replace(mu=None), "needs a value for mu"),
        (lambda: watch(BASE.replace(mu=None, means=sx.Logistic()), 2), "Logistic needs a mu"),
        (lambda: watch(BASE.replace(means=lambda *_: 0.0), 2), "a number for each arm"),
        (lambda: sx.audit(sx.SemiparametricTS(), sx.choi_kim(), runs=2, horizon=9), "one user"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(sx.InputError, match=message):
        call()
