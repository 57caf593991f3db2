"""`sptsjax evaluate LOG --format obd --target uniform|TABLE.csv --out DIR`."""

import argparse
from pathlib import Path

from sptsjax.commands import logs

TABLE = "estimates.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--target",
        action="append",
        metavar="uniform|FILE",
        help="the policy: a table with the columns arm and probability, and any of position and "
        "the log's own; or one with a row for each event and a column for each arm. Repeat the "
        "option to compare several",
    )
    add(
        "--predictions",
        metavar="FILE",
        help="of the rewards: a row for each event, and a column for each arm",
    )
    add("--out", type=Path, metavar="DIR", help=f"the folder for {TABLE}")
    add("--resamples", type=int, default=2000, metavar="N", help="of the bootstrap (default: 2000)")
    add("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    logs.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from sptsjax.core.tables import write_csv
    from sptsjax.offline.estimators import evaluate

    targets, predictions = arguments.target or ["uniform"], arguments.predictions
    log = logs.open_log(arguments, [TABLE], filter(None, [*targets, predictions]))
    target = dict(zip(targets, targets)) if len(targets) > 1 else targets[0]
    table = evaluate(log, target, predictions, resamples=arguments.resamples, seed=arguments.seed)
    print(f"Reward per event on {log.events:,} events, with 95% intervals:")
    print(table.to_string(index=False, float_format="{:.10g}".format, na_rep=""))
    if (folder := arguments.out) is not None:
        folder.mkdir(parents=True, exist_ok=True)
        write_csv(table, folder / TABLE)
        print(f"The estimates are in {folder / TABLE}")
