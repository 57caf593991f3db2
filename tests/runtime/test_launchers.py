"""What each launcher's variables come to. Nothing here starts JAX's runtime or its detection."""

import importlib.util
import os

import pytest

import sptsjax as sx
from sptsjax.runtime.launchers import joining_arguments

SLURM = {"SLURM_NTASKS": "2", "SLURM_PROCID": "1", "SLURM_LOCALID": "0"}
OPEN_MPI_5 = {
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_RANK": "3",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
}
OPEN_MPI_4 = OPEN_MPI_5 | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:5000"}
ADDRESS = "127.0.0.1:7777"


@pytest.fixture
def under(monkeypatch):
    def under(variables, coordinator=None, has_mpi4py=False):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", variables)
            patch.setattr(importlib.util, "find_spec", lambda name: has_mpi4py)
            return joining_arguments(coordinator, None, None)

    return under


@pytest.mark.parametrize("variables", [SLURM, OPEN_MPI_4, SLURM | OPEN_MPI_4])
def test_what_every_jax_detects_is_left_to_it(under, variables):
    assert under(variables) == {}


@pytest.mark.parametrize(
    ("variables", "coordinator", "place"),
    [
        (SLURM, ADDRESS, (2, 1, [0])),
        (OPEN_MPI_4, ADDRESS, (4, 3, [1])),
        (SLURM | OPEN_MPI_5, ADDRESS, (4, 3, [1])),
        (OPEN_MPI_5 | {"JAX_COORDINATOR_ADDRESS": ADDRESS}, None, (4, 3, [1])),
        (OPEN_MPI_5 | {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, None, (4, 3, [1])),
    ],
)
def test_with_an_address_the_launcher_gives_the_rest(under, variables, coordinator, place):
    found = under(variables, coordinator)
    assert (found["num_processes"], found["process_id"], found["local_device_ids"]) == place
    assert found["coordinator_address"] == found["coordinator_bind_address"]
    assert found["coordinator_address"].startswith("127.0.0.1:")
    assert found["cluster_detection_method"] == "deactivate"


@pytest.mark.parametrize("variables", [OPEN_MPI_5, SLURM | OPEN_MPI_5])
def test_open_mpi_5_on_several_hosts_needs_mpi4py_or_an_address(under, variables):
    assert under(variables, has_mpi4py=True) == {"cluster_detection_method": "mpi4py"}
    with pytest.raises(sx.InputError, match=r"Open MPI 5 .* --coordinator"):
        under(variables)
