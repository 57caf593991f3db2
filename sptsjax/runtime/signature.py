"""What configurations must share to be run by one compiled program."""

import functools
import hashlib
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import PyTree

MAX_PROGRAMS = 2000


class Signature(NamedTuple):
    tree: Any  # of a configuration, whose first part is the policy
    leaves: tuple[jax.ShapeDtypeStruct, ...]  # of one configuration
    swept: tuple[bool, ...]  # whether each leaf may differ between configurations

    def build(self, leaves: Sequence[PyTree]) -> PyTree:
        return jax.tree.unflatten(self.tree, leaves)

    def stack(self, configurations: Sequence[PyTree], length: int) -> list[np.ndarray]:
        """Each leaf with a leading axis: of `length` if it is swept, and of 1 if not."""
        padded = [*configurations, *[configurations[-1]] * (length - len(configurations))]
        columns = zip(*map(jax.tree.leaves, padded))
        return [
            np.array(column if swept else column[:1], like.dtype)
            for column, like, swept in zip(columns, self.leaves, self.swept)
        ]


def group(configurations: Mapping[str, PyTree]) -> dict[Signature, list[str]]:
    """Sort configurations, given by key, into those that one program can run."""
    alike: dict[Any, dict[str, list[Any]]] = {}
    for name, pair in configurations.items():
        leaves, tree = jax.tree.flatten(pair)
        types = tuple((np.shape(leaf), _dtype(leaf)) for leaf in leaves)
        alike.setdefault((tree, types), {})[name] = leaves

    if len(alike) > MAX_PROGRAMS:
        raise InputError(
            f"the sweep needs {len(alike):,} compiled programs, and the limit is {MAX_PROGRAMS:,}; "
            "each combination of shapes and choices is one, so list fewer of those"
        )
    groups = {}
    for (tree, types), members in alike.items():
        # A policy's numbers always count as swept, so that any grid over them shares a program.
        in_policy = tree.children()[0].num_leaves
        swept = tuple(
            index < in_policy or not all(x is first or np.array_equal(x, first) for x in others)
            for index, (first, *others) in enumerate(zip(*members.values()))
        )
        shapes = tuple(jax.ShapeDtypeStruct(*kind) for kind in types)
        groups[Signature(tree, shapes, swept)] = list(members)
    return groups


def _dtype(leaf: PyTree) -> np.dtype:
    return _canonical(np.asarray(leaf).dtype, jax.enable_x64.value)


@functools.cache
def _canonical(dtype: np.dtype, x64: bool) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float if dtype.kind == "f" else dtype)


def fingerprint(traced: ClosedJaxpr) -> str:
    """A digest of what was traced, whatever closures, globals and helpers it read."""
    text = re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(traced))
    if re.search(r"(pure|io)_callback\[", text):  # Python that no trace shows, so never the same
        return uuid.uuid4().hex[:16]
    digest = hashlib.sha256(text.encode())
    for constant in _constants(traced):
        if not checks.is_traced(constant):
            is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(
                np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
            )
    return digest.hexdigest()[:16]


def _constants(traced: ClosedJaxpr | Jaxpr) -> Iterator[Array]:
    yield from getattr(traced, "consts", ())
    for equation in traced.eqns:
        yield from filter(np.ndim, (getattr(atom, "val", np.int8(0)) for atom in equation.invars))
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
