"""`sptsjax report DIR`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a stored sweep, finished or not")
    parser.add_argument("--out", metavar="FILE", type=Path, help="by default, DIR/report.html")
    parser.add_argument(
        "--statistic",
        choices=["median", "mean"],
        default="median",
        help="what the curves show: the median with quartiles, or the mean with its standard error",
    )
    for option, value in ("--color", "COLOR"), ("--label", "TEXT"):
        parser.add_argument(
            option,
            metavar=("POLICY", value),
            nargs=2,
            action="append",
            default=[],
            help=f"a policy's {option[2:]}; repeat it for others",
        )
    parser.add_argument("--order", metavar="POLICY", nargs="+", help="the policies to show")


def run(arguments: argparse.Namespace) -> None:
    from sptsjax.reporting.page import report

    path = report(
        arguments.folder,
        arguments.out,
        statistic=arguments.statistic,
        colors=dict(arguments.color),
        labels=dict(arguments.label),
        order=arguments.order,
    )
    print(path)
