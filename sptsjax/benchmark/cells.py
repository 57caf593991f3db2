"""A cell of a benchmark's table: one problem, and one way to play it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from sptsjax.benchmark import baselines
from sptsjax.environments.confounders import MinusBest
from sptsjax.environments.contexts import Ball, Blocks
from sptsjax.environments.environment import Environment
from sptsjax.policies.base import Policy
from sptsjax.rounds.observers import Observe
from sptsjax.specs.catalog import POLICIES
from sptsjax.sweeps.api import sweep
from sptsjax.sweeps.grids import Grid, grid

EXPLORATION = ["v", "gamma", "alpha", "epsilon", "temperature", "ridge"]  # the first that it has

Player: TypeAlias = Callable[[int], object]  # plays that many rounds in every lane


class Cell(NamedTuple):
    interface: str = "sweep"  # names a function that makes a `Player`
    policy: str = "semiparametric-ts"
    dim: int = 10
    arms: int = 2
    runs: int = 256
    values: int = 16
    dtype: str = "float32"
    draws: int = 64
    baseline: str = "none"
    observers: tuple[str, ...] = ()
    seconds: float = 1.0  # about how long each timing lasts
    repeats: int = 3

    def explorations(self) -> list[float]:
        return [0.05 + 0.35 * index / self.values for index in range(self.values)]


def problem(cell: Cell, kind: type[Policy] | None = None) -> tuple[Grid, Environment]:
    """The cell's policies, of its own kind or of this one, and its environment."""
    make: Any = kind or POLICIES[cell.policy]
    fields = {key: getattr(cell, key) for key in ("draws", "baseline") if key in make.fields()}
    swept: dict[str, Any] = {
        next(x for x in EXPLORATION if x in make.fields()): cell.explorations()
    }
    contexts = (Blocks if baselines.has_blocks(cell.arms, cell.dim) else Ball)(cell.arms, cell.dim)
    env = Environment(contexts, baselines.true_mu(cell.dim), MinusBest())
    return grid(make(**fields), **swept), env


def by_sweep(cell: Cell, kind: type[Policy] | None = None, observe: Observe = None) -> Player:
    policies, env = problem(cell, kind)

    def play(horizon: int) -> None:
        records = min(200, 1 + horizon // 50)  # the default, at the paper's horizon and beyond
        options: dict[str, Any] = {"records": records, "observe": observe, "progress": False}
        sweep(policies, env, runs=cell.runs, horizon=horizon, **options)

    return play


def by_plain_jax(cell: Cell) -> Player:
    keys, values = jax.random.split(jax.random.key(0), cell.runs), np.array(cell.explorations())
    shape = cell.policy, cell.arms, cell.dim, cell.draws
    return lambda horizon: baselines.plain_sweep(*shape, keys, values, horizon).block_until_ready()


def by_numpy(cell: Cell) -> Player:
    return lambda horizon: baselines.numpy_run(cell.arms, cell.dim, cell.draws, 0.1, horizon)


INTERFACES: dict[str, Callable[[Cell], Player]] = {
    "sweep": by_sweep,
    "plain": by_plain_jax,
    "numpy": by_numpy,
}
