"""Time one cell in a process of its own, so that its compile time and peak memory are its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import psutil

from sptsjax.benchmark.cells import INTERFACES, Cell, Player


class Timing(NamedTuple):
    rate: float  # rounds per second, in the best repeat
    compile_seconds: float  # the first call, of one round, with nothing cached
    peak_megabytes: float  # of the host


def measure(cell: Cell, program: Sequence[str] = ("-m", __name__)) -> Timing:
    """`program` is for Python to run, and must call `time_here`."""
    return Timing(*ask([*program, json.dumps(cell)]))


def ask(arguments: Sequence[str], **variables: str) -> Any:
    """The JSON that a new Python prints last. It has no cache, and lets go of the device."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"SPTSJAX_CACHE": cache} | variables
        command = [sys.executable, *arguments]
        output = subprocess.check_output(command, env=environment)
    return json.loads(output.splitlines()[-1])


def time_here(interfaces: Mapping[str, Callable[[Cell], Player]]) -> None:
    """Time the cell that this process was given.

    A player may have a `prepare` to call first, and a `shortest` horizon that is worth timing.
    """
    cell = Cell(*json.loads(sys.argv[1]))
    jax.config.update("jax_enable_x64", cell.dtype == "float64")
    play = interfaces[cell.interface](cell)
    prepare = getattr(play, "prepare", lambda horizon: None)

    def seconds(horizon: int) -> float:
        began = time.perf_counter()
        play(horizon)
        return time.perf_counter() - began

    def best_seconds(horizon: int) -> float:
        prepare(horizon)
        timings = [seconds(horizon)]
        while len(timings) < cell.repeats and min(timings) >= long_enough:
            timings.append(seconds(horizon))
        return min(timings)

    compile_seconds, long_enough = seconds(1), 0.6 * cell.seconds
    horizon = getattr(play, "shortest", 20)
    while (taken := best_seconds(horizon)) < long_enough:
        horizon = int(horizon * min(100, cell.seconds / taken)) + 1
        horizon = int(float(f"{horizon:.2g}"))  # round, as users' horizons are
    rate = cell.runs * cell.values * horizon / taken
    print(json.dumps(Timing(rate, compile_seconds, _peak_bytes() / 1e6)))


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max(part.ru_maxrss for part in usage) * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    time_here(INTERFACES)
