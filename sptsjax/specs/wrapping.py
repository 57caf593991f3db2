"""The keys of any policy's table that wrap it: how users are pooled, and when it learns."""

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.policies.base import Policy
from sptsjax.policies.batched import Batched
from sptsjax.policies.per_user import PerUser
from sptsjax.policies.pooled import Pooled

WRAPPING = "pooling", "update_every", "delay"
POOLINGS = {"shared": None, "per-user": PerUser, "partial": Pooled}


def wrapped(
    policy: Policy, pooling: str | None = None, update_every: int = 1, delay: int = 0
) -> Policy:
    """Batches go outside, so their rounds are the whole trial's."""
    if pooling is not None:
        checks.choice("pooling", pooling, POOLINGS)
        if getattr(policy, "needs_users", False):
            raise InputError(f"{type(policy).__name__} pools users by itself; remove pooling")
        if pool := POOLINGS[pooling]:
            policy = pool(policy)
    every, delay = (
        checks.integer("update_every", update_every, 1),
        checks.integer("delay", delay, 0),
    )
    return Batched(policy, every, delay) if every > 1 or delay else policy
