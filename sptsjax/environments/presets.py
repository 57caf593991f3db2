"""Environments from the literature."""

import itertools
import random
from typing import Any

import numpy as np

from sptsjax.core import checks
from sptsjax.environments.confounders import Constant, Logarithmic, MinusBest
from sptsjax.environments.contexts import Blocks
from sptsjax.environments.environment import Environment
from sptsjax.environments.noise import GaussianNoise
from sptsjax.environments.users import Users

KIM_PAIK_MU = (-0.55, 0.666, -0.09, -0.232, 0.244, 0.55, -0.666, 0.09, 0.232, -0.244)
KIM_PAIK_CASES: dict[str, Any] = {"i": Constant(), "ii": MinusBest(), "iii": Logarithmic()}
CHOI_KIM_CASES = {"nonstationary": MinusBest(1.0), "stationary": MinusBest(0.0)}  # one program
MAX_CHOI_KIM_USERS = 5000  # its graph is a dense matrix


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
        (Blocks(arms=6, dim=10, control=True), Logarithmic(scale=1.0))
    """
    checks.choice("case", case, KIM_PAIK_CASES)
    checks.number("noise_sd", checks.real("noise_sd", noise_sd), 0)
    contexts = Blocks(arms, len(KIM_PAIK_MU))
    return Environment(contexts, KIM_PAIK_MU, KIM_PAIK_CASES[case], GaussianNoise(noise_sd))


def choi_kim(
    case: str = "nonstationary",
    smoothing: float = 5.0,
    users: int = 30,
    edge_probability: float = 0.4,
    seed: int = 1234,
) -> Environment:
    """The environment of Choi, Kim, Paik and Paik's (2023) experiment on SemiGraphTS.

    Each round serves a user at random. There are 10 arms, each uniform in the unit ball of its own
    4 features, and the noise has sd 0.1. Let w_jk be 1 / degree(j) for neighbours j and k in a
    random graph, and Z a standard normal array. User j's mu is row j of

        (I + smoothing (I - w))^-1 Z,    scaled to length 1

    Every run has the same graph and the same mu. The defaults give the authors' own.

    Args:
        case: which confounder. It is -max_i b_i.mu if "nonstationary", and 0 if "stationary".
        smoothing: how alike neighbours are. At 0 users have nothing in common.
        users: how many, at most 5,000.
        edge_probability: the probability that two users are neighbours.
        seed: of the graph and of Z.

    Example:
        >>> env = sx.choi_kim()
        >>> print(env.shape, env.users.count, env.mu[0, :3].round(4))
        (10, 40) 30 [-0.0087 -0.1529 -0.1459]
    """
    checks.choice("case", case, CHOI_KIM_CASES)
    checks.number("smoothing", checks.real("smoothing", smoothing), 0)
    checks.number("edge_probability", checks.real("edge_probability", edge_probability), 0, 1)
    users = checks.integer("users", users, 1, MAX_CHOI_KIM_USERS)
    seed = checks.integer("seed", seed, 0, 2**32 - 1)

    # These generators, in this order, rebuild the authors' instance.
    uniform, graph = random.Random(seed).random, np.zeros((users, users), bool)
    graph[np.triu_indices(users, 1)] = [
        uniform() < edge_probability for _ in itertools.combinations(range(users), 2)
    ]
    graph |= graph.T
    _, Z = np.random.RandomState(seed).standard_normal((2, users, 40))

    laplacian = np.eye(users) - graph / graph.sum(1, keepdims=True).clip(1)
    mu = np.linalg.solve(np.eye(users) + smoothing * laplacian, Z)
    # The last digits vary with the machine, and a store would take that for another mu.
    mu = (mu / np.linalg.norm(mu, axis=1, keepdims=True)).round(9)
    contexts, population = Blocks(10, 40, control=False), Users(users, graph=graph)
    return Environment(contexts, mu, CHOI_KIM_CASES[case], GaussianNoise(0.1), users=population)
