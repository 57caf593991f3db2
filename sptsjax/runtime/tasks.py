"""Tasks, the pieces of a sweep that are computed and stored whole, and how to cut them."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import psutil

from sptsjax.core.types import Device

WORKERS_PER_HOST = 8  # hosts must agree on the plan, so it cannot use their own core counts

Whole = TypeVar("Whole", bound=Sequence[object])


class Task(NamedTuple):
    configurations: tuple[str, ...]  # by key
    runs: range

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:20]


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


def all_workers(here: int, processes: int) -> int:
    """How many tasks to plan to run at once."""
    return here if processes == 1 else WORKERS_PER_HOST * processes


@contextlib.contextmanager
def precision(dtype: str) -> Iterator[None]:
    """Trace and run in `dtype`, with draws that the user's JAX settings do not change."""
    with jax.enable_x64(dtype == "float64"), jax.threefry_partitionable(True):
        yield


def host_device() -> Device:
    """For work that branches or waits at every event, which suits a core and not an accelerator."""
    with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out
        return jax.local_devices(backend="cpu")[0]
    return jax.local_devices()[0]


def by_runs(names: list[str], wanted: dict[str, list[range]]) -> dict[range, list[str]]:
    """For each stretch of runs, the configurations among `names` that want it."""
    sharing: dict[range, list[str]] = {}
    for name in names:
        for runs in wanted.get(name, ()):
            sharing.setdefault(runs, []).append(name)
    return sharing


def pieces(whole: Whole, size: int) -> list[Whole]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]  # type: ignore[misc]


def even_size(total: int, most: int, multiple: int = 1) -> int:
    """The size, at most `most`, that covers `total` in the fewest and most even pieces."""
    count = -(-total // max(most - most % multiple, multiple))
    return -(-total // (count * multiple)) * multiple


def gaps(runs: range, covered: list[range]) -> list[range]:
    """The stretches of `runs` that lie in none of `covered`."""
    found, start = [], runs.start
    for other in sorted(covered, key=lambda other: other.start):
        found.append(range(start, min(other.start, runs.stop)))
        start = max(start, other.stop)
    return [gap for gap in (*found, range(start, runs.stop)) if gap]
