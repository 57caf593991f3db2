"""Pooling, SemiGraphTS and late feedback."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import oracle_users as truth
import pytest

import sptsjax as sx

DIM, USERS = 3, 9
GRAPH = np.zeros((USERS, USERS), int)
GRAPH[0, 1:8] = GRAPH[1, 2] = 1  # a hub with two groups of neighbours, and user 8 alone
GRAPH |= GRAPH.T
SEMI, LINEAR = sx.SemiparametricTS(0.3, ridge=0.5), sx.LinearTS(0.3, intercept=True)


def semi():
    return oracle.Semiparametric(DIM, 0.3, 0.5)


def linear():
    return oracle.Linear(DIM, 0.3, intercept=True)


def graph():
    return truth.SemiGraph(DIM, 0.3, 2.0, GRAPH)


CASES = {
    "per user": (sx.PerUser(SEMI), lambda: truth.PerUser(semi, USERS)),
    "pooled": (sx.Pooled(SEMI), lambda: truth.Pooled(semi, USERS)),
    "pooled linear": (sx.Pooled(LINEAR), lambda: truth.Pooled(linear, USERS)),
    "graph": (sx.SemiGraphTS(0.3, 2.0), graph),
    "batched": (sx.Batched(SEMI, 4, 6), lambda: truth.Batched(truth.Shared(semi), 4, 6)),
    "batched graph": (
        sx.Batched(sx.SemiGraphTS(0.3, 2.0), 7),
        lambda: truth.Batched(graph(), 7, 0),
    ),
    "late pooled": (
        sx.Batched(sx.Pooled(SEMI), 5, 3),
        lambda: truth.Batched(truth.Pooled(semi, USERS), 5, 3),
    ),
}


def compare(policy, model, arms, rounds, shift=0.0, scale=1.0, atol=2e-4):
    state, rng = policy.init(DIM, users=USERS, graph=GRAPH), np.random.default_rng(0)
    mu = (rng.normal(size=DIM) + rng.normal(size=(USERS, DIM)) / 2) / scale
    for t, key in enumerate(jax.random.split(jax.random.key(0), rounds)):
        user, b = int(rng.integers(USERS)), rng.normal(size=(arms, DIM)) / 2 * scale
        served, seen = policy.for_user(user), (b + shift).astype(np.float32).astype(float)
        arm, probs = decision = served.act(key, state, seen)
        probs = np.asarray(probs, float)
        np.testing.assert_allclose(probs, model.fit(user).probs(seen, probs), atol=atol)
        reward = np.sin(t) + b[arm] @ mu[user] + 0.1 * rng.normal()
        state = served.update(state, seen, decision, reward)
        model.update(user, seen, int(arm), probs, reward)
    return state


@pytest.mark.parametrize(
    "name", [x if x == "late pooled" else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_probabilities_agree_with_the_oracle_at_every_step(name):
    policy, make = CASES[name]
    state = compare(policy, model := make(), arms=2, rounds=120)
    expected = np.array([model.fit(user).mu_hat[-DIM:] for user in range(USERS)])
    np.testing.assert_allclose(
        np.broadcast_to(policy.estimate(state), expected.shape), expected, atol=2e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pooled", "graph"])
def test_so_they_do_with_more_arms(name):
    policy, make = CASES[name]
    compare(policy.replace(draws=8192), make(), arms=4, rounds=40, atol=0.012)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pooled", "pooled linear", "graph"])
@pytest.mark.parametrize(
    "units", [{"shift": np.array([0, 2027, 48])}, {"scale": np.array([1e4, 1, 1e-4])}]
)
def test_features_in_their_own_units_are_learned_as_in_float64(name, units):
    policy, make = CASES[name]
    compare(policy, make(), arms=2, rounds=150, atol=0.01, **units)


class Receipts(sx.Uniform):
    """It counts how often it has learned from each round, and shows that as its estimate."""

    def start(self, dim):
        return jnp.zeros(dim)

    def learn(self, state, contexts, decision, reward):
        return state + contexts[0]

    def estimate(self, state):
        return state


def receipts(policy, rounds=24, users=3):
    """In each round, how often each round has been learned from; and who was present."""
    stamps = sx.Environment(
        lambda key, t: jnp.tile(jnp.arange(1, rounds + 1) == t, (2, 1)),
        np.zeros(rounds),
        users=sx.Users(users, availability=0.8),
    )
    observe = {
        "known": lambda step: step.policy.estimate(step.state).reshape(-1, rounds).sum(0),
        "present": lambda step: step.present,
    }
    return sx.simulate(jax.random.key(1), policy, stamps, rounds, observe).observed.values()


@pytest.mark.parametrize("pool", [lambda policy: policy, sx.PerUser], ids=["shared", "per user"])
@pytest.mark.parametrize(("every", "delay"), [(1, 5), (4, 0), (4, 5), (5, 2)])
@pytest.mark.slow
def test_no_reward_is_used_before_it_arrives_and_none_is_lost(pool, every, delay):
    known, present = receipts(sx.Batched(pool(Receipts()), every, delay))
    t = np.arange(1, 25)
    is_due = t + delay <= (t // every * every)[:, None]
    assert 0 < present.sum() < 24
    np.testing.assert_array_equal(known, is_due * present)


@pytest.mark.slow
def test_batches_nest():
    known, present = receipts(sx.Batched(sx.Batched(sx.PerUser(Receipts()), 3), 1, 2))
    t = np.arange(1, 25)
    np.testing.assert_array_equal(known, (t <= ((t - 2) // 3 * 3)[:, None]) * present)


def test_inside_per_user_a_batch_counts_that_users_rounds():
    policy = sx.PerUser(sx.Batched(Receipts(), every=2))
    state, decision = policy.init(1, users=2), sx.Decision(0, np.ones(1))
    for user in 0, 1, 0:
        state = policy.for_user(user).update(state, np.ones((1, 1)), decision, 0.0)
    assert policy.estimate(state).tolist() == [[2], [0]]


@pytest.mark.slow
def test_a_batch_of_one_with_no_delay_is_the_bare_policy():
    policy, env = sx.SemiparametricTS(baseline="learned"), sx.kim_paik()
    both = {"bare": policy, "batched": sx.Batched(policy, every=1, delay=0)}
    results = sx.sweep(both, env, runs=16, horizon=500)
    assert results["bare"].equals(results["batched"])
    bare, batched = (sx.simulate(jax.random.key(0), x, env, 300) for x in both.values())
    np.testing.assert_array_equal(bare.arm, batched.arm)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["per user", "pooled", "graph", "late pooled"])
def test_each_keeps_the_contract(name):
    sx.testing.check_policy(CASES[name][0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy", [sx.SemiparametricTS(baseline="learned"), sx.HedgedTS(), sx.LinUCB()]
)
def test_pooling_finds_out_whether_users_are_alike(policy):
    def world(sd):
        mu = sx.GaussianMu(sd, mean=np.full(4, 0.5 * (1 - sd)))
        return sx.Environment(sx.Ball(2, 4), mu, sx.Constant(0.5), users=20)

    policies = {"shared": policy, "own": sx.PerUser(policy), "pooled": sx.Pooled(policy)}
    worlds = sx.grid(world, sd=[0, 0.15, 0.25, 1])
    results = sx.sweep(policies, worlds, runs=32, horizon=4000, records=1)
    shared, own, pooled = (results.final(name).mean("run").values for name in policies)
    assert pooled[0] < 0.5 * own[0]
    assert pooled[1] < min(own[1], shared[1])
    assert pooled[2] < 0.9 * min(own[2], shared[2])
    assert pooled[3] < 1.15 * own[3] < 0.5 * shared[3]


def test_a_wrapper_has_the_fields_of_what_it_wraps():
    nested = sx.Batched(sx.Pooled(SEMI), 10)
    assert (nested.v, nested.ridge, hasattr(nested, "alpha")) == (0.3, 0.5, False)
    assert [x for _, x in sx.grid(nested, v=[0.2], every=[5], ridge=3.0)] == [
        sx.Batched(sx.Pooled(sx.SemiparametricTS(0.2, ridge=3)), 5)
    ]


def test_under_jit_an_unknown_user_gets_no_arm_and_teaches_nothing():
    policy = sx.PerUser(sx.LinUCB())
    state, decision = policy.init(2, users=3), sx.Decision(0, np.array([1.0, 0]))

    @jax.jit
    def turn(user):
        served = policy.for_user(user)
        arm = served.act(jax.random.key(0), state, np.eye(2)).arm
        return arm >= 0, served.update(state, np.eye(2), decision, 1.0).users.t.sum()

    assert [list(map(int, turn(user))) for user in (-1, 2, 3)] == [[0, 0], [1, 1], [0, 0]]


def play(policy, env):
    return sx.sweep(policy, env, runs=2, horizon=2)


def act(policy, user=None):
    served = policy if user is None else policy.for_user(user)
    return served.act(jax.random.key(0), policy.init(2, users=3), np.eye(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: play(sx.PerUser(SEMI), sx.kim_paik()), "PerUser needs users"),
        (lambda: play(sx.Batched(sx.Pooled(SEMI), 2), sx.kim_paik()), "Pooled needs users"),
        (lambda: play(sx.SemiGraphTS(), sx.kim_paik()), "SemiGraphTS needs users"),
        (lambda: play(sx.SemiGraphTS(), sx.kim_paik().replace(users=3)), "needs a graph"),
        (lambda: play(sx.Pooled(sx.Uniform()), sx.choi_kim()), "keeps a regression"),
        (lambda: play(sx.PerUser(SEMI), sx.kim_paik().replace(users=10**6)), "limit is 1 GB"),
        (lambda: sx.Batched(sx.PerUser(SEMI), 5).init(40, users=30_000), "1.6 GB.*Batched"),
        (lambda: play(sx.Batched(SEMI, 1, 10**7), sx.kim_paik()), "limit is 1 GB"),
        (lambda: sx.PerUser(sx.Pooled(SEMI)), "already tells users apart"),
        (lambda: sx.Pooled(sx.Batched(SEMI, 2)), "the other way round"),
        (lambda: sx.PerUser(sx.grid(SEMI, v=[1, 2])), "wraps one policy"),
        (lambda: sx.Batched(SEMI, every=0), "every must be at least 1"),
        (lambda: sx.Batched(SEMI, delay=0.5), "delay must be a whole number"),
        (lambda: sx.SemiGraphTS(ridge=0), "ridge must be above 0"),
        (lambda: sx.PerUser(SEMI).replace(vee=1), "no field 'vee'"),
        (lambda: act(sx.PerUser(SEMI)), "for_user"),
        (lambda: (own := sx.PerUser(SEMI)).state_of(own.init(2, users=3), -1), "at least 0"),
        (lambda: sx.Batched(SEMI).estimate(SEMI.init(2)), "Batched.init made"),
        (lambda: act(sx.PerUser(SEMI), 3), "user must be at most 2"),
        (lambda: act(sx.Batched(sx.PerUser(SEMI), 2), np.int64(3)), "user must be at most 2"),
        (lambda: act(sx.PerUser(SEMI), 0.5), "user must be a whole number"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(sx.InputError, match=message):
        call()
