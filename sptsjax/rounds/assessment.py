"""What a record says of a policy's state: the error of its estimate, and whether it is sound."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core import meshes
from sptsjax.environments.environment import Environment
from sptsjax.policies.base import Policy
from sptsjax.rounds.play import Run, RunConstants, note_failure

MOST_ASSESSED = 10  # users, so that a record costs no more when there are thousands


@jax.default_matmul_precision("highest")
def assess(
    policy: Policy, env: Environment, constants: RunConstants, run: Run, t: Array
) -> tuple[Array, Array]:
    """|mu_hat - mu|, or NaN if either is lacking; and `failed_at`, allowing for a spoilt state."""

    def assess_user(user: Array) -> tuple[Array, Array]:
        served, unknown = policy.for_user(user), jnp.full((), jnp.nan)
        mu_hat = served.estimate(run.state)
        if mu_hat is None or jnp.shape(mu_hat) != env.shape[1:]:  # as under a feature map
            state = served.state_of(run.state)
            nans = sum((jnp.isnan(leaf).sum() for leaf in jax.tree.leaves(state)), jnp.int32(0))
            return unknown, nans == 0
        if not env.is_linear or (mu := constants.mu_of(user)) is None:
            return unknown, jnp.isfinite(mu_hat).all()
        error = jnp.sqrt(((mu_hat - mu) ** 2).sum())
        return error, jnp.isfinite(error)

    if env.users is None:
        error, sound = assess_user(jnp.zeros((), jnp.int32))
    else:
        count = min(env.users.count, MOST_ASSESSED)
        spaced = (np.arange(1, 2 * count, 2) * env.users.count // (2 * count)).astype(np.int32)

        def add(sums: tuple[Array, Array], user: Array) -> tuple[tuple[Array, Array], None]:
            error, sound = assess_user(user)
            return (sums[0] + error / count, sums[1] & sound), None

        (error, sound), _ = meshes.scan(add, (jnp.zeros(()), jnp.bool(True)), jnp.asarray(spaced))
    return error, note_failure(run.failed_at, sound, t)
