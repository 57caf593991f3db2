"""The benchmark's tables, printed in Markdown a row at a time."""

from collections.abc import Callable

from sptsjax.benchmark.agreement import LEAST_SHARE, check_device
from sptsjax.benchmark.cells import Cell
from sptsjax.benchmark.timing import Timing, measure

CPU_RUNS, ACCELERATOR_RUNS = 256, 16_384  # of each of 16 values


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_agreement() -> Cell | None:
    """Check the device. If it passes, return the two-armed cell of a size that suits it."""
    platform, device, shares = check_device()
    print(f"{device}, against the array form on the CPU:\n")
    print_header("check", "runs with the same final regret")
    for name, share in shares.items():
        print_row(name, f"{share:.1%}")
    if min(shares.values()) < LEAST_SHARE:
        return None
    return Cell(runs=CPU_RUNS if platform == "cpu" else ACCELERATOR_RUNS, seconds=2.0)


def print_speeds(rows: dict[str, Cell], time: Callable[[Cell], Timing] = measure) -> None:
    """Each ratio is to the last row of plain JAX, which gets the better of two batch sizes."""
    first = next(iter(rows.values()))
    print(f"\nSemiparametric TS, d = {first.dim}, {first.values} values x {first.runs:,} runs:\n")
    print_header("", "M rounds/s", "x plain JAX", "compile (s)", "peak host memory (MB)")
    for name, cell in rows.items():
        timing = time(cell)
        if cell.interface == "plain":
            timing = plain = max(timing, time(cell._replace(runs=cell.runs // 4)))
        figures = (_three_digits(timing.rate / unit) for unit in (1e6, plain.rate))
        print_row(name, *figures, f"{timing.compile_seconds:.1f}", round(timing.peak_megabytes))


def _three_digits(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}"
