"""Every draw is addressed by a seed, a run, a stream and a round."""

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.types import Key


def run_key(seed: int, run: int | Array) -> Key:
    """The key of one run of a sweep. With it, `simulate` meets the same draws as that run.

    Args:
        seed: the sweep's seed.
        run: the run's number, counted from 0. It may be traced, as under `vmap`.

    Example:
        >>> trace = sx.simulate(sx.run_key(seed=0, run=3), sx.LinUCB(), sx.kim_paik(), 50)
        >>> trace.regret.shape
        (50,)
    """
    return jax.random.fold_in(as_key(seed_words(seed)), run)


def seed_words(seed: int) -> np.ndarray:
    return np.array(divmod(checks.integer("seed", seed, 0, 2**64 - 1), 2**32), np.uint32)


def as_key(words: ArrayLike) -> Key:
    return jax.random.wrap_key_data(words, impl="threefry2x32")  # type: ignore[arg-type]
