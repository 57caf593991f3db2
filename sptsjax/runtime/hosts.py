"""Several hosts. They meet through `jax.distributed`; results pass through the store's folder."""

import contextlib
from collections.abc import Iterator

import jax

from sptsjax.core.errors import InputError
from sptsjax.runtime.launchers import joining_arguments
from sptsjax.runtime.team import TEAM


@contextlib.contextmanager
def joined(
    coordinator: str | None = None, processes: int | None = None, process: int | None = None
) -> Iterator[int]:
    """Join the other processes of a command, and yield this one's number."""
    arguments = joining_arguments(coordinator, processes, process)
    # No array crosses between hosts, and the CPU's collectives would open a port of their own.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # This service would swallow the SIGTERM with which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**arguments)
    except ValueError as error:
        raise InputError(
            f"--distributed found no launcher ({error}); start the command with srun or mpirun "
            "(Open MPI's), or give --coordinator, --processes and --process"
        ) from None
    except RuntimeError as error:
        raise ConnectionError(
            f"the processes could not meet ({error}); give --coordinator HOST:PORT, with the host "
            "of process 0 and a free port"
        ) from None
    with TEAM.sharing_errors():
        # JAX's backend would wait for processes that were counted and never started.
        TEAM.meet({"the number of processes": str(TEAM.size)})
        yield jax.process_index()


def sharing_errors(distributed: bool) -> contextlib.AbstractContextManager[None]:
    """Under `distributed`, an error in this block stops the other processes too."""
    has_joined = distributed and jax.distributed.is_initialized()
    return TEAM.sharing_errors() if has_joined else contextlib.nullcontext()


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
