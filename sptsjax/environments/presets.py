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
    """The authors' experiment: block contexts with d = 10, their mu, and Gaussian noise.

    The confounder is 0 in case "i", minus the best mean in case "ii", and log t in case "iii".
    """
    checks.choice("case", case, KIM_PAIK_CASES)
    checks.number("noise_sd", checks.real("noise_sd", noise_sd), 0)
    contexts = Blocks(arms, len(KIM_PAIK_MU))
    return Environment(contexts, KIM_PAIK_MU, KIM_PAIK_CASES[case], GaussianNoise(noise_sd))
