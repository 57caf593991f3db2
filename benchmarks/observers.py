"""What observers and the audit cost, as a share of the speed of the plain sweep.

python benchmarks/observers.py
"""

from measure import measure

from sptsjax.benchmark.cells import Cell
from sptsjax.benchmark.tables import print_header, print_row

PAIRS = [
    ("hesitation", "total hesitation"),
    ("total hesitation", "total loss"),
    ("probs", "estimate"),
]
TURNS = 3  # the cells take turns, so that a slow spell of the machine meets them all


def main():
    print_header("arms", "recording", "share of the speed", "compile (s)", "peak (MB)")
    for arms in (2, 6):
        plain = Cell(arms=arms, seconds=2.0, repeats=2)
        cells = {"regret and error": plain}
        cells |= {" and ".join(pair): plain._replace(observers=pair) for pair in PAIRS}
        cells["the audit's checks"] = plain._replace(interface="audit")
        turns = [[measure(cell) for cell in cells.values()] for _ in range(TURNS)]
        best = [max(timings) for timings in zip(*turns)]
        for name, (rate, compile_seconds, peak) in zip(cells, best):
            print_row(
                arms, name, f"{rate / best[0].rate:.0%}", f"{compile_seconds:.1f}", round(peak)
            )


if __name__ == "__main__":
    main()
