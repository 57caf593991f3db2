"""The name by which a spec asks for each built-in part. Its other keys are the arguments."""

from collections.abc import Callable
from typing import Any

from sptsjax.environments import confounders, contexts, means, mu, noise
from sptsjax.environments.classification import Classification
from sptsjax.environments.environment import Environment
from sptsjax.environments.presets import choi_kim, kim_paik
from sptsjax.policies.action_centered_ts import ActionCenteredTS
from sptsjax.policies.bose import BOSE
from sptsjax.policies.epsilon_greedy import EpsilonGreedy
from sptsjax.policies.hedged_ts import HedgedTS
from sptsjax.policies.linear_ts import LinearTS
from sptsjax.policies.linucb import LinUCB
from sptsjax.policies.semigraph_ts import SemiGraphTS
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.policies.uniform import Uniform

Catalog = dict[str, Callable[..., Any]]

POLICIES: Catalog = {  # those that need no users
    "semiparametric-ts": SemiparametricTS,
    "linear-ts": LinearTS,
    "linucb": LinUCB,
    "action-centered-ts": ActionCenteredTS,
    "bose": BOSE,
    "epsilon-greedy": EpsilonGreedy,
    "uniform": Uniform,
    "hedged-ts": HedgedTS,
}
ALL_POLICIES: Catalog = POLICIES | {"semigraph-ts": SemiGraphTS}

ENVIRONMENTS: Catalog = {
    "kim-paik": kim_paik,
    "choi-kim": choi_kim,
    "classification": Classification,
    "custom": Environment,
}

CONTEXTS: Catalog = {
    "ball": contexts.Ball,
    "sphere": contexts.Sphere,
    "gaussian": contexts.GaussianContexts,
    "simplex": contexts.Simplex,
    "blocks": contexts.Blocks,
    "fixed": contexts.FixedArms,
    "resampled": contexts.Resampled,
}

MU: Catalog = {"sphere": mu.SphereMu, "ball": mu.BallMu, "gaussian": mu.GaussianMu}

CONFOUNDERS: Catalog = {
    "constant": confounders.Constant,
    "logarithmic": confounders.Logarithmic,
    "sinusoidal": confounders.Sinusoidal,
    "random-walk": confounders.RandomWalk,
    "jumps": confounders.Jumps,
    "white-noise": confounders.WhiteNoise,
    "minus-best": confounders.MinusBest,
    "reactive": confounders.Reactive,
}

MEANS: Catalog = {"logistic": means.Logistic, "drifting": means.Drifting}

NOISES: Catalog = {
    "gaussian": noise.GaussianNoise,
    "uniform": noise.UniformNoise,
    "student-t": noise.StudentTNoise,
    "bernoulli": noise.BernoulliRewards,
}
