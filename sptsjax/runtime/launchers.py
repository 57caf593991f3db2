"""The arguments of `jax.distributed.initialize`, from a command's options and its launcher."""

import importlib.util
import os
import re
import zlib
from typing import Any, NamedTuple

from sptsjax.core import checks
from sptsjax.core.errors import InputError

FIRST_PORT, PORTS = 61_440, 4096  # the range from which JAX picks


class Launcher(NamedTuple):
    """The names of the variables that a launcher sets."""

    processes: str
    process: str
    local_process: str

    def is_present(self) -> bool:
        return all(name in os.environ for name in self)

    def place(self) -> dict[str, Any]:
        processes, process, local = (int(os.environ[name]) for name in self)
        return {"num_processes": processes, "process_id": process, "local_device_ids": [local]}


OPEN_MPI = Launcher("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
SLURM = Launcher("SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


def joining_arguments(
    coordinator: str | None, processes: int | None, process: int | None
) -> dict[str, Any]:
    """An empty result leaves everything to JAX, which knows Slurm, Open MPI 4 and TPU pods."""
    if coordinator is not None and processes is not None and process is not None:
        return _at(coordinator) | {
            "num_processes": checks.integer("--processes", processes, 1),
            "process_id": checks.integer("--process", process, 0, processes - 1),
        }
    # Within a Slurm job, mpirun's processes inherit Slurm's numbers for mpirun's own daemons.
    launcher = next((each for each in (OPEN_MPI, SLURM) if each.is_present()), None)
    if (processes, process) != (None, None) or (coordinator is not None and launcher is None):
        raise InputError(
            "give --coordinator, --processes and --process together; under srun or Open MPI's "
            "mpirun, give --coordinator alone or none of them"
        )
    if coordinator is not None and launcher is not None:
        return _at(coordinator) | launcher.place()
    if launcher is OPEN_MPI and "OMPI_MCA_orte_hnp_uri" not in os.environ:
        return _open_mpi_5()
    return {}


def _open_mpi_5() -> dict[str, Any]:
    """It publishes no address. JAX 0.10 does not see it at all, and JAX 0.12 needs mpi4py."""
    place = OPEN_MPI.place()
    if address := os.environ.get("JAX_COORDINATOR_ADDRESS"):
        return _at(address) | place
    if os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == os.environ[OPEN_MPI.processes]:
        job = zlib.crc32(os.environ.get("PMIX_NAMESPACE", "").encode())
        port = os.environ.get("JAX_COORDINATOR_PORT", FIRST_PORT + job % PORTS)
        return _at(f"127.0.0.1:{port}") | place
    if importlib.util.find_spec("mpi4py"):
        return {"cluster_detection_method": "mpi4py"}
    raise InputError(
        "Open MPI 5 does not tell its processes where process 0 is; add --coordinator HOST:PORT, "
        "with the first host's name and a free port, or install mpi4py"
    )


def _at(coordinator: str) -> dict[str, Any]:
    address = re.fullmatch(r"\S+:(\d{1,5})", coordinator)
    if not address or not 0 < int(address[1]) < 2**16:
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator!r}")
    return {
        "coordinator_address": coordinator,
        # JAX's default is every interface.
        "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        "cluster_detection_method": "deactivate",
    }
