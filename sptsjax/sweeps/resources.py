"""What a sweep will need, and whether this machine has it."""

import shutil
from pathlib import Path
from typing import NamedTuple

import psutil

from sptsjax.errors import InputError
from sptsjax.sweeps.study import Study

RUNTIME_BYTES = 400 * 10**6  # Python, JAX and the compiler
MAX_ROUNDS = 10**15  # six days at two billion a second


class Needs(NamedTuple):
    configurations: int
    rounds: int
    memory: int  # bytes
    disk: int


def needs(study: Study) -> Needs:
    layout = study.layout
    memory = RUNTIME_BYTES + study.runner.working_bytes() + layout.result_bytes()
    count = len(layout.configurations)
    return Needs(count, layout.rounds(), memory, count * len(layout.runs) * layout.bytes_per_run())


def check_fits(study: Study, folder: str | Path | None) -> None:
    """Refuse a sweep that is too large, before any memory or disk is spent on it."""
    needed, remedy = needs(study), "use fewer runs, values or records"
    if needed.rounds > MAX_ROUNDS:
        raise InputError(
            f"the sweep has {needed.rounds:.1e} rounds, and the limit is {MAX_ROUNDS:.0e}; "
            "use fewer runs or values, or a shorter horizon"
        )
    check_memory(needed.memory, remedy)
    if folder is not None:
        path = Path(folder).absolute()
        nearest = next(place for place in (path, *path.parents) if place.exists())
        written = sum(file.stat().st_size for file in path.glob("blocks/*.npz"))
        if needed.disk - written > (free := shutil.disk_usage(nearest).free):
            raise InputError(
                f"the sweep needs {size(needed.disk - written)} of disk, and {nearest} has "
                f"{size(free)} free; {remedy}"
            )


def check_memory(needed: int, remedy: str) -> None:
    if needed > (total := psutil.virtual_memory().total):
        raise InputError(
            f"the sweep needs {size(needed)} of memory, and this machine has {size(total)}; {remedy}"
        )


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
