"""What the commands that read a log share: its options, and where their files go."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sptsjax.logs.log import Log

OPTIONS = {
    "arm": ("COLUMN", "of the arm that was shown (default: arm)"),
    "reward": ("COLUMN", "of its reward (default: reward)"),
    "propensity": ("COLUMN", 'of the probability that it had, or "uniform" (default: propensity)'),
    "probs": ("PREFIX", "of the columns of every arm's probability, such as p_ for p_hat"),
    "position": ("COLUMN", "of its place on the page"),
    "pool": ("COLUMN", "that lists the arms on offer (default: all of them)"),
    "user_id": ("COLUMN", "that says who the user was"),
    "user_features": ("A,B", "columns with which the arms' effects may vary"),
    "arm_features": ("A,B", "columns of --arms, or else of the log"),
    "categories": ("A,B", "features that hold numbers, but are labels"),
    "arms": ("FILE", "with one row for each arm (default: the arms that the log names)"),
    "control": ("ARM", "that does nothing, and with which the others are compared"),
    "context": ("arm|outer", "the arm's features, or their outer product with the user's"),
    "columns": ("A,B", "the name of every column, if there is no header; x1..x9 names nine"),
}


def names(text: str) -> list[str]:
    """Separated by commas, or else by spaces."""
    return [name.strip() for name in re.split("," if "," in text else r"\s+", text.strip())]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the log").add_argument
    add("files", type=Path, nargs="+", metavar="LOG", help="its files")
    add("--format", choices=["r6a", "obd", "table"], default="table", help="(default: table)")
    for name, (kind, summary) in OPTIONS.items():
        flag, parse = f"--{name.replace('_', '-')}", names if kind == "A,B" else str
        add(flag, type=parse, metavar=kind, help=summary)


def open_log(
    arguments: argparse.Namespace, outputs: list[str], inputs: Iterable[str] = ()
) -> "Log":
    """The log, once it is known that the `outputs` can be written and will replace no input."""
    from sptsjax.core.files import check_folder, refuse_overwriting
    from sptsjax.logs.log import Log

    log = Log(
        arguments.files,
        arguments.format,
        **{x: getattr(arguments, x) for x in OPTIONS if getattr(arguments, x) is not None},
    )
    if arguments.out is not None:
        check_folder(arguments.out)
        read = [*log.inputs, *map(Path, inputs)]
        for name in outputs:
            refuse_overwriting(arguments.out / name, read, "a file that this command reads")
    return log
