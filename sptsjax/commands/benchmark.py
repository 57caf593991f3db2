"""`sptsjax benchmark`."""

import argparse
import subprocess
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    from sptsjax.benchmark.tables import print_agreement, print_speeds

    print("Checking this device against the CPU. All of this takes a few minutes.\n", flush=True)
    try:
        if (two := print_agreement()) is None:
            return _fail("this device's results differ from the CPU's; try SPTSJAX_FORM=array")
        six = two._replace(arms=6)
        print_speeds(
            {
                "2 arms, plain JAX": two._replace(interface="plain"),
                "2 arms, sptsjax": two,
                "2 arms, sptsjax, one value of v": two._replace(values=1, runs=16 * two.runs),
                "6 arms, plain JAX": six._replace(interface="plain"),
                "6 arms, sptsjax": six,
            }
        )
    except subprocess.CalledProcessError:
        return _fail("a measurement failed, with the message above")
    return 0


def _fail(message: str) -> int:
    print(f"sptsjax: error: {message}", file=sys.stderr)
    return 1
