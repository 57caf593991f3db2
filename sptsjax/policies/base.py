"""What every policy shares: the public, checked `init`, `act` and `update`."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import valid_jaxtype
from jax.typing import ArrayLike

from sptsjax.core import checks, lapack
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.types import PyTree
from sptsjax.policies import regression
from sptsjax.policies.choice import Decision

Result = TypeVar("Result")


class Policy(Component):
    """A bandit policy, written for one run. Subclasses define `choose` and `learn`.

    The default state is the regression (B, y, t), starting from B = ridge I. Override `start`
    and `estimate` to keep another.
    """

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

    def start(self, dim: int) -> Any:
        """The state before the first round."""
        return regression.prior(dim, self.ridge)

    def choose(self, key: Array, state: Any, contexts: Array, available: Array) -> Decision:
        """Pick an arm. Unavailable arms have zero contexts and must get probability zero."""
        raise NotImplementedError(f"{type(self).__name__} must define choose")

    def pick(self, key: Array, state: Any, contexts: Array, available: Array) -> Array:
        """The arm alone. Replay calls this on every event, and `choose` only on a match.

        Override it where an arm can be drawn from pi without computing pi. `choose` with the same
        key must then return an unbiased estimate of pi that is independent of that arm.
        """
        return self.act(key, state, contexts, available).arm

    def learn(self, state: Any, contexts: Array, decision: Decision, reward: Array) -> Any:
        """The state after `reward`."""
        raise NotImplementedError(f"{type(self).__name__} must define learn")

    def estimate(self, state: Any) -> Array | None:
        """mu_hat, or None if there is none. Under a feature map, it has the features' length."""
        return regression.solve(state) if isinstance(state, regression.State) else None

    def init(self, dim: int) -> Any:
        """The state before the first round, for contexts of length `dim`."""
        state = self.start(checks.integer("dim", dim, 1, checks.MAX_DIM))
        for leaf in jax.tree.leaves(state):
            if not valid_jaxtype(leaf):
                name = type(self).__name__
                raise InputError(f"{name}.start must return arrays or a pytree, not {leaf!r}")
        return state

    def act(
        self, key: Array, state: Any, contexts: ArrayLike, available: ArrayLike | None = None
    ) -> Decision:
        """Choose among `contexts` (arms, dim), optionally only where `available` (arms,) holds."""
        rows = _as_rows(contexts)
        mask: Any = np.ones(len(rows), bool) if available is None else _as_array(available)
        if mask.shape != rows.shape[:1] or mask.dtype != bool:
            raise InputError(
                f"available must be {len(rows)} booleans, one for each arm, "
                f"not {mask.dtype} of shape {mask.shape}"
            )
        if not checks.is_traced(mask):
            if not np.asarray(mask).any():
                raise InputError("available must allow at least one arm")
            if not checks.is_traced(rows):
                checks.finite("contexts", np.asarray(rows)[np.asarray(mask)])
        return _choose(self, key, state, rows, mask)

    def update(self, state: Any, contexts: ArrayLike, decision: Decision, reward: ArrayLike) -> Any:
        """The state after playing `decision` on `contexts` and receiving `reward`."""
        rows = _as_rows(contexts)
        if np.shape(decision.probs) != rows.shape[:1]:
            raise InputError(
                f"contexts has {len(rows)} arms, but decision.probs has shape "
                f"{np.shape(decision.probs)}; pass the contexts that act was given"
            )
        if not checks.is_traced(decision.arm):
            arm = checks.integer("decision.arm", int(decision.arm), 0, len(rows) - 1)
            if not checks.is_traced(rows):
                checks.finite("contexts", np.asarray(rows)[arm])
        return _learn(self, state, rows, decision, checks.real("reward", reward))


def check_policy_type(policy: Any) -> None:
    if not isinstance(policy, Policy):
        raise InputError(f"policy must be an instance of sptsjax.Policy, not {policy!r}")


def _depth_of(method: str, cls: type) -> int:
    """How far up the order of bases this method is defined."""
    return next(depth for depth, base in enumerate(cls.__mro__) if method in vars(base))


def _as_array(value: Any) -> Any:
    return value if isinstance(value, jax.Array) else np.asarray(value)


def _as_rows(contexts: ArrayLike) -> Any:
    rows = _as_array(contexts)
    if rows.ndim != 2 or 0 in rows.shape:
        raise InputError(f"contexts must have shape (arms, dim), not {rows.shape}")
    return rows


def _check_width(policy: Policy, state: Any, contexts: Array) -> None:
    """The state must be one that `init` makes for contexts of this length."""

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
    jitted = jax.jit(inline)

    def call(policy: Policy, *arguments: PyTree) -> Result:
        # Tracers alone may come of an eager `vmap`. Only a program being built traces constants.
        has_tracers = any(map(checks.is_traced, jax.tree.leaves(arguments)))
        is_staged = has_tracers and checks.is_traced(jnp.add(0, 0))
        return (inline if is_staged else jitted)(policy, *arguments)

    return call


@_compiled_when_eager
def _choose(policy: Policy, key: Array, state: Any, contexts: Array, available: Array) -> Decision:
    _check_width(policy, state, contexts)
    contexts = jnp.where(available[:, None], contexts.astype(float), 0)
    return policy.choose(key, state, contexts, available)


@_compiled_when_eager
def _learn(policy: Policy, state: Any, contexts: Array, decision: Decision, reward: Array) -> Any:
    """Where no arm could be chosen, nothing is learned."""
    _check_width(policy, state, contexts)
    learned = policy.learn(state, contexts.astype(float), decision, reward)
    if jax.tree.map(jnp.shape, learned) != jax.tree.map(jnp.shape, state):
        return learned

    def unless_no_arm(new: Array, old: Array) -> Array:
        return jnp.where(decision.arm < 0, jnp.astype(old, jnp.result_type(new)), new)

    return jax.tree.map(unless_no_arm, learned, state)
