"""Compile the two-armed round for an H100, with no GPU, and count what it launches.

    JAX_PLATFORMS=cpu python benchmarks/launches.py

It needs the `cuda` extra, and that extra's `ptxas` on PATH. It says nothing of time or results.
"""

import re

from jax.experimental import topologies
from measure import print_header, print_row

import sptsjax as sx
from sptsjax.compiler.forms import choose_form
from sptsjax.compiler.kernels import Block
from sptsjax.runtime import signature
from sptsjax.runtime.program import Program
from sptsjax.runtime.source import Configuration
from sptsjax.simulation.recurrence import SimulatedRun
from sptsjax.specs.catalog import POLICIES

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}


def h100():
    device = " ".join(f"{key}: {value}" for key, value in H100.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {device} }}"
    )
    return topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")


def innermost_loop(text):
    bodies = [
        re.search(rf"^%?{re.escape(name)} .*?^}}", text, re.S | re.M).group()
        for name in re.findall(r"body=%?([\w.-]+)", text)
    ]
    return max((body for body in bodies if " while(" not in body), key=len)


def main():
    print_header("policy", "kernels", "copies", "library calls")
    for name, kind in POLICIES.items():
        (shape,) = signature.group({name: Configuration(kind(), sx.kim_paik(2), {})})
        program = Program(
            choose_form(SimulatedRun(shape)), "", Block(16, 8192, "gpu"), h100().devices
        )
        body = innermost_loop(program.lower().compile().as_text())
        print_row(name, *(body.count(f" {op}(") for op in ("fusion", "copy", "custom-call")))


if __name__ == "__main__":
    main()
