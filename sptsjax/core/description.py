"""Configurations as plain data, so that a store can tell them apart without running their code."""

import enum
import hashlib
import json
from typing import Any

import jax
import numpy as np

from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json

LONGEST_LISTED_ARRAY = 64


def describe(thing: object, path: str = "") -> Json:
    """Every field under its dotted name, as a value that JSON keeps exactly."""
    if isinstance(thing, Component):
        fields = {f"{path}.type".lstrip("."): type(thing).__qualname__}
        for name in thing.fields():
            fields |= describe(getattr(thing, name), f"{path}.{name}".lstrip("."))
        return fields
    return {path: _plain(thing)}


def digest(description: object) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def _plain(value: object) -> Any:
    if isinstance(value, enum.Enum):  # first, because it may also be a str or an int
        return {f"{type(value).__qualname__}.{value.name}": _plain(value.value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, set | frozenset):  # whose own order differs between processes
        return {"set": sorted(map(_plain, value), key=json.dumps)}
    if isinstance(value, bytes | complex | range):
        return {type(value).__name__: repr(value)}
    if isinstance(value, Component):
        return describe(value)
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        raise InputError("a field cannot hold a typed key; give it jax.random.key_data(key)")
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.ascontiguousarray(value)
        if array.size <= LONGEST_LISTED_ARRAY:
            return np.asarray(value).tolist()
        return f"array {array.shape} {hashlib.sha256(array.data).hexdigest()[:16]}"
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if not jax.tree_util.all_leaves([value]):
        return {name: _plain(jax.tree.leaves(value))}
    # What a function computes is in the digest of the code, which the store also keeps. The
    # numbers that it closes over tell it from its siblings.
    cells = (cell.cell_contents for cell in getattr(value, "__closure__", None) or ())
    numbers = [x for x in cells if isinstance(x, str | int | float)]
    return {name: numbers} if numbers else name
