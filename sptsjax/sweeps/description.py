"""Configurations as plain data, so that a store can tell them apart without running their code."""

import hashlib
import json
from typing import Any

import jax
import numpy as np

from sptsjax.component import Component

LONGEST_LISTED_ARRAY = 64


def describe(thing: Any, path: str = "") -> dict[str, Any]:
    """Every field under its dotted name, as a value that JSON keeps exactly."""
    if isinstance(thing, Component):
        fields = {f"{path}.type".lstrip("."): type(thing).__qualname__}
        for name in thing.fields():
            fields |= describe(getattr(thing, name), f"{path}.{name}".lstrip("."))
        return fields
    return {path: _plain(thing)}


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(x) if isinstance(x, Component) else _plain(x) for x in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.ascontiguousarray(value)
        if array.size <= LONGEST_LISTED_ARRAY:
            return np.asarray(value).tolist()
        return f"array {array.shape} {hashlib.sha256(array.data).hexdigest()[:16]}"
    # What a function computes is in the digest of the code, which the store also keeps.
    return getattr(value, "__qualname__", type(value).__qualname__)
