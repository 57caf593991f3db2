"""`sptsjax evaluate LOG --format obd --target uniform|TABLE.csv --out DIR`."""

import argparse
from pathlib import Path

TABLE_OPTIONS = {
    "arm": "the column of the arm that was shown (default: arm)",
    "reward": "the column of its reward (default: reward)",
    "propensity": 'the column of the probability that it had, or "uniform" (default: propensity)',
    "position": "the column of its place on the page",
    "pool": "the column that lists the arms on offer (default: all of them)",
    "arms": "a file with one row for each arm (default: the arms that the log names)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", type=Path, nargs="+", metavar="LOG", help="the log's files")
    add("--format", choices=["r6a", "obd", "table"], default="table", help="(default: table)")
    add(
        "--target",
        default="uniform",
        metavar="uniform|TABLE.csv",
        help="the policy; a table has the columns position, arm and probability",
    )
    add("--out", type=Path, metavar="DIR", help="the folder for estimates.csv")
    add("--resamples", type=int, default=2000, metavar="N", help="of the bootstrap (default: 2000)")
    add("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    add = parser.add_argument_group("the format table").add_argument
    for name, summary in TABLE_OPTIONS.items():
        add(f"--{name}", metavar="FILE" if name == "arms" else "COLUMN", help=summary)


def run(arguments: argparse.Namespace) -> None:
    from sptsjax.core.files import check_folder, refuse_overwriting
    from sptsjax.core.tables import write_csv
    from sptsjax.logs.log import Log
    from sptsjax.offline.estimators import evaluate

    options = {name: x for name in TABLE_OPTIONS if (x := getattr(arguments, name)) is not None}
    log = Log(arguments.files, arguments.format, **options)
    if (folder := arguments.out) is not None:
        check_folder(folder)
        inputs = [*log.inputs, Path(arguments.target)]
        refuse_overwriting(folder / "estimates.csv", inputs, "a file that this command reads")
    table = evaluate(log, arguments.target, resamples=arguments.resamples, seed=arguments.seed)
    print(f"Reward per event on {log.events:,} events, with 95% intervals:")
    print(table.to_string(index=False, float_format="{:.10g}".format))
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        write_csv(table, folder / "estimates.csv")
        print(f"The estimates are in {folder / 'estimates.csv'}")
