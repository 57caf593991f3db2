"""Whether a policy and an environment are what the proofs assume."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sptsjax.core.types import Key
from sptsjax.environments import noise as noises
from sptsjax.environments.environment import Environment
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.theory import bounds
from sptsjax.theory.evidence import Extremes
from sptsjax.theory.statements import Terms

ROUNDING = 1e-5  # a float32 point on the unit sphere can be this far outside it
NOISE_DRAWS = 100_000

Noise = Callable[[Key, jax.Array], jax.Array]


class Assumption(NamedTuple):
    assumption: str
    requires: str
    found: str
    holds: str  # "yes", "no" or "unknown"


def judge_noise(noise: Noise, R: float | None) -> tuple[float, Assumption]:
    """The R to use, which is the user's if given, and whether the noise is R-sub-Gaussian."""
    if (least := _least_R(noise)) is not None:
        R = least if R is None else R
        found, holds = f"least R is {least:.4g}", _yes(least * (1 - ROUNDING) <= R)
    else:
        spread = _standard_deviation(noise)  # no R can be below this
        found = f"sd {spread:.3g}; "
        if type(noise) is noises.StudentTNoise:
            found, holds = found + "Student's t is not sub-Gaussian", "no"
        elif R is None:
            found, holds = found + "give R to vouch for its tails", "unknown"
        else:
            found, holds = found + "its tails are taken on trust", _yes(0.98 * spread <= R)
        R = spread if R is None else R
    return R, Assumption("noise", f"sub-Gaussian, R = {R:.4g}", found, holds)


def judge_rest(
    policy: SemiparametricTS, env: Environment, terms: Terms, met: Extremes
) -> list[Assumption]:
    """Sizes are judged by the largest value met in any round of any run."""
    sizes = [
        ("contexts", "|b_i|", met.context),
        ("centred contexts", "|b_i - b_bar|", met.centred),
        ("mu", "|mu|", met.mu),
        ("confounder", "|nu|", met.nu),
    ]
    least_v = bounds.theory_v(terms.T, d=terms.d, R=terms.R, delta=terms.delta)
    arms, _ = env.shape
    pi = f"{arms} arms" + (f", estimated from {policy.draws} draws" if arms > 2 else "")
    return [
        *(
            Assumption(name, f"{size} <= 1", f"up to {most:.5g}", _yes(most <= 1 + ROUNDING))
            for name, size, most in sizes
        ),
        Assumption("ridge", "1", f"{policy.ridge:g}", _yes(policy.ridge == 1)),
        Assumption("baseline", "none", policy.baseline, _yes(policy.baseline == "none")),
        Assumption("v", f"at least {least_v:.6g}", f"{policy.v:g}", _yes(policy.v >= least_v)),
        Assumption("exact pi", "2 arms", pi, _yes(arms <= 2)),
    ]


def _least_R(noise: Noise) -> float | None:
    # A subclass may draw anything, so only the types themselves are known.
    if type(noise) is noises.GaussianNoise:
        return noise.sd
    if type(noise) is noises.UniformNoise:
        return noise.half_width / 3**0.5  # sinh(x) / x <= exp(x^2 / 6)
    if type(noise) is noises.BernoulliRewards:
        return 0.5  # Hoeffding's lemma
    return None


def _standard_deviation(noise: Noise) -> float:
    mean = jnp.asarray(0.5)  # a valid mean for a click too
    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), NOISE_DRAWS)
    rewards = jax.jit(jax.vmap(lambda key: noise(key, mean)))(keys)
    return float(jnp.nan_to_num(jnp.std(rewards), nan=0.0, posinf=0.0))


def _yes(holds: bool | np.bool_) -> str:
    return "yes" if holds else "no"
