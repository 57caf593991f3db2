"""The `sptsjax` command."""

import argparse
import importlib
import io
import sys
import warnings
from collections.abc import Sequence

from sptsjax.core.errors import InputError

COMMANDS = {
    "reproduce": "run the paper's experiment, and write its figures and tables",
    "sweep": "run, resume or extend the sweep that a spec describes",
    "report": "write one HTML page about a stored sweep",
    "audit": "check the paper's bounds along simulated runs",
    "evaluate": "estimate a fixed policy's reward from a click log",
    "infer": "estimate each coefficient of mu from a log, with its interval",
    "benchmark": "check this device against the CPU, and time it against plain JAX",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="sptsjax", description="A fast simulator for semiparametric contextual bandits."
    )
    parser.add_argument("--version", action="store_true", help="print the version, and exit")
    if list(argv) == ["--version"]:
        from importlib import metadata

        print("sptsjax", metadata.version("sptsjax"))
        return 0
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            command = importlib.import_module(f"sptsjax.commands.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page lacks most of Unicode
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            return arguments.run(arguments) or 0
    except InputError as error:
        _tell("error", error)
        return 2
    except (OSError, MemoryError) as error:
        _tell("error", str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        _tell("stopped", "run the same command to go on")
        return 130


def _tell(kind: str, message: object) -> None:
    print(f"sptsjax: {kind}: {message}", file=sys.stderr)
