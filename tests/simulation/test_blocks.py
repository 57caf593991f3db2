"""Every device and process gets its share of a sweep, and the host only what is due."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sptsjax as sx
from sptsjax.runtime import records
from sptsjax.simulation import blocks, legs
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.plan import make_plan

SHARES = """
import json, sys
import jax, numpy as np, sptsjax as sx
from sptsjax.sweeps.plan import make_plan

def least_share(values, runs, platform, processes, devices):
    policies = sx.grid(sx.Uniform(), ridge=list(1.0 + np.arange(values)))
    plan = make_plan(policies, sx.kim_paik(), runs=runs, horizon=10_000, records=10)
    runner = plan.runner
    runner.platform, runner.devices = platform, jax.devices()[:devices]
    tasks = runner.plan(dict.fromkeys(plan.configurations, [range(runs)]), processes)
    program = runner._groups[0].programs[0]
    lanes = np.zeros((processes, *program.mesh.devices.shape))
    for number, task in enumerate(tasks):
        row = np.arange(len(task.configurations)) // program.block.values
        column = np.arange(len(task.runs)) % program.runs // program.block.runs
        np.add.at(lanes[number % processes], (row[:, None], column), 1)
    assert lanes.sum() == values * runs
    return lanes.min() / lanes.mean()

print(json.dumps({
    f"{size} {platform} {split}": least_share(*size, platform, *split)
    for size in [(10_000, 30), (1, 100_000)]
    for platform in ["cpu", "gpu"]
    for split in [(16, 1), (1, 16), (4, 4)]
}))
"""


@pytest.mark.slow
def test_sixteen_devices_or_processes_share_many_values_or_many_runs():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "16", "JAX_PLATFORMS": "cpu"}
    shares = json.loads(subprocess.check_output([sys.executable, "-c", SHARES], env=environment))
    assert len(shares) == 12
    assert min(shares.values()) >= 0.8, shares


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 2**16), st.integers(1, 10**5), st.integers(1, 10**7), st.integers(1, 64))
def test_an_accelerators_block_fits_and_is_mostly_not_padding(lanes, values, runs, processes):
    block = blocks.accelerator_block("gpu", lanes, values, runs, processes)
    assert block.values * block.runs <= lanes
    assert block.values <= values
    assert block.runs < 2 * runs


@pytest.mark.parametrize("seconds_per_call", [0, 0.1])
def test_an_accelerator_sends_each_record_once(seconds_per_call, monkeypatch):
    policies = sx.grid(sx.EpsilonGreedy(), epsilon=[0.1, 0.5])
    arguments = policies, sx.Environment(sx.FixedArms([[0.0], [1.0]]), [0.3])
    options = {"runs": 30, "horizon": 300, "records": 70}
    expected, sent, assign = sx.sweep(*arguments, **options), [], records._assign

    def counting(table, arrived, stops):
        whole = arrived if arrived.base is None else arrived.base
        sent.append(np.asarray(whole).nbytes)
        assign(table, arrived, stops)

    monkeypatch.setattr(records, "_assign", counting)
    monkeypatch.setattr(legs, "SECONDS_PER_CALL", seconds_per_call)
    plan = make_plan(*arguments, **options)
    if jax.default_backend() == "cpu":
        plan.runner.platform = "gpu"
    with Execution(plan) as execution:
        execution.compute()
    (results,), (wanted,) = execution.results().values(), expected.values()
    np.testing.assert_allclose(results.regret, wanted.regret, atol=1e-4)
    due = sum(x.nbytes for x in results.values())
    assert due <= sum(sent) < 1.1 * due
