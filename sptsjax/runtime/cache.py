"""Compiled programs, kept in memory and in the user's cache folder.

JAX's own cache is a global setting, which a library should leave to its user, and it would still
lower each program before finding it.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from jax.stages import Compiled

from sptsjax.core.files import write_atomically
from sptsjax.core.types import Device

PROGRAMS_ON_DISK = 1000
PROGRAMS_IN_MEMORY = 128
CHECKSUM_BYTES = 32

Entry = TypeVar("Entry")

_in_memory: dict[str, Any] = {}
_evicting = threading.Lock()


def compiled(
    identity: object, devices: Sequence[Device], build: Callable[[], Compiled]
) -> Compiled:
    """The program that `build` compiles. `repr(identity)` must tell it from any other."""

    def encode(program: Compiled) -> bytes:
        return pickle.dumps(serialize_executable.serialize(program))

    return _cached(_name(identity, devices), build, encode, functools.partial(_load, devices))


def remembered(identity: object, devices: Sequence[Device], find: Callable[[], str]) -> str:
    """What `find` has found out about a program on these devices."""
    return _cached(_name(identity, devices), find, str.encode, bytes.decode)


def _name(identity: object, devices: Sequence[Device]) -> str:
    targets = [(device.id, device.device_kind) for device in devices]
    toolchain = _toolchain(), devices[0].client.platform_version, os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((identity, targets, toolchain)).encode()).hexdigest()[:32]


def _cached(
    name: str,
    build: Callable[[], Entry],
    encode: Callable[[Entry], bytes],
    decode: Callable[[bytes], Entry],
) -> Entry:
    if (entry := _in_memory.get(name)) is not None:
        return entry
    folder = os.environ.get("SPTSJAX_CACHE", platformdirs.user_cache_dir("sptsjax"))
    path = Path(folder, f"{name}.xla")
    # A cache that is missing, damaged or read-only costs a compilation and nothing else.
    with contextlib.suppress(Exception):
        entry = decode(_read(path)) if folder else None
    if entry is None:
        entry = build()
        with contextlib.suppress(Exception):
            if folder:
                _write(path, encode(entry))
    with _evicting:
        if len(_in_memory) >= PROGRAMS_IN_MEMORY:
            del _in_memory[next(iter(_in_memory))]
        _in_memory[name] = entry
    return entry


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, _checksum(path, content) + content)
    for old in sorted(path.parent.glob("*.xla"), key=os.path.getmtime)[:-PROGRAMS_ON_DISK]:
        old.unlink()


def _read(path: Path) -> bytes:
    entry = path.read_bytes()
    content = entry[CHECKSUM_BYTES:]
    if entry[:CHECKSUM_BYTES] != _checksum(path, content):
        raise ValueError(f"{path} is damaged")
    with contextlib.suppress(OSError):
        path.touch()
    return content


def _load(devices: Sequence[Device], content: bytes) -> Compiled:
    code, inputs, outputs = pickle.loads(content)
    if b"lapack_" in code:
        # JAX loads LAPACK when it lowers a call to it, and a program from the cache skips that.
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
    return serialize_executable.deserialize_and_load(
        code, inputs, outputs, backend=devices[0].client, execution_devices=devices
    )


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name too, so that one entry's bytes cannot pass for another's."""
    return hashlib.sha256(path.name.encode() + content).digest()


@functools.cache
def _toolchain() -> Any:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    # The nodes of a cluster share a home folder, but not always an instruction set.
    processor = platform.node(), np.show_config("dicts").get("SIMD Extensions")
    return code, jax.__version__, jaxlib.__version__, processor
