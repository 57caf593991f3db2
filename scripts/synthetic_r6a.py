"""Write a synthetic click log in the format of Yahoo!'s R6A, one file for each day.

    python scripts/synthetic_r6a.py examples/r6a --days 10 --lines 200000

Users and articles have a constant and five memberships that sum to 1. The article shown is uniform
over a pool whose oldest article is replaced now and then. The probability of a click is

    nu(t) + 0.08 * (user's memberships).(article's memberships)
    nu(t) = 0.02 + drift * (1 + sin(2 pi t / period)) / 2

As in the real log, many articles share their features, and one has a single feature.
"""

import argparse
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

FIRST_SECOND = 1_241_160_900  # 1 May 2009
FIRST_ID = 109_400
EFFECT, BASE = 0.08, 0.02


class Model(NamedTuple):
    lines: int = 200_000  # in a day
    pool: int = 20
    turnover: int = 10_000  # lines between two changes of the pool
    drift: float = 0.1
    period: int = 200_000  # in lines
    seed: int = 0

    def base_rate(self, t: np.ndarray) -> np.ndarray:
        return BASE + self.drift * (1 + np.sin(2 * np.pi * t / self.period)) / 2

    def article(self, number: int) -> np.ndarray:
        twin = number - (number % 3 == 2)  # two of every three have the same features
        return memberships(np.random.default_rng([self.seed, 0, twin]), 1)[0]

    def pool_text(self, first: int) -> str:
        numbers = range(first, first + self.pool)
        parts = [f"|{FIRST_ID + n} {as_text(self.article(n).tolist())}" for n in numbers]
        return " ".join(parts + [f"|{FIRST_ID - 1} 7:1.000000"] * (first == 1))

    def day(self, number: int) -> Iterator[str]:
        """The day's lines, a stretch with one pool at a time."""
        start, stop = number * self.lines, (number + 1) * self.lines
        while start < stop:
            first = start // self.turnover
            t = np.arange(start, min(stop, (first + 1) * self.turnover, start + 10_000))
            random, text = np.random.default_rng([self.seed, 1, start]), self.pool_text(first)
            slots = random.integers(text.count("|"), size=len(t))
            articles = np.array([self.article(first + slot) for slot in range(self.pool + 1)])
            users = memberships(random, len(t))
            rates = self.base_rate(t) + EFFECT * (users * articles[slots]).sum(1)
            columns = (
                FIRST_SECOND + t * 288 // self.lines * 300,
                np.where(slots < self.pool, FIRST_ID + first + slots, FIRST_ID - 1),
                (random.random(len(t)) < rates).astype(int),
                users,
            )
            yield "".join(
                f"{time} {shown} {click} |user {as_text(user)} {text}\n"
                for time, shown, click, user in zip(*(column.tolist() for column in columns))
            )
            start += len(t)


def memberships(random: np.random.Generator, count: int) -> np.ndarray:
    return random.dirichlet(np.full(5, 0.2), count).round(6)


def as_text(values: list[float]) -> str:
    return "2:{:.6f} 3:{:.6f} 4:{:.6f} 5:{:.6f} 6:{:.6f} 1:1.000000".format(*values)


def write(folder: Path, model: Model, days: int, compress: bool = True) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"ydata-fp-td-clicks-v1_0.200905{day + 1:02}" for day in range(days)]
    paths = [folder / (name + ".gz" * compress) for name in names]
    for path in paths:
        if path.exists():  # it might be the real log
            raise FileExistsError(f"{path} exists; remove it, or name another folder")
    for day, path in enumerate(paths):
        with gzip.open(path, "wb", compresslevel=3) if compress else path.open("wb") as file:
            for text in model.day(day):
                file.write(text.encode())
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--days", type=int, default=10, help="(default: 10)")
    parser.add_argument("--plain", action="store_true", help="do not gzip the files")
    for name, default in Model._field_defaults.items():
        parser.add_argument(
            f"--{name}", type=type(default), default=default, help=f"(default: {default})"
        )
    arguments = parser.parse_args()
    model = Model(*(getattr(arguments, name) for name in Model._fields))
    if min(arguments.days, model.lines, model.pool, model.turnover, model.period) < 1:
        parser.error("days, lines, pool, turnover and period must be at least 1")
    if not 0 <= model.drift <= 1 - BASE - EFFECT or model.seed < 0:
        parser.error(f"drift must be from 0 to {1 - BASE - EFFECT:g}, and seed at least 0")
    try:
        print(*write(arguments.folder, model, arguments.days, not arguments.plain), sep="\n")
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
