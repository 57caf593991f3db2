"""Names for the types that recur. Shapes are given where a value is made or taken."""

from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

Key: TypeAlias = jax.Array  # a typed random key, such as jax.random.key(0)
KeyWords: TypeAlias = jax.Array  # a Threefry key's two uint32 words

# JAX has no static type for a tree of arrays, so these two say only what is meant.
PyTree: TypeAlias = Any
PolicyState: TypeAlias = Any  # whatever tree the policy's `start` returns

Device: TypeAlias = Any  # jax.Device, which is not a static type
Shape: TypeAlias = tuple[int, ...]
AnyArray: TypeAlias = Any  # NumPy's, or one that JAX is tracing
Leaves: TypeAlias = list[Any]  # of a tree, in JAX's order
Table: TypeAlias = dict[str, np.ndarray]
Json: TypeAlias = dict[str, Any]  # plain data, as a store's manifest keeps it
Label: TypeAlias = bool | int | float | str  # one value of a swept field
PathLike: TypeAlias = str | Path
