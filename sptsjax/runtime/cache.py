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
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from sptsjax.core.files import write_atomically

PROGRAMS_ON_DISK = 500
PROGRAMS_IN_MEMORY = 64
CHECKSUM_BYTES = 32

_in_memory: dict[str, Any] = {}
_evicting = threading.Lock()


def compiled(identity: Any, devices: Sequence[Any], build: Callable[[], Any]) -> Any:
    """The program that `build` compiles. `repr(identity)` must tell it from any other."""
    targets = [(device.id, device.device_kind) for device in devices]
    toolchain = _toolchain(), devices[0].client.platform_version, os.environ.get("XLA_FLAGS")
    name = hashlib.sha256(repr((identity, targets, toolchain)).encode()).hexdigest()[:32]
    if (program := _in_memory.get(name)) is None:
        folder = os.environ.get("SPTSJAX_CACHE", platformdirs.user_cache_dir("sptsjax"))
        program = _on_disk(Path(folder, f"{name}.xla"), devices, build) if folder else build()
        with _evicting:
            if len(_in_memory) >= PROGRAMS_IN_MEMORY:
                del _in_memory[next(iter(_in_memory))]
            _in_memory[name] = program
    return program


def _on_disk(path: Path, devices: Sequence[Any], build: Callable[[], Any]) -> Any:
    # A cache that is missing, damaged or read-only costs a compilation and nothing else.
    with contextlib.suppress(Exception):
        return _load(path, devices)
    program = build()
    with contextlib.suppress(Exception):
        content = pickle.dumps(serialize_executable.serialize(program))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, _checksum(path, content) + content)
        for old in sorted(path.parent.glob("*.xla"), key=os.path.getmtime)[:-PROGRAMS_ON_DISK]:
            old.unlink()
    return program


def _load(path: Path, devices: Sequence[Any]) -> Any:
    entry = path.read_bytes()
    content = entry[CHECKSUM_BYTES:]
    if entry[:CHECKSUM_BYTES] != _checksum(path, content):
        raise ValueError(f"{path} is damaged")
    code, inputs, outputs = pickle.loads(content)
    if b"lapack_" in code:
        # JAX loads LAPACK when it lowers a call to it, and a program from the cache skips that.
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
    with contextlib.suppress(OSError):
        path.touch()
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
