"""The structure, shapes and dtypes of a tree of arrays: to compare, to show and to store."""

import collections
import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from sptsjax.core.types import Json, Leaves, PyTree


def shapes_of(tree: PyTree) -> PyTree:
    """The tree with a `jax.ShapeDtypeStruct` for each leaf."""

    def shape_of(leaf: PyTree) -> jax.ShapeDtypeStruct:
        like = leaf if isinstance(leaf, jax.ShapeDtypeStruct) else jax.typeof(leaf)
        return jax.ShapeDtypeStruct(like.shape, like.dtype)

    return jax.tree.map(shape_of, tree)


def types_of(tree: PyTree) -> PyTree:
    """The tree with text such as "float32[2, 3]" for each leaf."""
    return jax.tree.map(lambda like: f"{like.dtype}{list(like.shape)}", shapes_of(tree))


def bytes_of(shapes: PyTree) -> int:
    return sum(like.size * like.dtype.itemsize for like in jax.tree.leaves(shapes))


def leaves_by_path(tree: PyTree) -> dict[tuple[str, ...], PyTree]:
    """A path is of names and numbers, and the same for a dict and a named tuple that agree."""
    entries, _ = jax.tree.flatten_with_path(tree)
    return {
        tuple(jax.tree_util.keystr((step,), simple=True) for step in path): leaf
        for path, leaf in entries
    }


def outline(shapes: PyTree) -> Json:
    """A tree of shapes as plain data, from which `from_outline` builds it again."""
    if shapes is None:
        return {"node": "None"}
    if isinstance(shapes, jax.ShapeDtypeStruct):
        return {"node": "array", "shape": list(shapes.shape), "dtype": str(shapes.dtype)}
    entries, _ = jax.tree.flatten_with_path(shapes, is_leaf=lambda part: part is not shapes)
    parts, kind = [outline(part) for _, part in entries], type(shapes)
    if isinstance(shapes, dict):
        keys = [key.key if isinstance(key.key, int) else str(key.key) for (key,), _ in entries]
        # JAX lists a plain dict's leaves in the order of its keys, and these must keep theirs.
        is_plain = kind is not collections.OrderedDict and keys == sorted(keys)
        return {"node": "dict" if is_plain else "ordered dict", "keys": keys, "parts": parts}
    fields = getattr(shapes, "_fields", [getattr(key, "name", None) for (key,), _ in entries])
    if kind in (list, tuple) or not all(fields):
        return {"node": "list" if kind is list else "tuple", "parts": parts}
    named = {"module": kind.__module__, "type": kind.__name__, "fields": list(fields)}
    return {"node": "record", **named, "parts": parts}


def from_outline(data: Json) -> PyTree:
    """The tree of shapes. A class that is not at hand becomes a named tuple with its fields."""
    parts = [from_outline(part) for part in data.get("parts", ())]
    match data["node"]:
        case "None":
            return None
        case "array":
            return jax.ShapeDtypeStruct(tuple(data["shape"]), np.dtype(data["dtype"]))
        case "dict":
            return dict(zip(data["keys"], parts))
        case "ordered dict":
            return collections.OrderedDict(zip(data["keys"], parts))
        case "record":
            return _record(data["module"], data["type"], dict(zip(data["fields"], parts)))
    return parts if data["node"] == "list" else tuple(parts)


def _record(module: str, name: str, fields: dict[str, PyTree]) -> PyTree:
    # Opening a store must run no code that the store chooses, so only our own is imported.
    if module.startswith("optax."):
        importlib.import_module("optax")
    elif module.startswith("sptsjax.policies."):
        with contextlib.suppress(ModuleNotFoundError):  # an older release may have had it
            importlib.import_module(module)
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(found, type) and issubclass(found, tuple):
        if list(getattr(found, "_fields", ())) == list(fields):
            return tuple.__new__(found, fields.values())
    elif isinstance(found, type) and list(getattr(found, "__dataclass_fields__", ())) == [*fields]:
        record: object = object.__new__(found)
        for field, part in fields.items():
            object.__setattr__(record, field, part)
        return record
    return collections.namedtuple(name, fields, rename=True)(*fields.values())


def numpy_for(*arrays: object) -> ModuleType:
    """NumPy, which compiles nothing, unless one of the arrays is being traced."""
    return jnp if any(isinstance(x, jax.core.Tracer) for x in arrays) else np


def leaves_at(tree: PyTree, places: Sequence[int]) -> Leaves:
    leaves = jax.tree.leaves(tree)
    return [leaves[at] for at in places]


def filled_out(
    shapes: PyTree, places: Sequence[int], leaves: Leaves, blank: Callable[..., PyTree] = jnp.zeros
) -> PyTree:
    """A tree like `shapes`, with these leaves at these places and `blank(shape, dtype)` between."""
    likes, structure = jax.tree.flatten(shapes)
    given = dict(zip(places, leaves))
    whole = [given[at] if at in given else blank(x.shape, x.dtype) for at, x in enumerate(likes)]
    return jax.tree.unflatten(structure, whole)
