"""`sptsjax sweep SPEC.toml --out DIR`."""

import argparse
import contextlib
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from sptsjax.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from sptsjax.core.types import Json
    from sptsjax.specs import Spec
    from sptsjax.sweeps.results import Results

RANKINGS = ("ranking.csv", "ranking.tex")
LONGEST_TABLE = 24  # rows; a longer summary shows only the best of each policy

# The results, and a sentence on the failed runs if they fail the command.
Outcome = tuple["Results", str | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("spec", type=Path, metavar="SPEC.toml", help="the sweep to run")
    add("--out", type=Path, metavar="DIR", help="the folder for the store and summary.csv")
    add("--dry-run", action="store_true", help="print the rounds, memory and disk; write nothing")
    add(
        "--export",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also write every recorded value to a .csv, .parquet or .nc file; may be repeated",
    )
    add = parser.add_argument_group("several hosts").add_argument
    add(
        "--distributed",
        action="store_true",
        help="share the sweep among the processes that srun or mpirun started",
    )
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--processes", type=int, metavar="N", help="without a launcher: how many there are")
    add("--process", type=int, metavar="I", help="without a launcher: which this is, from 0")


def run(arguments: argparse.Namespace) -> int:
    place = arguments.coordinator, arguments.processes, arguments.process
    if place != (None, None, None) and not arguments.distributed:
        raise InputError("--coordinator, --processes and --process need --distributed")

    from sptsjax.commands.failures import exit_status
    from sptsjax.runtime import hosts
    from sptsjax.specs import read_spec
    from sptsjax.specs.imports import blaming_users_code
    from sptsjax.store.export import check_target

    # Hosts join before a user's module can start JAX, and before any check that one alone may fail.
    joins = arguments.distributed and not arguments.dry_run
    together = hosts.joined(*place) if joins else contextlib.nullcontext(0)
    with together as process, blaming_users_code():
        if arguments.out is None and not arguments.dry_run:
            raise InputError("name a folder for the results with --out DIR, or add --dry-run")
        for path in arguments.export:
            check_target(path)
        spec = read_spec(arguments.spec)
        _refuse_overwriting(spec, arguments.out, arguments.export)
        _refuse_if_too_large(spec)
        if arguments.dry_run:
            _estimate(spec, arguments.out)
            return 0
        compute = _sweep if spec.tuning is None else _tune
        results, failure = compute(spec, arguments.out, arguments.distributed, process == 0)
        for path in arguments.export if process == 0 else ():
            results.export(path)
            print(f"Wrote {path}")
    return exit_status(failure)


def _refuse_overwriting(spec: "Spec", folder: Path | None, exports: list[Path]) -> None:
    from sptsjax.core.files import refuse_overwriting

    tables = [] if folder is None else [folder / name for name in ("summary.csv", *RANKINGS)]
    for path in tables + exports:
        refuse_overwriting(path, spec.inputs, "a file that the spec reads")
    for path in exports:
        refuse_overwriting(path, tables, "a table that this command keeps in --out")


def _tuning_runs(spec: "Spec") -> int:
    if spec.tuning is None:
        return 0
    from sptsjax.tuning.search import default_tuning_runs

    return spec.tuning.get("tuning_runs", default_tuning_runs(spec.options["runs"]))


def _refuse_if_too_large(spec: "Spec") -> None:
    from sptsjax.sweeps.resources import check_before_building

    runs, horizon, records = (spec.options[key] for key in ("runs", "horizon", "records"))
    check_before_building(spec.configurations(), runs, horizon, records)


def _estimate(spec: "Spec", folder: Path | None) -> None:
    from sptsjax.store.folder import Store
    from sptsjax.sweeps import resources
    from sptsjax.sweeps.grids import as_grid
    from sptsjax.sweeps.identity import identified, remaker
    from sptsjax.sweeps.plan import make_plan

    runs, searched = spec.options["runs"], _tuning_runs(spec)
    plan = make_plan(spec.policies, spec.env, **spec.options | {"runs": searched + runs})
    needed, bound = plan.needs(), ""
    if spec.tuning is not None:  # the grid gets the tuning runs, and only the choices the others
        search = plan
        if "tune_on" in spec.tuning:
            options: Json = spec.options | {"runs": searched}
            search = make_plan(spec.policies, spec.tuning["tune_on"], **options)
        tuned = needed.configurations * searched
        fresh = len(as_grid(spec.env)) * len(spec.policies) * runs
        rounds = tuned * search.schema.stops[-1] + fresh * plan.schema.stops[-1]
        disk = (tuned + fresh) * max(map(plan.schema.bytes_per_run, plan.schema.policies))
        needed, bound = needed._replace(rounds=rounds, disk=disk), "at most "
    print(f"configurations  {needed.configurations:,}")
    print(f"rounds          {bound}{needed.rounds:,}")
    print(f"memory          about {resources.size(needed.memory)}")
    print(f"disk            about {resources.size(needed.disk)}")
    if folder is not None:
        store = Store(folder, remaker(plan))
        store.merged_with(identified(plan).schema, spec.text)
    resources.check_fits(plan.needs(), folder)


def _sweep(spec: "Spec", folder: Path, distributed: bool, is_first: bool) -> Outcome:
    from sptsjax.core.tables import write_csv
    from sptsjax.sweeps.api import describe_failures
    from sptsjax.sweeps.execution import Execution
    from sptsjax.sweeps.plan import make_plan
    from sptsjax.sweeps.power import inference_observers

    plan = make_plan(spec.policies, spec.env, **spec.options)
    with Execution(plan, folder, distributed=distributed, spec=spec.text) as execution:
        execution.compute()
        results = execution.results()
        if is_first:
            summary = results.summary()
            if scarcity := results.scarcity():
                warnings.warn(scarcity, RuntimeWarning, stacklevel=1)
            if any("tuning" in command for command in results.provenance):
                for name in RANKINGS:
                    (folder / name).unlink(missing_ok=True)  # it is of an earlier spec
            write_csv(summary, folder / "summary.csv")
            _show_summary(summary, results)
            if names := inference_observers(results.schema):
                write_csv(_power(results, names), folder / "power.csv")
                print(f"Bias, coverage and power are in {folder / 'power.csv'}")
    rounds = f"{execution.loop.rounds_played:,} of {plan.rounds():,} rounds"
    print(f"Computed {rounds}. The results are in {folder / 'summary.csv'}")
    return results, describe_failures(results)


def _power(results: "Results", observers: list[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.concat([results.power(name).assign(observer=name) for name in observers])


def _tune(spec: "Spec", folder: Path, distributed: bool, is_first: bool) -> Outcome:
    from sptsjax.commands import failures
    from sptsjax.tuning.search import tune

    options = spec.options | (spec.tuning or {})
    tuning = tune(
        spec.policies, spec.env, store=folder, distributed=distributed, spec=spec.text, **options
    )
    if is_first:
        tuning.write(folder)
        _show(f"Final {tuning.results.metric.label}, on fresh runs:", tuning.ranking())
        for caution in tuning.cautions():
            print(caution)
        print(f"The ranking is in {folder / 'ranking.csv'}")
    return tuning.results, failures.of_tuning(tuning)


def _show_summary(summary: "pd.DataFrame", results: "Results") -> None:
    title = f"Final {results.metric.label}"
    if len(summary) > LONGEST_TABLE:
        ranked = summary.sort_values("mean", ascending=results.metric.lower_is_better)
        if "failed_runs" in ranked:  # a mean without the failed runs flatters
            ranked = ranked.sort_values("failed_runs", kind="stable")
        best = ranked.drop_duplicates(["policy", *results.schema.environment_fields]).sort_index()
        if len(best) < len(summary):
            title += " at each policy's best values (chosen on these same runs, so flattering)"
        summary = best
    _show(f"{title}:", summary)


def _show(title: str, table: "pd.DataFrame") -> None:
    """Plain text, so that no name is read as markup."""
    print(title)
    print(
        table.fillna(float("nan")).to_string(
            index=False, na_rep="", float_format=_short, max_rows=60
        )
    )


def _short(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 1000 else f"{number:.4g}"
