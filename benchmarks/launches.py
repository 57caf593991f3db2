"""Compile rounds for an H100, with no GPU, and count their launches and instructions.

    JAX_PLATFORMS=cpu python benchmarks/launches.py [POLICY,DIM,ARMS ...]

It needs JAX's CUDA plugin, and CUDA's `ptxas`, `cuobjdump` and `nvdisasm` on PATH. It says nothing
of time or results. It fails if a round that has a kernel leaves anything to a loop of XLA's.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import sptsjax as sx
from sptsjax.benchmark.cells import Cell, problem
from sptsjax.benchmark.tables import print_header, print_row
from sptsjax.compiler.choice import choose_forms
from sptsjax.compiler.kernels import Block
from sptsjax.compiler.launches import ROUNDS_AHEAD
from sptsjax.runtime import signature
from sptsjax.runtime.program import Program
from sptsjax.runtime.source import Configuration
from sptsjax.simulation import batching, in_place
from sptsjax.simulation.recurrence import SimulatedRun
from sptsjax.specs.catalog import POLICIES

BLOCK = Block(16, 4096, "gpu")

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


def launches_a_round(text):
    """The mean over a group of rounds, the draws that it makes ahead included."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.S | re.M))

    def loops(body):
        for line in re.findall(r" while\(.*", body):
            known = re.search(r'known_trip_count":\{"n":"(\d+)', line)
            yield bodies[re.search(r"body=%?([\w.-]+)", line)[1]], int(known[1]) if known else 0

    def launches(body):
        own = len(re.findall(r" (?:fusion|copy|custom-call)\(", body))
        return own + sum(turns * launches(inner) for inner, turns in loops(body))

    (group,) = (
        body
        for outer in bodies.values()
        for body, known in loops(outer)
        if not known and any(turns == ROUNDS_AHEAD for _, turns in loops(body))
    )
    return round(launches(group) / ROUNDS_AHEAD, 1)


def machine_code(folder, kernel):
    """Its registers, the bytes that it spills, and the length of each loop, innermost first."""
    (ptx,) = Path(folder).glob(f"{kernel}*.ptx")
    binary = ptx.with_suffix(".cubin")
    command = ["ptxas", "-v", "-arch=sm_90a", ptx, "-o", binary]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    code = subprocess.check_output(["cuobjdump", "-sass", binary], text=True)
    jumps = re.findall(r"/\*([0-9a-f]{4,})\*/[^;]*BRA (?:\S+, )?0x([0-9a-f]+)", code)
    lengths = sorted((int(at, 16) - int(target, 16)) // 16 + 1 for at, target in jumps)
    usage = (re.search(rf"(\d+) {what}", report)[1] for what in ("registers", "bytes spill stores"))
    return *usage, [length for length in lengths if length > 40]


def kernels(text, folder):
    *usage, playing = machine_code(folder, "play")
    launches = f"{text.count(' custom-call(')} a call"
    return launches, *usage, playing[:-1], machine_code(folder, "draw")[-1]


def describe(cell):
    grid, env = problem(cell)
    (shape,) = signature.group({"": Configuration(next(iter(grid))[1], env, {})})
    devices, began = h100().devices, time.perf_counter()
    form = choose_forms(SimulatedRun(shape), devices[0])[0]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MOSAIC_GPU_DUMP_TO=folder, MOSAIC_GPU_DUMP_PTX="1")
        text = Program(form, "", BLOCK, np.array([devices])).lower().compile().as_text()
        seconds = f"{time.perf_counter() - began:.1f}"
        if form.name != "kernel":
            return form.name, seconds, f"{launches_a_round(text)} a round", "", "", "", ""
        assert " while(" not in text
        return form.name, seconds, *kernels(text, folder)


def describe_simulate(cell):
    """A `vmap` of `simulate`. With no card there can be no trial, so the kernel skips it."""
    grid, env = problem(cell)
    (device,), began = h100().devices, time.perf_counter()
    on_it = jax.sharding.make_single_device_sharding(device)
    keys = jax.ShapeDtypeStruct((BLOCK.runs, 2), np.uint32, sharding=on_it)
    traces = jax.vmap(lambda key: sx.simulate(key, next(iter(grid))[1], env, 10_000))
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(batching, "_local_devices", lambda platform: [device]),
        mock.patch.object(in_place, "first_that_works", lambda programs, conditions: programs[0]),
    ):
        os.environ.update(MOSAIC_GPU_DUMP_TO=folder, MOSAIC_GPU_DUMP_PTX="1")
        text = jax.jit(traces).lower(keys).compile().as_text()
        return "kernel, in simulate", f"{time.perf_counter() - began:.1f}", *kernels(text, folder)


def main():
    cells = [Cell(policy=name, arms=arms) for arms in (2, 6) for name in POLICIES]
    cells += [Cell(dim=20), Cell(dim=20, arms=10), Cell(dim=40, arms=10)]
    if asked := [argument.split(",") for argument in sys.argv[1:]]:
        cells = [Cell(policy=name, dim=int(dim), arms=int(arms)) for name, dim, arms in asked]
    loops = "instructions in the loops that play", "and that draw"
    titles = "form", "compile (s)", "launches", "registers", "bytes spilled", *loops
    print_header("policy", "d", "arms", *titles)
    rows = [(describe, cell) for cell in cells] + ([] if asked else [(describe_simulate, cells[0])])
    # A process compiles each kernel once, so a row that shared one would find no code to read.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for row_of, cell in rows:
            print_row(cell.policy, cell.dim, cell.arms, *pool.submit(row_of, cell).result())


if __name__ == "__main__":
    main()
