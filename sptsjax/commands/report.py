"""`sptsjax report DIR`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a stored sweep, finished or not")
    parser.add_argument("--out", metavar="FILE", type=Path, help="by default, DIR/report.html")


def run(arguments: argparse.Namespace) -> None:
    from sptsjax.reporting.page import report

    print(report(arguments.folder, arguments.out))
