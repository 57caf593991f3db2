"""Confounders: nu(t), the part of the reward that is the same for every arm."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.types import Key, PyTree


class Situation(NamedTuple):
    """All that a confounder may know. This round's choice is not part of it.

    A confounder is any JAX function `(key, situation)` that returns one number, nu. To keep a
    state of its own, make it a `Component` with a method `start()` that gives its first memory, and
    return the pair (nu, next memory).

    With users, the past is that of the round's user: "the previous round" is their previous
    decision, and each has a memory. So `Reactive` is each user's own fatigue.

    Attributes:
        t: () of int32, the round, counted from 1.
        contexts: (arms, dim), this round's contexts.
        means: (arms,), b_i.mu for each arm, and -inf for one that is not available.
        last_nu: (), the confounder in the previous round. It is 0 in the first round.
        last_arm: (), the arm played in the previous round. It is 0 in the first round.
        last_reward: (), the reward of the previous round. It is 0 in the first round.
        user: () of int32, whom this round serves.
        memory: what the confounder returned beside nu in the previous round.

    Example:
        >>> def momentum(key, situation):
        ...     return 0.5 * situation.last_reward
        >>> env = sx.kim_paik().replace(confounder=momentum)
        >>> now = sx.Situation(np.int32(2), np.eye(2), np.zeros(2), 0.0, 1, last_reward=3.0)
        >>> env.confounder(jax.random.key(0), now)
        1.5
    """

    t: Array
    contexts: Array
    means: Array
    last_nu: Array
    last_arm: Array
    last_reward: Array
    user: Array | int = 0
    memory: PyTree = ()


class Constant(Component):
    """A confounder that never changes. At its default there is no confounding at all.

        nu(t) = level

    Args:
        level: what is added to every reward.

    Example:
        >>> now = sx.Situation(np.int32(1), np.eye(2), np.zeros(2), 0.0, 0, 0.0)
        >>> float(sx.Constant(0.5)(jax.random.key(0), now))
        0.5
    """

    level: float = 0.0

    def __call__(self, key: Key, situation: Situation) -> Array:
        return jnp.asarray(self.level)


class Logarithmic(Component):
    """A confounder that grows without limit, ever more slowly. It is case "iii" of `kim_paik`.

        nu(t) = scale log t

    Args:
        scale: the factor on the natural logarithm of the round, which is counted from 1.

    Example:
        >>> now = sx.Situation(np.int32(100), np.eye(2), np.zeros(2), 0.0, 0, 0.0)  # round 100
        >>> print(f"{sx.Logarithmic()(jax.random.key(0), now):.3f}")
        4.605
    """

    scale: float = 1.0

    def __call__(self, key: Key, situation: Situation) -> Array:
        return self.scale * jnp.log(situation.t.astype(float))


class MinusBest(Component):
    """A confounder that works against the best arm. It is case "ii" of `kim_paik`.

        nu(t) = -scale max_i b_i.mu

    The maximum is over the available arms. Because nu depends on this round's contexts, it biases
    a policy that ignores it.

    Args:
        scale: how much of the best mean is taken away. At 1, the best arm's mean reward is zero.

    Example:
        >>> means = np.array([0.25, 0.75])
        >>> now = sx.Situation(np.int32(1), np.eye(2), means, 0.0, 0, 0.0)
        >>> float(sx.MinusBest()(jax.random.key(0), now))
        -0.75
    """

    scale: float = 1.0

    def __call__(self, key: Key, situation: Situation) -> Array:
        return -self.scale * situation.means.max()


class Sinusoidal(Component):
    """A confounder that rises and falls in a cycle, as with the time of day.

        nu(t) = amplitude sin(2 pi t / period)

    Args:
        amplitude: the height of a peak.
        period: the length of a cycle, in rounds. It must be above 0.

    Example:
        >>> now = sx.Situation(np.int32(25), np.eye(2), np.zeros(2), 0.0, 0, 0.0)  # round 25
        >>> print(f"{sx.Sinusoidal(amplitude=3, period=100)(jax.random.key(0), now):.3f}")
        3.000
    """

    amplitude: float = 1.0
    period: float = 1000.0

    def validate(self) -> None:
        checks.number("period", self.period, 0, strict=True)

    def __call__(self, key: Key, situation: Situation) -> Array:
        # float32 holds neither a large t nor a large angle, so whole periods go first.
        early = situation.t % 4096
        late = situation.t - early
        rounds = jnp.fmod(late.astype(float), self.period) + early
        return self.amplitude * jnp.sin(rounds * (2 * jnp.pi / self.period))


class RandomWalk(Component):
    """A confounder that wanders, by one random step in each round.

        nu(t) = nu(t - 1) + N(0, sd^2),    nu(0) = 0

    Args:
        sd: the standard deviation of one step.

    Example:
        >>> now = sx.Situation(np.int32(9), np.eye(2), np.zeros(2), 5.0, 0, 0.0)  # nu was 5
        >>> keys = jax.random.split(jax.random.key(0), 4000)
        >>> nu = np.asarray(jax.vmap(lambda key: sx.RandomWalk(sd=0.1)(key, now))(keys))
        >>> print(f"{nu.mean():.1f} {nu.std():.1f}")
        5.0 0.1
    """

    sd: float = 0.1

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Key, situation: Situation) -> Array:
        return situation.last_nu + self.sd * jax.random.normal(key, dtype=jnp.float32)


class Jumps(Component):
    """A confounder that starts at 0, holds its level, and now and then jumps to a new one.

        nu(t) = a draw from N(0, sd^2) with probability rate, and otherwise nu(t - 1)

    Args:
        rate: the probability of a jump in each round, from 0 to 1.
        sd: the standard deviation of a new level.

    Example:
        >>> now = sx.Situation(np.int32(9), np.eye(2), np.zeros(2), 5.0, 0, 0.0)  # nu was 5
        >>> keys = jax.random.split(jax.random.key(0), 4000)
        >>> nu = np.asarray(jax.vmap(lambda key: sx.Jumps(rate=0.1)(key, now))(keys))
        >>> print(f"{np.mean(nu == 5):.1f}")  # how often it holds its level
        0.9
    """

    rate: float = 0.005
    sd: float = 2.0

    def validate(self) -> None:
        checks.number("rate", self.rate, 0, 1)
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Key, situation: Situation) -> Array:
        when_key, level_key = jax.random.split(key)
        jumps = jax.random.uniform(when_key, dtype=jnp.float32) < self.rate
        level = self.sd * jax.random.normal(level_key, dtype=jnp.float32)
        return jnp.where(jumps, level, situation.last_nu)


class WhiteNoise(Component):
    """A confounder that nothing can predict, because it is drawn afresh in each round.

        nu(t) = N(0, sd^2)

    Args:
        sd: its standard deviation.

    Example:
        >>> now = sx.Situation(np.int32(1), np.eye(2), np.zeros(2), 0.0, 0, 0.0)
        >>> keys = jax.random.split(jax.random.key(0), 4000)
        >>> nu = np.asarray(jax.vmap(lambda key: sx.WhiteNoise(sd=0.5)(key, now))(keys))
        >>> print(f"{nu.std():.1f}")
        0.5
    """

    sd: float = 1.0

    def validate(self) -> None:
        checks.number("sd", self.sd, 0)

    def __call__(self, key: Key, situation: Situation) -> Array:
        return self.sd * jax.random.normal(key, dtype=jnp.float32)


class Reactive(Component):
    """A confounder that reacts to the policy, as a user tires of being sent messages.

    Arm 0 is "do nothing". After a round in which any other arm was played, nu moves towards
    -scale. After a round of arm 0, it recovers towards 0.

        nu(t) = nu(t - 1) + rate (target - nu(t - 1)),    nu(1) = 0

    Args:
        scale: how far the rewards fall if arm 0 is never played.
        rate: the share of the way to the target that nu moves in a round, from 0 to 1.

    Example:
        >>> now = sx.Situation(np.int32(2), np.eye(2), np.zeros(2), 0.0, last_arm=1, last_reward=0)
        >>> float(sx.Reactive(scale=2, rate=0.25)(jax.random.key(0), now))
        -0.5
    """

    scale: float = 2.0
    rate: float = 0.1

    def validate(self) -> None:
        checks.number("rate", self.rate, 0, 1)

    def __call__(self, key: Key, situation: Situation) -> Array:
        target = jnp.where(situation.last_arm > 0, -self.scale, 0)
        return situation.last_nu + self.rate * (target - situation.last_nu)
