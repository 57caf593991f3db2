import errno
import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import sptsjax as sx
from sptsjax.runtime import loop, program
from sptsjax.simulation import simulator
from sptsjax.store.folder import Store
from sptsjax.sweeps import resources
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.plan import make_plan

ROOT = Path(__file__).parents[2]
VALUES = [0.1, 0.1 + 0.2]
RUNS, HORIZON = 32, 200


def plan(v=VALUES, policy=None, env=None, name="semi", **options):
    policies = {name: sx.grid(policy or sx.SemiparametricTS(), v=v)}
    options = {"runs": RUNS, "horizon": HORIZON, "records": 10} | options
    return make_plan(policies, env or sx.kim_paik(), **options)


def run(folder, **changes):
    """The results, and how many runs had to be computed for them."""
    with Execution(plan(**changes), folder) as running:
        running.compute()
        return next(iter(running.results().values())), running.loop.rounds_played / HORIZON


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture(scope="module", autouse=True)
def two_workers():
    """So that these sweeps have two tasks on any machine, and share their programs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulator, "usable_cores", lambda: 2)
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return folder, run(folder)[0]


@pytest.fixture
def expected(original):
    return original[1]


@pytest.fixture
def folder(original, tmp_path):
    return Path(shutil.copytree(original[0], tmp_path / "store"))


def test_a_store_gives_back_its_results_and_values_exactly(folder, expected):
    loaded = sx.load(folder)
    xr.testing.assert_identical(loaded["semi"], expected)
    xr.testing.assert_identical(run(None)[0], expected)
    assert loaded["semi"]["v"].to_numpy().tolist() == [0.1, 0.30000000000000004]
    assert {"versions", "device", "dtype", "spec"} <= loaded.provenance[0].keys()


def test_the_same_sweep_again_computes_and_writes_nothing(folder, expected):
    before = contents(folder)
    results, computed = run(folder)
    xr.testing.assert_identical(results, expected)
    assert (computed, contents(folder)) == (0, before)


@pytest.mark.parametrize(
    ("more", "new_runs"),
    [
        ({"runs": 2 * RUNS}, 2 * RUNS),
        ({"v": [0.05, *VALUES, 0.5]}, 2 * RUNS),
        ({"v": [0.1]}, 0),
        ({"v": 0.1}, 0),
        ({"name": "renamed"}, 0),
    ],
)
@pytest.mark.slow
def test_extending_computes_only_what_is_new(folder, expected, more, new_runs):
    results, computed = run(folder, **more)
    assert computed == new_runs
    xr.testing.assert_identical(results, run(None, **more)[0])
    kept = sx.load(folder)["semi"].sel(v=VALUES, run=range(RUNS))
    xr.testing.assert_identical(kept, expected)


def test_a_run_is_the_same_whatever_the_grid_and_the_run_count(expected):
    alone, _ = run(None, v=[0.1], runs=range(17, 20))
    xr.testing.assert_identical(alone, expected.sel(v=[0.1], run=[17, 18, 19]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed is 0 there, and 1 now"),
        ({"horizon": 300}, "horizon is 200 there, and 300 now"),
        ({"records": 5}, "records is 10 there, and 5 now"),
        ({"dtype": "float64"}, "dtype is 'float32' there"),
        ({"policy": sx.SemiparametricTS(ridge=2)}, "ridge of policy 'semi' is 1.0 there"),
        ({"policy": sx.LinearTS()}, "type of policy 'semi' is 'SemiparametricTS' there"),
        ({"env": sx.kim_paik(noise_sd=0.2)}, "noise.sd of environment is 0.1 there"),
        ({"env": sx.kim_paik(case="i"), "name": "other"}, "confounder.type of environment"),
        ({"env": sx.grid(sx.kim_paik, noise_sd=[0.1, 0.2]), "name": "other"}, "swept fields"),
    ],
)
def test_a_conflict_is_named_and_leaves_the_store_untouched(folder, change, message):
    before = contents(folder)
    with pytest.raises(sx.InputError, match=message):
        run(folder, **change)
    assert contents(folder) == before


@pytest.mark.parametrize("v", [VALUES, [0.7]], ids=["same values", "other values"])
def test_changed_code_is_never_answered_from_old_results(tmp_path, v):
    def drifting(slope):
        slopes = np.array([slope], np.float32)  # which no field or description shows
        return sx.kim_paik().replace(confounder=lambda key, situation: slopes[0] * situation.t)

    for _ in range(2):  # an equal function is the same code
        with Execution(plan(env=drifting(0.1)), tmp_path):
            pass
    with pytest.raises(sx.InputError, match="the code of the environment has changed"):
        run(tmp_path, env=drifting(0.2), v=v)


def test_a_second_command_is_refused_while_the_first_runs(tmp_path, expected):
    with Execution(plan(), tmp_path) as first:
        with pytest.raises(sx.InputError, match="another command is running"):
            run(tmp_path, runs=100)
        first.compute()
    xr.testing.assert_identical(sx.load(tmp_path)["semi"], expected)


def test_an_unfinished_store_opens_and_a_torn_block_is_computed_again(folder, expected):
    block = min(folder.glob("blocks/*.npz"))
    block.write_bytes(block.read_bytes()[:-100])
    (torn := block.with_name(f"{block.name}.0123abcd.partial")).write_bytes(b"PK")
    (users := folder / "notes.partial").write_text("mine")
    assert sx.load(folder).summary()["runs"].tolist() == [RUNS // 2] * 2
    results, computed = run(folder)
    xr.testing.assert_identical(results, expected)
    assert (computed, torn.exists(), users.exists()) == (RUNS, False, True)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(place=st.integers(-450, 200) | st.integers(0, 4000), bit=st.integers(0, 7))
def test_a_flipped_bit_never_changes_a_result(original, place, bit):
    source, copy = min(original[0].glob("blocks/*.npz")), original[0].parent / "flipped"
    (copy / "blocks").mkdir(parents=True, exist_ok=True)
    content = bytearray(source.read_bytes())
    content[place % len(content)] ^= 1 << bit
    (copy / "blocks" / source.name).write_bytes(content)
    for block in Store(copy).blocks():
        np.testing.assert_equal(block, next(Store(original[0]).blocks()))


def test_loading_runs_no_code(folder, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for block in folder.glob("blocks/*.npz"):
        with np.load(block) as arrays:
            changed = dict(arrays, regret=np.array([Touches()]))
        np.savez(block, **changed)
    assert sx.load(folder).summary()["runs"].tolist() == [0, 0]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("manifest", "message"),
    [("{", "not a sweep's manifest"), (json.dumps({"format_version": 99}), "upgrade sptsjax")],
)
def test_a_foreign_manifest_is_neither_read_nor_replaced(tmp_path, manifest, message):
    (tmp_path / "manifest.json").write_text(manifest)
    for attempt in (sx.load, run):
        with pytest.raises(sx.InputError, match=message):
            attempt(tmp_path)
    assert (tmp_path / "manifest.json").read_text() == manifest


def fill_the_disk(monkeypatch, after):
    """Checkpoint at every record, and fail every write but the first few."""
    writes = iter(range(10**6))

    def fsync(descriptor):
        if next(writes) >= after:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("SPTSJAX_CACHE", "")  # saving programs would use up those writes
    monkeypatch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
    monkeypatch.setattr(program, "STOPS_PER_CALL", 1)
    monkeypatch.setattr(os, "fsync", fsync)


def test_a_full_disk_loses_only_the_rounds_since_a_checkpoint(tmp_path, expected, monkeypatch):
    with monkeypatch.context() as patch:
        fill_the_disk(patch, after=6)
        with pytest.raises(OSError, match=r"No space left on device.*checkpoints"):
            run(tmp_path)
    assert not list(tmp_path.glob("blocks/*"))
    saved = [int(np.load(path)["t"]) for path in tmp_path.glob("checkpoints/*")]
    assert 0 < max(saved) < HORIZON

    results, computed = run(tmp_path)
    xr.testing.assert_identical(results, expected)
    assert computed == pytest.approx(2 * RUNS - RUNS * sum(saved) / HORIZON)
    assert not list(tmp_path.glob("checkpoints/*"))


def test_checkpoints_without_their_manifest_are_not_trusted(tmp_path, expected, monkeypatch):
    fill_the_disk(monkeypatch, after=4)
    with pytest.raises(OSError, match="No space"):
        run(tmp_path)
    (tmp_path / "manifest.json").unlink()
    with pytest.raises(sx.InputError, match="use another folder"):
        run(tmp_path, seed=1)


def test_a_resumed_search_cuts_its_stages_into_the_same_tasks(tmp_path):
    def search():
        with Execution(plan(runs=64), tmp_path) as running:
            for runs in (range(32), range(64)):
                running.compute(dict.fromkeys(running.plan.schema.configurations, runs))
        return set(tmp_path.glob("blocks/*"))

    blocks = search()
    last = max(Store(tmp_path).blocks(), key=lambda block: block.task.runs.start)
    (tmp_path / "blocks" / f"{last.task.name}.npz").unlink()
    assert search() == blocks


def test_a_sweep_too_large_for_the_disk_or_the_job_writes_nothing(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(sx.InputError, match=r"of disk, and .* has 1\.0 kB free"):
        run(tmp_path / "out")

    (tmp_path / "job" / "step").mkdir(parents=True)
    (tmp_path / "job" / "memory.max").write_text("300000000\n")
    (tmp_path / "job" / "step" / "memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "cgroup")
    with pytest.raises(sx.InputError, match=r"of memory, and this machine has 300\.0 MB"):
        run(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and a limit on file size")
@pytest.mark.slow
def test_killed_at_random_moments_a_sweep_resumes_to_the_same_bits(tmp_path):
    script = importlib.util.spec_from_file_location("crash_test", ROOT / "scripts/crash_test.py")
    script.loader.exec_module(crash := importlib.util.module_from_spec(script))
    (tmp_path / "spec.toml").write_text(crash.SPEC.replace("[2, 6]", "2").replace("40_", "8_"))
    outcome = crash.crash_test(tmp_path / "spec.toml", tmp_path, kills=3)
    assert (outcome.kills, outcome.identical) == (3, outcome.sweeps)
