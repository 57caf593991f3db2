"""`audit`: the supplement's results, checked along simulated runs."""

from collections.abc import Sequence
from typing import cast

import jax
from jax.typing import DTypeLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Label
from sptsjax.environments.environment import Environment
from sptsjax.policies.regression import State
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.runtime.progress import progress_bar
from sptsjax.runtime.tasks import precision
from sptsjax.sweeps.grids import as_grid
from sptsjax.sweeps.plan import Policies, SweepPlan, Worlds, make_plan
from sptsjax.theory import bounds, growth, verdicts
from sptsjax.theory.assumptions import judge_noise, judge_rest
from sptsjax.theory.case import Case
from sptsjax.theory.evidence import Subject, gather
from sptsjax.theory.findings import Audit
from sptsjax.theory.statements import Terms

MAX_CONFIGURATIONS = 1000  # each has a figure
MAX_ROUNDS = 10**11


def audit(
    policies: Policies,
    env: Worlds,
    *,
    runs: int | range,
    horizon: int,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    delta: float = bounds.DELTA,
    R: float | None = None,
    shrink: float = 1.0,
    fit_growth: bool = True,
    dims: Sequence[int] | None = None,
    progress: bool | None = None,
) -> Audit:
    """Check the bounds for each semiparametric TS configuration, on the runs that `sweep` plays.

    Args:
        policies: a name for each policy or grid. Other kinds than `SemiparametricTS` are skipped.
        env: a simulated environment, or a grid of them.
        runs: how many, or a range of run numbers.
        horizon: T, the number of rounds.
        seed: as in `sweep`.
        dtype: as in `sweep`.
        delta: the probability with which the bounds may fail.
        R: the noise's sub-Gaussian scale. It is known for the built-in noises.
        shrink: divide every bound by this, to see the audit fail.
        fit_growth: whether to fit regret's growth in T and in d, which takes a sweep for each d.
        dims: the values of d for that fit. The default is half, once and twice the environment's.
        progress: whether to show a bar.

    Example:
        >>> env = sx.Environment(sx.Blocks(2, 2), [0.5, -0.5])
        >>> sx.audit(sx.SemiparametricTS(), env, runs=16, horizon=50, fit_growth=False).passed
        True
    """
    delta, R = checks.real("delta", delta), None if R is None else checks.real("R", R)
    bounds.l(1, d=1, R=R or 0, delta=delta)  # refuses either if it is out of range
    checks.number("shrink", checks.real("shrink", shrink), 0, strict=True)
    if dims is not None:
        dims = [checks.integer("each of dims", d, 1, checks.MAX_DIM) for d in _listed(dims)]
    if not isinstance(first := next(iter(as_grid(env)))[1], Environment):
        raise InputError("the audit needs a simulated environment, where mu is known")
    if first.users is not None or not first.is_linear:
        raise InputError(
            "the theorems are about one user whose mean rewards are b_i.mu; audit an environment "
            "that has a mu, and neither users nor means"
        )
    plan = make_plan(policies, env, runs=runs, horizon=horizon, seed=seed, records=1, dtype=dtype)
    numbers, dtype = plan.schema.runs, str(plan.schema.settings["dtype"])
    labelled, skipped = _select(plan)
    rounds = _rounds(len(labelled), len(numbers), horizon)

    groups: dict[int, list[str]] = {}  # the configurations that share an environment
    for key in dict.fromkeys(key for _, key in labelled):
        groups.setdefault(id(plan.configurations[key].world), []).append(key)
    worlds = {group: plan.configurations[keys[0]].world for group, keys in groups.items()}
    by_dim = {group: growth.resized(world, dims) for group, world in worlds.items() if fit_growth}

    subjects, noises, cases = {}, {}, {}
    with precision(dtype), progress_bar(rounds, progress) as report:
        for group, world in worlds.items():
            scale, noise = judge_noise(world.noise, R)
            for key in groups[group]:
                policy = cast(SemiparametricTS, plan.configurations[key].policy)
                terms = Terms(int(horizon), world.shape[1], scale, policy.v, delta, shrink)
                subjects[key], noises[key] = Subject(policy, world, terms), noise
        for key, evidence in gather(subjects, numbers, seed, dtype, report).items():
            policy, world, terms = subjects[key]
            assumptions = [*judge_rest(policy, world, terms, evidence.extremes), noises[key]]
            judged = verdicts.judge(evidence, assumptions, terms, len(numbers))
            findings = terms, evidence, assumptions, judged
            cases[key] = Case({}, type(policy), len(numbers), *findings, [])

    options = {"runs": runs, "horizon": horizon, "seed": seed, "dtype": dtype, "progress": progress}
    for group, others in by_dim.items():
        players = {key: plan.configurations[key].policy for key in groups[group]}
        terms = cases[groups[group][0]].terms
        for key, fits in growth.measure(players, worlds[group], others, terms, options).items():
            cases[key] = cases[key]._replace(growth=fits)
    found = [cases[key]._replace(labels=labels) for labels, key in labelled]
    return Audit(found, skipped)


def _listed(dims: Sequence[int]) -> list[object]:
    values: list[object] = list(dict.fromkeys(dims)) if hasattr(dims, "__iter__") else [dims]
    if len(values) == 1:
        raise InputError(f"dims must list at least two values of d, or none, not {dims!r}")
    return values


def _select(plan: SweepPlan) -> tuple[list[tuple[dict[str, Label], str]], dict[str, str]]:
    """The labels and key of each configuration to audit, and the type of each other policy."""
    labelled, skipped = [], {}
    for name, (fields, points) in plan.schema.policies.items():
        for key, values in points:
            policy = plan.configurations[key].policy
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
