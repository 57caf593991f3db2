"""What shows that a file or a command belongs to a store's experiment."""

from collections.abc import Callable, Mapping
from importlib import metadata

from sptsjax.core.description import digest
from sptsjax.core.types import Json, Label
from sptsjax.store.schema import ResultSchema

# Today's description of a stored point, from a policy's name (None for the environment alone) and
# the swept values. It is None if today's code cannot build that point.
Remake = Callable[[str | None, list[Label]], Json | None]


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("sptsjax", "jax", "jaxlib")}


def in_words(versions: Mapping[str, str]) -> str:
    jaxlib = "" if versions["jaxlib"] == versions["jax"] else f" (jaxlib {versions['jaxlib']})"
    return f"sptsjax {versions['sptsjax']} with JAX {versions['jax']}{jaxlib}"


def seal(schema: ResultSchema, keys: tuple[str, ...]) -> str:
    """A digest of all that a task's results depend on, apart from what its name holds."""
    codes = [schema.configurations.get(key, {}).get("code") for key in keys]
    return digest([schema.settings, codes])
