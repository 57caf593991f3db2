"""What a sweep will need, and whether this machine has it."""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

import psutil

from sptsjax.core.errors import InputError
from sptsjax.core.types import PathLike
from sptsjax.runtime.source import Runner
from sptsjax.store.schema import ResultSchema

RUNTIME_BYTES = 400 * 10**6  # Python, JAX and the compiler
CONFIGURATION_BYTES = 6000  # its policy, its description and its place in the manifest
MANIFEST_BYTES = 600  # for each configuration
LANES_BEING_SAVED = 512
MAX_ROUNDS = 10**15  # six days at two billion a second
REMEDY = "use fewer runs, values or records"
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Needs(NamedTuple):
    configurations: int
    rounds: int
    memory: int  # bytes
    disk: int


def needs(schema: ResultSchema, runner: Runner, rounds: int) -> Needs:
    count, results = len(schema.configurations), schema.result_bytes()
    # While a task's table is saved, it is held twice besides the results.
    per_run = max(map(schema.bytes_per_run, schema.policies))
    saving = 2 * min(results, runner.workers * LANES_BEING_SAVED * per_run)
    fixed = RUNTIME_BYTES + count * CONFIGURATION_BYTES + runner.working_bytes(len(schema.runs))
    return Needs(count, rounds, fixed + saving + results, count * MANIFEST_BYTES + results)


def check_before_building(
    configurations: int, runs: int, horizon: int | None, records: int
) -> None:
    """Refuse from the counts alone, by the least that they can need: two float32 curves a run."""
    _check_rounds(configurations * runs * (horizon or 1))
    results = runs * 8 * min(records, horizon or 1)
    check_memory(RUNTIME_BYTES + configurations * (CONFIGURATION_BYTES + results), REMEDY)


def check_fits(needed: Needs, folder: PathLike | None) -> None:
    """Refuse a sweep that is too large, before any memory or disk is spent on it."""
    _check_rounds(needed.rounds)
    check_memory(needed.memory, REMEDY)
    if folder is not None:
        path = Path(folder).absolute()
        nearest = next(place for place in (path, *path.parents) if place.exists())
        files = [*path.glob("blocks/*.npz"), *path.glob("manifest.json")]
        remaining = needed.disk - sum(file.stat().st_size for file in files)
        if remaining > (free := shutil.disk_usage(nearest).free):
            raise InputError(
                f"the sweep needs {size(remaining)} of disk, and {nearest} has {size(free)} free; "
                f"{REMEDY}"
            )


def _check_rounds(rounds: int) -> None:
    if rounds > MAX_ROUNDS:
        raise InputError(
            f"the sweep has {rounds:.1e} rounds, and the limit is {MAX_ROUNDS:.0e}; "
            "use fewer runs or values, or a shorter horizon"
        )


def check_memory(needed: int, remedy: str) -> None:
    if needed > (total := usable_memory()):
        raise InputError(
            f"the sweep needs {size(needed)} of memory, and this machine has {size(total)}; "
            f"{remedy}"
        )


def usable_memory() -> int:
    """The machine's memory, or less if Slurm or a container has set a limit (cgroup v2)."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        own = Path(OWN_CGROUPS.read_text().rpartition("0::/")[2].strip())
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((CGROUPS / group / "memory.max").read_text()))
    return min(limits)


def size(count: float) -> str:
    unit, scale = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{count / scale:,.1f} {unit}"
