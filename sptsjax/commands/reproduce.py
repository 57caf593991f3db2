"""`sptsjax reproduce`."""

import argparse
from pathlib import Path
from typing import Any

DEFAULT_RUNS = {"kim-paik": 1000, "choi-kim": 32}
FEWEST_RUNS_TO_COMPARE = 500  # with fewer, our own sampling error is a large part of the range


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="the folder for the results"
    )
    parser.add_argument(
        "--runs",
        metavar="N",
        type=int,
        help="fresh runs for each policy (default: 1000 for kim-paik, and 32 for choi-kim)",
    )
    parser.add_argument(
        "--paper",
        choices=list(DEFAULT_RUNS),
        default="kim-paik",
        help="kim-paik (2019), the default; or choi-kim (2023), on SemiGraphTS and many users",
    )
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")


def run(arguments: argparse.Namespace) -> int:
    runs = DEFAULT_RUNS[arguments.paper] if arguments.runs is None else arguments.runs
    reproduce = _kim_paik if arguments.paper == "kim-paik" else _choi_kim
    return reproduce(arguments.out, runs, arguments.seed)


def _choi_kim(folder: Path, runs: int, seed: int) -> int:
    from sptsjax.commands import failures
    from sptsjax.core.tables import write_csv
    from sptsjax.paper import semigraph
    from sptsjax.paper.semigraph_figures import write_figures
    from sptsjax.sweeps.api import describe_failures

    print("Running each policy at the authors' settings", flush=True)
    results = semigraph.run_experiment(runs, seed, folder)
    table = semigraph.beside_published(results)
    write_csv(table, folder / "shares.csv")
    write_figures(results, table, folder)

    print(f"\nMean regret as a share of uniform play's, over {runs:,} runs\n")
    print(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""), end="\n\n")
    print(f"The figures and the table are in {folder}; start with {folder / 'figure-1.png'}")
    return failures.exit_status(next(filter(None, map(describe_failures, results.values())), None))


def _kim_paik(folder: Path, runs: int, seed: int) -> int:
    from sptsjax.commands import failures
    from sptsjax.core.tables import write_csv
    from sptsjax.paper import experiment
    from sptsjax.paper.figures import write_figures
    from sptsjax.paper.published import compare_with_published

    print("Tuning each policy, then running its choice on fresh runs", flush=True)
    tuning = experiment.run_experiment(runs, seed, folder)
    print("Running the settings of the authors' published results", flush=True)
    published = compare_with_published(runs, seed, folder / "published")

    medians = experiment.median_regrets(tuning)
    tuning.write(folder)
    write_csv(medians, folder / "regret.csv")
    write_csv(published, folder / "published.csv")
    write_figures(tuning, published, folder)

    print(f"\nMedian regret after {experiment.HORIZON:,} rounds, over {runs:,} fresh runs\n")
    print(_as_text(medians), *tuning.cautions(), sep="\n")
    print(
        f"{published['within'].sum()} of the authors' {len(published)} published medians lie "
        "within the 99.9% range of medians of 50 of our runs."
    )
    if runs < FEWEST_RUNS_TO_COMPARE:
        print(f"That range is itself uncertain with fewer than {FEWEST_RUNS_TO_COMPARE} runs.")
    print(f"The figures and tables are in {folder}; start with {folder / 'regret.png'}")
    return failures.exit_status(failures.of_tuning(tuning))


def _as_text(medians: Any) -> str:
    table = medians.set_index("policy").rename_axis(None)
    table.columns = table.columns.str.split(", case ", expand=True)
    return table.to_string(float_format="{:,.1f}".format, col_space=8) + "\n"
