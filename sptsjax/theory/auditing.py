"""`audit`: the supplement's results, checked along simulated runs."""

from collections.abc import Sequence
from typing import Any

import jax

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.environments.environment import Environment
from sptsjax.policies.regression import State
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.runtime.progress import progress_bar
from sptsjax.runtime.tasks import precision
from sptsjax.sweeps.grids import as_grid
from sptsjax.sweeps.plan import SweepPlan, make_plan
from sptsjax.theory import bounds, growth, verdicts
from sptsjax.theory import evidence as scanning
from sptsjax.theory.assumptions import judge_noise, judge_rest
from sptsjax.theory.case import Case
from sptsjax.theory.findings import Audit
from sptsjax.theory.statements import Terms

MAX_CONFIGURATIONS = 1000  # each has a figure
MAX_ROUNDS = 10**11


def audit(
    policies: Any,
    env: Any,
    *,
    runs: int | range,
    horizon: int,
    seed: int = 0,
    dtype: Any = None,
    delta: float = bounds.DELTA,
    R: float | None = None,
    shrink: float = 1.0,
    fit_growth: bool = True,
    dims: Sequence[int] | None = None,
    progress: bool | None = None,
) -> Audit:
    """Check the bounds for each semiparametric TS configuration, on the runs that `sweep` plays.

    delta:      the probability with which the bounds may fail
    R:          the noise's sub-Gaussian scale; known for the built-in noises
    shrink:     divide every bound by this, to see the audit fail
    fit_growth: whether to fit regret's growth in T and in d, which takes a sweep for each d
    dims:       the values of d for that fit; by default half, once and twice the environment's

    The other arguments are those of `sweep`.
    """
    delta, R = checks.real("delta", delta), None if R is None else checks.real("R", R)
    bounds.l(1, d=1, R=R or 0, delta=delta)  # refuses either if it is out of range
    checks.number("shrink", checks.real("shrink", shrink), 0, strict=True)
    if dims is not None:
        dims = [checks.integer("each of dims", d, 1, checks.MAX_DIM) for d in _listed(dims)]
    if not isinstance(next(iter(as_grid(env)))[1], Environment):
        raise InputError("the audit needs a simulated environment, where mu is known")
    study = make_plan(policies, env, runs=runs, horizon=horizon, seed=seed, records=1, dtype=dtype)
    schema, count = study.schema, len(study.schema.runs)
    labelled, skipped = _select(study)
    rounds = _rounds(len(labelled), count, horizon)

    groups: dict[int, list[str]] = {}  # the configurations that share an environment
    for key in dict.fromkeys(key for _, key in labelled):
        groups.setdefault(id(study.components[key][1]), []).append(key)
    worlds = {group: study.components[keys[0]][1] for group, keys in groups.items()}
    by_dim = {group: growth.resized(world, dims) for group, world in worlds.items() if fit_growth}

    cases: dict[str, Case] = {}
    with precision(schema.settings["dtype"]), progress_bar(rounds, progress) as advance:
        for group, keys in groups.items():
            world = worlds[group]
            scale, noise = judge_noise(world.noise, R)
            for key in keys:
                policy = study.components[key][0]
                terms = Terms(int(horizon), world.shape[1], scale, policy.v, delta, shrink)
                evidence = scanning.scan(policy, world, terms, schema.runs, seed, advance)
                assumptions = [*judge_rest(policy, world, terms, evidence.extremes), noise]
                judged = verdicts.judge(evidence, assumptions, terms, count)
                cases[key] = Case({}, type(policy), count, terms, evidence, assumptions, judged, [])

    options = {"runs": runs, "horizon": horizon, "seed": seed, "dtype": dtype, "progress": progress}
    for group, others in by_dim.items():
        players = {key: study.components[key][0] for key in groups[group]}
        terms = cases[groups[group][0]].terms
        for key, fits in growth.measure(players, worlds[group], others, terms, options).items():
            cases[key] = cases[key]._replace(growth=fits)
    found = [cases[key]._replace(labels=labels) for labels, key in labelled]
    return Audit(found, skipped)


def _listed(dims: Any) -> list[Any]:
    values = list(dict.fromkeys(dims)) if hasattr(dims, "__iter__") else [dims]
    if len(values) == 1:
        raise InputError(f"dims must list at least two values of d, or none, not {dims!r}")
    return values


def _select(study: SweepPlan) -> tuple[list[tuple[dict[str, Any], str]], dict[str, str]]:
    """The labels and key of each configuration to audit, and the type of each other policy."""
    labelled, skipped = [], {}
    for name, (fields, points) in study.schema.policies.items():
        for key, values in points:
            policy, _ = study.components[key]
            if isinstance(policy, SemiparametricTS) and _keeps_regression(policy):
                labelled.append(({"policy": name} | dict(zip(fields, values)), key))
            else:
                skipped[name] = type(policy).__name__
    if not labelled:
        listed = ", ".join(f"{name!r} is {kind}" for name, kind in skipped.items())
        raise InputError(
            f"the theorems are about semiparametric TS alone, and {listed}; "
            'add a policy of type "semiparametric-ts"'
        )
    return labelled, skipped


def _keeps_regression(policy: SemiparametricTS) -> bool:
    """A subclass may have dropped B or mu_hat, of which every statement speaks."""
    state = jax.eval_shape(lambda: policy.init(1))
    return isinstance(state, State) and jax.eval_shape(policy.estimate, state) is not None


def _rounds(configurations: int, runs: int, horizon: int) -> int:
    rounds = configurations * runs * int(horizon)
    if configurations > MAX_CONFIGURATIONS or rounds > MAX_ROUNDS:
        raise InputError(
            f"the audit has {configurations:,} configurations and {rounds:.1e} rounds, and the "
            f"limits are {MAX_CONFIGURATIONS:,} and {MAX_ROUNDS:.0e}; use fewer values or runs, "
            "or a shorter horizon"
        )
    return rounds
