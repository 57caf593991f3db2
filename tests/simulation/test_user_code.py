"""Users' own policies and parts: never a stale or a wrong answer, and errors that help."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sptsjax as sx

pytestmark = pytest.mark.slow

ENV = sx.Environment(sx.FixedArms([[0.0], [1.0]]), [1.0])  # arm 0 costs 1 in each round
ARM = 0


def regrets(policies, env=ENV, horizon=20, **options):
    return list(sx.sweep(policies, env, runs=2, horizon=horizon, **options).summary()["mean"])


def playing(arm):
    class Fixed(sx.Uniform):
        def choose(self, key, state, contexts, available):
            return sx.draw(key, 1.0 * (jnp.arange(2) == arm(self, state)))

    return Fixed


def test_an_edited_global_is_seen_in_the_same_process(tmp_path, monkeypatch):
    policy = playing(lambda self, state: ARM)()
    assert regrets(policy, store=tmp_path) == [20]
    monkeypatch.setitem(globals(), "ARM", 1)
    assert regrets(policy) == [0]
    with pytest.raises(sx.InputError, match="code"):
        regrets(policy, store=tmp_path)


def test_policies_that_differ_inside_a_pytree_are_told_apart():
    class Box:
        def __init__(self, arm):
            self.arm = arm

    jax.tree_util.register_pytree_node(Box, lambda box: ([box.arm], None), lambda _, xs: Box(*xs))

    class Boxed(playing(lambda self, state: self.box.arm)):
        box: Any = None

    assert regrets({"a": Boxed(Box(0.0)), "b": Boxed(Box(1.0))}) == [20, 0]


def test_a_callback_never_gets_another_ones_program():
    def env(gap):
        def contexts(key, t):
            like = jax.ShapeDtypeStruct((2, 1), np.float32)
            return jax.pure_callback(
                lambda t: np.float32([[0], [gap]]), like, t, vmap_method="sequential"
            )

        return ENV.replace(contexts=contexts)

    policy = playing(lambda self, state: 0)()
    assert [regrets(policy, env(gap)) for gap in (1, 100)] == [[20], [2000]]


def test_a_store_over_closures_can_be_extended(tmp_path):
    def env(gap):
        return ENV.replace(contexts=lambda key, t: jnp.array([[0], [gap]]))

    policy = playing(lambda self, state: 0)()
    regrets(policy, sx.grid(env, gap=[1.0, 2.0]), store=tmp_path)
    assert regrets(policy, sx.grid(env, gap=[0.5, 1.0, 2.0]), store=tmp_path) == [10, 20, 40]


def test_powers_are_exact_enough_for_a_schedule():
    class Doubling(playing(lambda self, t: t != 2.0 ** jnp.floor(jnp.log2(t + 0.5)))):
        def start(self, dim):
            return jnp.ones(())

        def learn(self, t, contexts, decision, reward):
            return t + 1

    assert regrets(Doubling(), horizon=40_000) == [16]


@pytest.mark.parametrize(
    "confounder",
    [
        lambda key, now: ((now.contexts > 0) @ (now.contexts[0] > 0)).sum(),
        lambda key, now: jax.random.normal(jnp.take(jax.random.split(key, 3), now.t % 3)),
    ],
)
def test_what_the_rewrite_cannot_do_still_runs(confounder):
    assert regrets(playing(lambda self, state: 0)(), ENV.replace(confounder=confounder)) == [20]


@pytest.mark.parametrize(
    ("first", "message"), [(lambda: 0, r"starts as int32\[\]"), (lambda: jax.random.key(0), "key")]
)
def test_a_state_that_cannot_be_carried_is_explained(first, message):
    class Summing(sx.Uniform):
        def start(self, dim):
            return first()

        def learn(self, state, contexts, decision, reward):
            return state if message == "key" else state + reward

    with pytest.raises(sx.InputError, match=message):
        regrets(Summing())


@pytest.mark.parametrize("policy", [sx.EpsilonGreedy(), sx.BOSE(), sx.LinUCB(), sx.LinearTS()])
def test_under_jit_a_nan_context_gives_no_arm_and_teaches_nothing(policy):
    @jax.jit
    def step(state, contexts):
        decision = policy.act(jax.random.key(0), state, contexts)
        return decision.arm, policy.update(state, contexts, decision, 1.0)

    arm, state = step(policy.init(1), jnp.array([[1.0], [jnp.nan]]))
    assert (arm, state.B, state.y, state.t) == (-1, 1, 0, 0)


def test_float64_after_float32_with_the_learned_baseline():
    policy = sx.SemiparametricTS(baseline="learned")
    sx.simulate(jax.random.key(0), policy, ENV, 2)  # JAX now holds its constants as float32
    assert regrets(policy, dtype="float32") == pytest.approx(regrets(policy, dtype="float64"))


class AlwaysFirst:
    def choose(self, key, state, contexts, available):
        return sx.draw(key, jnp.eye(len(contexts))[0])


class Mixed(AlwaysFirst, sx.SemiparametricTS):
    pass


class Acting(sx.LinearTS):
    def act(self, key, state, contexts, available=None):
        return sx.draw(key, jnp.eye(len(contexts))[0])


class Restricted(sx.LinearTS):
    def choose(self, key, state, contexts, available):
        return super().choose(key, state, contexts, jnp.arange(len(contexts)) == 0)


@pytest.mark.filterwarnings("ignore:.*too few")
@pytest.mark.parametrize("policy", [Mixed(), Acting(), Restricted()])
def test_replay_plays_what_a_simulation_would(policy):
    arm = np.random.default_rng(0).integers(3, size=600)
    log = sx.Log.from_arrays(np.eye(3), arm, 1.0 * (arm != 0), propensity="uniform")
    assert sx.sweep(policy, log, runs=2).summary()["mean"][0] == 0


@pytest.mark.parametrize("base", [sx.LinearTS, sx.SemiparametricTS])
def test_a_policy_may_regress_on_features_of_its_own(base):
    class WithSquares(base):
        def start(self, dim):
            return super().start(2 * dim)

        def features(self, contexts):
            return jnp.hstack([contexts, contexts**2])

    results = sx.sweep({"p": WithSquares()}, ENV, runs=2, horizon=200)["p"]
    assert (results.regret[:, -1] < 20).all()
    assert results.error.isnull().all()  # its coefficients are not mu's
    with pytest.raises(sx.InputError, match="dim given to init"):
        WithSquares().act(jax.random.key(0), WithSquares().init(2), np.ones((2, 3)))


def test_plain_fields_are_static_and_numbers_and_arrays_are_not():
    class Part(sx.Component):
        window: int | None = 3
        flag: "Optional[bool]" = True  # noqa: F821
        sizes: tuple = (1, 2.5)
        layers: tuple[int, ...] = ()
        widths: list[int] | None = None
        rate: float | None = 1
        either: int | float = 2
        arrays: tuple = ()

    part = Part(layers=[4, 5], widths=[6], arrays=(np.ones(2),))
    assert [np.shape(leaf) for leaf in jax.tree.leaves(part)] == [(), (), (2,)]
    copy = jax.tree.map(lambda leaf: 0, part)
    assert jax.tree.structure(copy) == jax.tree.structure(part)
    assert (copy.window, copy.flag, copy.layers, copy.widths) == (3, True, (4, 5), [6])
    with pytest.raises(sx.InputError, match="window must be a whole number"):
        Part(window=2.5)


@pytest.mark.parametrize(
    "problem",
    [
        lambda x: (sx.LinearTS(v=x), ENV),
        lambda x: (sx.Uniform(), ENV.replace(mu=jnp.full(1, x))),
        lambda x: (playing(lambda self, state: x > 0)(), ENV),
    ],
)
def test_simulate_refuses_a_gradient(problem):
    def regret(x):
        return sx.simulate(jax.random.key(0), *problem(x), 5).regret[-1]

    with pytest.raises(sx.InputError, match="not differentiable"):
        jax.grad(regret)(0.1)
    scaled = jax.grad(lambda x: x * regret(jax.lax.stop_gradient(x)))
    assert scaled(0.1) == regret(jnp.array(0.1))
