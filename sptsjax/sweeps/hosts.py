"""Several hosts. They meet through `jax.distributed`, and then share only the store's folder."""

import atexit
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import jax

from sptsjax import checks
from sptsjax.errors import InputError


@contextlib.contextmanager
def joined(
    coordinator: str | None = None, processes: int | None = None, process: int | None = None
) -> Iterator[int]:
    """Join the other processes of a command, and yield this one's number.

    With no arguments, JAX asks the launcher (Slurm, Open MPI or a TPU pod) who they are.
    """
    is_explicit = (coordinator, processes, process) != (None, None, None)
    arguments = _explicit(coordinator, processes, process) if is_explicit else {}
    # No array crosses between hosts, and the CPU's collectives would open a port of their own.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # This service would swallow the SIGTERM with which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**arguments)
    except ValueError as error:
        raise InputError(
            f"--distributed found no launcher ({error}); start the command with srun or mpirun, "
            "or give --coordinator, --processes and --process"
        ) from None
    try:
        yield jax.process_index()
    except BaseException as error:
        # JAX would wait at exit for the others, while they wait for this one's tasks.
        status = {InputError: 2, KeyboardInterrupt: 130}.get(type(error), 1)
        atexit.register(_exit_at_once, status)
        raise


def position() -> tuple[int, int]:
    """This process's number, and how many there are."""
    if not jax.distributed.is_initialized():
        raise InputError("distributed=True needs jax.distributed.initialize() to be called first")
    devices: dict[int, list[str]] = {}
    for device in jax.devices():
        devices.setdefault(device.process_index, []).append(device.device_kind)
    for process, kinds in devices.items():
        if kinds != devices[0]:  # they would cut the sweep into different tasks
            raise InputError(
                f"every process needs the same devices, but process 0 has {devices[0]} and "
                f"process {process} has {kinds}"
            )
    return jax.process_index(), jax.process_count()


def _explicit(
    coordinator: str | None, processes: int | None, process: int | None
) -> dict[str, Any]:
    if coordinator is None or processes is None or process is None:
        raise InputError("give --coordinator, --processes and --process together, or none of them")
    address = re.fullmatch(r"\S+:(\d{1,5})", coordinator)
    if not address or not 0 < int(address[1]) < 2**16:
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    return {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator,  # JAX's default is every interface
        "cluster_detection_method": "deactivate",
        "num_processes": checks.integer("--processes", processes, 1),
        "process_id": checks.integer("--process", process, 0, processes - 1),
    }


def _exit_at_once(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
