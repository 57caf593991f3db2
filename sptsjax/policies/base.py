"""What every policy shares: the public, checked `init`, `act` and `update`."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import valid_jaxtype
from jax.typing import ArrayLike

from sptsjax.core import checks, lapack
from sptsjax.core.captured import watching_jit
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.graphs import Neighbours, as_neighbours
from sptsjax.core.meshes import on_any_mesh
from sptsjax.core.types import Key, PolicyState, PyTree
from sptsjax.policies import regression
from sptsjax.policies.choice import Decision, Played

Result = TypeVar("Result")


class Policy(Component):
    """A bandit policy, written for one run. This is the base of every policy.

    To use a policy one round at a time, call `init`, `act` and `update`. These check their input.
    On concrete values, a NaN, a wrong shape or an empty pool of arms raises `InputError`. Under
    `jit` only shapes can be checked. There, an empty pool or a score that is not finite gives
    `arm == -1`, from which `update` learns nothing.

    To write a policy, subclass this, annotate its fields, and define `choose` and `learn`. The
    default state is a `State`, which holds a ridge regression. Override `start` and `estimate` to
    keep something else. `testing.check_policy` looks for the common mistakes.

    Args:
        ridge: the regression starts from B = ridge I and y = 0. It must be above 0.

    Example:
        >>> class LargestFeature(sx.Policy):
        ...     feature: int = 0
        ...
        ...     def choose(self, key, state, contexts, available):
        ...         return sx.draw(key, sx.greedy(contexts[:, self.feature], available))
        ...
        ...     def learn(self, state, contexts, decision, reward):
        ...         return state
        >>> policy = LargestFeature(feature=1)
        >>> int(policy.act(jax.random.key(0), policy.init(2), np.eye(2)).arm)
        1
    """

    needs_users: ClassVar[bool] = False
    delegates: ClassVar[bool] = False  # to another policy, which checks widths and skips arm -1

    _: KW_ONLY
    ridge: float = 1.0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A `pick` agrees only with the `choose` and `act` that its own class had in view.
        pick, *others = (_depth_of(name, cls) for name in ("pick", "choose", "act"))
        if min(others) < pick:
            cls.pick = Policy.pick  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("ridge", self.ridge, 0, strict=True)

    def start(self, dim: int) -> PolicyState:
        """Make the state before the first round. Override this to keep a state of your own.

        Args:
            dim: the length of a context.

        Returns:
            An array, or any pytree of arrays. `learn` must keep its shapes and dtypes.

        Example:
            >>> class Counting(sx.Policy):
            ...     def start(self, dim):
            ...         return {"seen": jnp.zeros(dim)}
            >>> print(Counting().init(2)["seen"])
            [0. 0.]
        """
        return regression.prior(dim, self.ridge)

    def choose(self, key: Key, state: PolicyState, contexts: Array, available: Array) -> Decision:
        """Choose an arm. Every policy defines this, and `act` calls it.

        Args:
            key: a random key for this round alone.
            state: what the policy has learned so far.
            contexts: (arms, dim). The row of an arm that is not available is zero.
            available: (arms,) of bool. An arm that is not available must get probability zero.

        Returns:
            A `Decision`. The easy way to make one is `draw(key, probs)`.

        Example:
            >>> class Coin(sx.Policy):
            ...     def choose(self, key, state, contexts, available):
            ...         return sx.draw(key, available / available.sum())
            >>> print(Coin().act(jax.random.key(0), (), np.eye(2)).probs)
            [0.5 0.5]
        """
        raise NotImplementedError(f"{type(self).__name__} must define choose")

    def pick(self, key: Key, state: PolicyState, contexts: Array, available: Array) -> Array:
        """Choose an arm, and leave out the probabilities. By default this is `act(...).arm`.

        Replay calls this on every event of a log, and `choose` only when the arm matches the
        logged one. So override it where an arm can be drawn from pi without computing pi. `choose`
        with the same key must then return an unbiased estimate of pi, independent of that arm.

        Args:
            key: a random key for this round alone.
            state: what the policy has learned so far.
            contexts: (arms, dim). The row of an arm that is not available is zero.
            available: (arms,) of bool.

        Returns:
            (), the number of the arm.

        Example:
            >>> available = np.array([False, True])
            >>> int(sx.Uniform().pick(jax.random.key(0), (), np.eye(2), available))
            1
        """
        return self.act(key, state, contexts, available).arm

    def learn(
        self, state: PolicyState, contexts: Array, decision: Decision, reward: Array
    ) -> PolicyState:
        """Learn from one round. Every policy defines or inherits this, and `update` calls it.

        Args:
            state: the state from which the policy chose.
            contexts: (arms, dim). The row of an arm that was not available may hold anything.
            decision: what `choose` returned.
            reward: (), the reward of the arm that was played.

        Returns:
            The next state, with the same shapes and dtypes.

        Example:
            >>> class Earnings(sx.Policy):
            ...     def learn(self, state, contexts, decision, reward):
            ...         return state.at[decision.arm].add(reward)
            >>> decision = sx.Decision(arm=1, probs=np.array([0.5, 0.5]))
            >>> print(Earnings().update(jnp.zeros(2), np.eye(2), decision, reward=3.0))
            [0. 3.]
        """
        raise NotImplementedError(f"{type(self).__name__} must define learn")

    def estimate(self, state: PolicyState) -> Array | None:
        """The policy's estimate of mu, which by default is mu_hat = B^-1 y.

        Args:
            state: what the policy has learned so far.

        Returns:
            (dim,), or None if the policy has no estimate. Under a feature map, it has the length
            of the features.

        Example:
            >>> policy = sx.SemiparametricTS(ridge=4)
            >>> state = policy.init(2)._replace(y=np.array([2.0, 1.0]))
            >>> print(policy.estimate(state).round(2))
            [0.5  0.25]
        """
        return regression.solve(state) if isinstance(state, regression.State) else None

    def start_among(self, dim: int, users: int | None, graph: Neighbours | None) -> PolicyState:
        return self.start(dim)

    def for_user(self, user: ArrayLike) -> "Policy":
        """The policy as one user meets it, to call `act`, `update` or `estimate` on.

        Only `PerUser`, `Pooled` and `SemiGraphTS` tell users apart. Any other policy is shared, and
        returns itself.

        Args:
            user: (), counted from 0. It may be traced.

        Example:
            >>> policy = sx.PerUser(sx.SemiparametricTS())
            >>> state = policy.init(2, users=30)
            >>> print(policy.for_user(7).act(jax.random.key(0), state, np.eye(2)).probs)
            [0.5 0.5]
        """
        return self

    def state_of(self, state: PolicyState, user: Any = None) -> PolicyState:
        """Inside any wrappers, the state from which the policy would choose now.

        Args:
            state: this policy's own. One that wraps no other returns it as it is.
            user: whom it would serve, if it tells users apart.

        Example:
            >>> policy = sx.Batched(sx.PerUser(sx.LinUCB()), every=10)
            >>> policy.state_of(policy.init(2, users=30), user=7).B.shape
            (2, 2)
        """
        return state

    def init(self, dim: int, *, users: int | None = None, graph: Any = None) -> PolicyState:
        """The state before the first round.

        Args:
            dim: the length of a context.
            users: how many there are, for a policy that tells them apart.
            graph: which of them are neighbours, as for `Users`.

        Returns:
            A pytree of ordinary arrays. For the built-in policies that learn, it is a `State`.

        Example:
            >>> state = sx.SemiparametricTS(ridge=3).init(dim=2)
            >>> state.B.tolist(), state.y.tolist()
            ([[3.0, 0.0], [0.0, 3.0]], [0.0, 0.0])
        """
        if users is not None:
            users = checks.integer("users", users, 1, checks.MAX_USERS)
            graph = None if graph is None else as_neighbours(graph, users)
        state = self.start_among(checks.integer("dim", dim, 1, checks.MAX_DIM), users, graph)
        for leaf in jax.tree.leaves(state):
            if not valid_jaxtype(leaf):
                name = type(self).__name__
                raise InputError(f"{name}.start must return arrays or a pytree, not {leaf!r}")
        return state

    def act(
        self, key: Key, state: PolicyState, contexts: ArrayLike, available: ArrayLike | None = None
    ) -> Decision:
        """Choose an arm. The state does not change until you call `update`.

        Args:
            key: a JAX random key. Use a new one in each round.
            state: from `init` or `update`.
            contexts: (arms, dim), a row of features for each arm.
            available: (arms,) of bool, the arms that may be played. By default all of them may.

        Returns:
            A `Decision`, which holds the arm and each arm's probability.

        Example:
            >>> policy, key = sx.SemiparametricTS(), jax.random.key(0)
            >>> state = policy.init(2)
            >>> print(policy.act(key, state, np.eye(2)).probs)
            [0.5 0.5]
            >>> print(policy.act(key, state, np.eye(2), available=[False, True]).probs)
            [0. 1.]
        """
        rows = _as_rows(contexts)
        mask: Any = np.ones(len(rows), bool) if available is None else _as_array(available)
        wanted = f"available must be {len(rows)} booleans, one for each arm"
        checks.shape(f"{wanted}, so of shape ({len(rows)},)", mask, len(rows))
        if mask.dtype != bool:
            raise InputError(f"{wanted}, not {mask.dtype}")
        if not checks.is_traced(mask):
            if not np.asarray(mask).any():
                raise InputError("available must allow at least one arm")
            if not checks.is_traced(rows):
                checks.finite("contexts", np.asarray(rows)[np.asarray(mask)])
        return _choose(self, key, state, rows, mask)

    def update(
        self, state: PolicyState, contexts: ArrayLike, decision: Decision, reward: ArrayLike
    ) -> PolicyState:
        """Learn from the reward of a decision.

        Args:
            state: the state from which the policy chose. It is left as it is.
            contexts: (arms, dim), the same that `act` was given.
            decision: what `act` returned.
            reward: (), the reward of the arm that was played.

        Returns:
            The next state.

        Example:
            >>> policy = sx.SemiparametricTS()
            >>> decision = sx.Decision(arm=0, probs=np.array([0.5, 0.5]))
            >>> state = policy.update(policy.init(2), np.eye(2), decision, reward=1.0)
            >>> print(policy.estimate(state).round(2))
            [ 0.5 -0.5]
        """
        rows = _as_rows(contexts)
        checks.shape("decision.arm must be one integer, of shape ()", _as_array(decision.arm))
        checks.shape(
            f"pass update the contexts that act was given; these have {len(rows)} arms, so "
            f"decision.probs must have shape ({len(rows)},)",
            _as_array(decision.probs),
            len(rows),
        )
        if not checks.is_traced(decision.arm):
            arm = checks.integer("decision.arm", int(decision.arm), 0, len(rows) - 1)
            if not checks.is_traced(rows):
                checks.finite("contexts", np.asarray(rows)[arm])
        return _learn(self, state, rows, decision, checks.real("reward", reward))


def check_policy_type(policy: object) -> None:
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be an instance of sptsjax.Policy, not {policy!r}")


def _depth_of(method: str, cls: type) -> int:
    """How far up the order of bases this method is defined."""
    return next(depth for depth, base in enumerate(cls.__mro__) if method in vars(base))


def _as_array(value: ArrayLike) -> Any:
    return value if isinstance(value, jax.Array) else np.asarray(value)


def _as_rows(contexts: ArrayLike) -> Any:
    rows = _as_array(contexts)
    checks.shape("contexts must have shape (arms, dim)", rows, None, None)
    if not rows.size:
        raise InputError(f"contexts must have shape (arms, dim), with neither 0, not {rows.shape}")
    return rows


def _check_width(policy: Policy, state: PolicyState, contexts: Array) -> None:
    """The state must be one that `init` makes for contexts of this length."""
    if policy.delegates:
        return

    def estimate_for(dim: int) -> Any:
        return jax.eval_shape(lambda: policy.estimate(policy.start(dim)))

    mu_hat, dim = jax.eval_shape(lambda: policy.estimate(state)), contexts.shape[1]
    if mu_hat is not None and len(getattr(mu_hat, "shape", ())) != 1:
        name = type(policy).__name__
        raise InputError(f"{name}.estimate must return one vector or None, not {mu_hat}")
    if mu_hat is None or mu_hat.shape in ((dim,), estimate_for(dim).shape):
        return
    is_plain = estimate_for(dim).shape == (dim,)
    raise InputError(
        f"contexts must have shape (arms, {len(mu_hat) if is_plain else 'the dim given to init'}) "
        f"to match the state, not {contexts.shape}"
    )


def _compiled_when_eager(function: Callable[..., Result]) -> Callable[..., Result]:
    """Jit a call that would run op by op. Inside another program, trace it afresh.

    There a cached trace would gain nothing, and would hide an edit to a user's code.
    """
    # Without "highest", a float32 product is TF32 on a GPU and bfloat16 on a TPU.
    inline = lapack.guarded(jax.default_matmul_precision("highest")(function))
    jitted = watching_jit(inline)

    def call(policy: Policy, *arguments: PyTree) -> Result:
        # Tracers alone may come of an eager `vmap`. Only a program being built traces constants.
        has_tracers = any(map(checks.is_traced, jax.tree.leaves(arguments)))
        is_staged = has_tracers and checks.is_traced(jnp.add(0, 0))
        return (inline if is_staged else jitted)(policy, *arguments)

    return on_any_mesh(call)


@_compiled_when_eager
def _choose(
    policy: Policy, key: Key, state: PolicyState, contexts: Array, available: Array
) -> Decision:
    _check_width(policy, state, contexts)
    contexts = jnp.where(available[:, None], contexts.astype(float), 0)
    return policy.choose(key, state, contexts, available)


@_compiled_when_eager
def _learn(
    policy: Policy, state: PolicyState, contexts: Array, decision: Decision, reward: Array
) -> PolicyState:
    """Where no arm could be chosen, nothing is learned."""
    _check_width(policy, state, contexts)
    learned = policy.learn(state, contexts.astype(float), decision, reward)
    if policy.delegates or jax.tree.map(jnp.shape, learned) != jax.tree.map(jnp.shape, state):
        return learned

    def unless_no_arm(new: Array, old: Array) -> Array:
        if isinstance(decision, Played):
            return jnp.asarray(new)
        return jnp.where(decision.arm < 0, jnp.astype(old, jnp.result_type(new)), new)

    return jax.tree.map(unless_no_arm, learned, state)
