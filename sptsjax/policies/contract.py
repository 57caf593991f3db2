"""What must hold of a policy's decisions and state, checked while a round is traced."""

import chex
import jax
from jax import Array

from sptsjax.core.errors import InputError
from sptsjax.core.trees import types_of
from sptsjax.core.types import PolicyState
from sptsjax.policies.base import Policy
from sptsjax.policies.choice import Decision


def check_decision(policy: Policy, decision: Decision, arms: int) -> None:
    fault = f"{type(policy).__name__} must choose a sptsjax.Decision(arm, probs)"
    if not isinstance(decision, Decision):
        raise InputError(fault)
    fault += ", with one arm and a probability for each."
    chex.assert_shape(
        list(decision), [(), (arms,)], custom_message=fault, exception_type=InputError
    )


def check_state_is_kept(policy: Policy, state: PolicyState, learned: PolicyState) -> None:
    dtypes = (jax.typeof(leaf).dtype for leaf in jax.tree.leaves(state))
    if any(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) for dtype in dtypes):
        raise InputError("a policy's state cannot hold a typed key; keep jax.random.key_data(key)")
    if (before := types_of(state)) != (after := types_of(learned)):
        raise InputError(
            f"{type(policy).__name__}'s state must keep its shapes and dtypes, but it starts as "
            f"{before} and becomes {after}; start it with arrays such as jnp.zeros(())"
        )


def checked_update(
    policy: Policy, state: PolicyState, contexts: Array, decision: Decision, reward: Array
) -> PolicyState:
    learned = policy.update(state, contexts, decision, reward)
    check_state_is_kept(policy, state, learned)
    return learned
