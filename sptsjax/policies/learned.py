"""The learned baseline: an online forecast of nu + b_bar.mu, trained by an optax optimiser.

The target is z = r - (b_a - b_bar).mu_hat. With m = (b_bar - o).mu_hat, which is known before
the draw,

    c = F(z) + w3 (m - F(m)),    F = slow + w1 (fast - medium) + w2 (medium - slow)

where fast, medium and slow are running means over past rounds. w1 and w2 trade smoothing against
following a trend, and w3 learns how much of m the confounder cancels. The origin o is the slow
running mean of b_bar. Without it, each change of mu_hat would move m by the features' offset.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import PyTree
from sptsjax.policies.baselines import Baseline, Outcome

Optimizer = str | Callable[..., Any]  # a name in optax, or rate -> optax.GradientTransformation

# In round t a running mean moves at the rate max(k / (t - 1 + k), floor).
EAGERNESS = (4.0, 3.0, 1.0)  # k
FLOORS = (0.6, 0.15, 0.02)
FIRST_WEIGHTS = (0.0, 1.5, 1.0)
WARM_UP = 12  # rounds
SETTLING = 50  # rounds after which the optimiser's steps begin to shrink, as 1 / sqrt(t)


class Memory(NamedTuple):
    origin: Array  # (dim,)
    last: Array  # (2,): z and m in the latest round
    means: Array  # (3, 2): the running means less `last`, so that an offset costs no digits
    power: Array  # the slow running mean of the forecast's squared error
    weights: Array  # (3,)
    optimizer: PyTree  # its state


class LearnedBaseline(Baseline):
    def __init__(self, optimizer: Optimizer, rate: float | Array) -> None:
        import optax  # slow to import, and nothing else needs it

        make = getattr(optax, optimizer) if isinstance(optimizer, str) else optimizer
        self.optimizer = optax.with_extra_args_support(make(rate))

    def start(self, dim: int) -> Memory:
        zeros, weights = jnp.zeros((3, 2)), jnp.array(FIRST_WEIGHTS, float)
        optimizer = self.optimizer.init(weights)
        return Memory(jnp.zeros(dim), zeros[0], zeros, jnp.zeros(()), weights, optimizer)

    def trust(self, t: Array) -> Array:
        # No forecast can know the rewards' offset in round 1, and the next few are poor.
        return jnp.minimum((t - 1).astype(float) * (1 / WARM_UP), 1)

    def predict(self, memory: Memory, expected: Array) -> Array:
        (fast, medium, slow), (w1, w2, w3) = memory.means, memory.weights
        z, m = slow + w1 * (fast - medium) + w2 * (medium - slow)
        return memory.last[0] + (z + w3 * (expected - memory.last[1] - m))

    def step(self, memory: Memory, outcome: Outcome) -> tuple[Array, Memory]:
        past = (outcome.t - 1).astype(float)
        kept = jnp.minimum(past / (past + jnp.array(EAGERNESS)), 1 - jnp.array(FLOORS))
        target = outcome.reward - outcome.centred @ outcome.mu_hat
        displacement = (outcome.context - memory.origin) - outcome.centred  # b_bar - o
        expected = displacement @ outcome.mu_hat

        def squared_error(weights: Array) -> Array:
            forecast = self.predict(memory._replace(weights=weights), expected)
            return jnp.where(past > 0, target - forecast, 0) ** 2

        # A loss in units of its own running mean lets one rate serve rewards of any scale.
        power = kept[-1] * memory.power + (1 - kept[-1]) * squared_error(memory.weights)
        unit = 0.5 / (power + jnp.finfo(power.dtype).tiny)

        def loss(weights: Array) -> Array:
            return unit * squared_error(weights)

        value, grad = jax.value_and_grad(loss)(memory.weights)
        step, optimizer = self.optimizer.update(
            grad, memory.optimizer, memory.weights, value=value, grad=grad, value_fn=loss
        )
        weights = memory.weights + step * lax.rsqrt(1 + past * (1 / SETTLING))
        last = jnp.stack([target, expected])
        means = kept[:, None] * (memory.means - (last - memory.last))
        origin = memory.origin + (1 - kept[-1]) * displacement
        learned = Memory(origin, last, means, power, weights, optimizer)
        return self.predict(memory, expected), learned


def check_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, str) and not callable(optimizer):
        raise InputError(
            'optimizer must be a name such as "adam", or a function from the learning rate to an '
            f"optax optimiser, such as optax.adam (not called), not {type(optimizer).__name__}"
        )
    if optimizer != "adam":
        _try_one_round(optimizer)


@functools.lru_cache
def _try_one_round(optimizer: Optimizer) -> None:
    import optax

    if isinstance(optimizer, str) and not hasattr(optax, optimizer):
        raise InputError(
            f"optimizer must name an optimiser of optax, not {optimizer!r}"
            f"{checks.hint(optimizer, dir(optax))}"
        )

    def one_round(x: Array) -> tuple[Array, Memory]:
        baseline = LearnedBaseline(optimizer, x)
        return baseline.step(baseline.start(1), Outcome(jnp.int32(1), x[None], x[None], x, x[None]))

    try:
        jax.eval_shape(one_round, 0.1)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"optimizer {optimizer!r} must turn a learning rate, which may be traced, into an "
            f"optax optimiser, but trying it gave: {str(error).splitlines()[0]}"
        ) from error
