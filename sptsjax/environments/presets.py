"""Environments from the literature."""

from typing import Any

from sptsjax.core import checks
from sptsjax.environments.confounders import Constant, Logarithmic, MinusBest
from sptsjax.environments.contexts import Blocks
from sptsjax.environments.environment import Environment
from sptsjax.environments.noise import GaussianNoise

KIM_PAIK_MU = (-0.55, 0.666, -0.09, -0.232, 0.244, 0.55, -0.666, 0.09, 0.232, -0.244)
KIM_PAIK_CASES: dict[str, Any] = {"i": Constant(), "ii": MinusBest(), "iii": Logarithmic()}


def kim_paik(arms: int = 2, case: str = "ii", noise_sd: float = 0.1) -> Environment:
    """The environment of Kim and Paik's (2019) experiment.

    It has `Blocks` contexts of length 10, Gaussian noise, and

        mu = (-0.55, 0.666, -0.09, -0.232, 0.244, 0.55, -0.666, 0.09, 0.232, -0.244)

    Args:
        arms: 2, 3, 6 or 11. The authors use 2 and 6.
        case: which confounder. It is 0 in case "i", -max_i b_i.mu in case "ii", and log t in
            case "iii".
        noise_sd: the standard deviation of the noise.

    Example:
        >>> env = sx.kim_paik(arms=6, case="iii")
        >>> env.contexts, env.confounder
        (Blocks(arms=6, dim=10), Logarithmic(scale=1.0))
    """
    checks.choice("case", case, KIM_PAIK_CASES)
    checks.number("noise_sd", checks.real("noise_sd", noise_sd), 0)
    contexts = Blocks(arms, len(KIM_PAIK_MU))
    return Environment(contexts, KIM_PAIK_MU, KIM_PAIK_CASES[case], GaussianNoise(noise_sd))
