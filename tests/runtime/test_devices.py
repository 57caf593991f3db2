import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import jax
import psutil
import pytest
import xarray as xr

import sptsjax as sx
from sptsjax.cli import main
from sptsjax.runtime import hosts

SPEC = """
runs = 100
horizon = 300

[environment]
type = "kim-paik"
arms = 3

[policies.semi]
type = "semiparametric-ts"
v = [0.1, 0.3]
draws = 8
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    path = tmp_path_factory.mktemp("devices") / "spec.toml"
    path.write_text(SPEC)
    return path


@pytest.fixture(scope="module")
def on_one_device(spec):
    assert main(["sweep", str(spec), "--out", str(spec.parent / "one")]) == 0
    return sx.load(spec.parent / "one")["semi"]


def without_proxies():
    """A proxy has no part in talking to this machine."""
    return {k: v for k, v in os.environ.items() if "_proxy" not in k.lower()}


@pytest.fixture
def start():
    started = []

    def start(spec, folder, *arguments, devices=1):
        command = [sys.executable, "-m", "sptsjax", "sweep", spec, "--out", folder, *arguments]
        environment = without_proxies()
        environment["JAX_NUM_CPU_DEVICES"] = str(devices)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(psutil.Popen(command, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def on_loopback():
    """The arguments of two processes, at a port that is free."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return [
        f"--distributed --coordinator {address} --processes 2 --process {i}".split() for i in "01"
    ]


@pytest.mark.slow
def test_four_devices_give_the_same_bits(spec, on_one_device, start, tmp_path):
    printed, _ = start(spec, tmp_path, devices=4).communicate(timeout=300)
    results = sx.load(tmp_path)
    assert results.provenance[0]["devices"] == 4, printed
    xr.testing.assert_identical(results["semi"], on_one_device)


@pytest.mark.slow
def test_two_processes_share_the_work_and_give_the_same_bits(spec, on_one_device, start, tmp_path):
    pair = [start(spec, tmp_path, *arguments) for arguments in on_loopback()]
    listening, deadline = set(), time.monotonic() + 300
    while any(process.poll() is None for process in pair) and time.monotonic() < deadline:
        for process in pair:
            with contextlib.suppress(psutil.Error):
                listening |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
        time.sleep(0.1)
    printed = [process.communicate(timeout=1)[0] for process in pair]
    assert [process.returncode for process in pair] == [0, 0], printed
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}

    shares = [int(re.search(r"Computed ([\d,]+)", text)[1].replace(",", "")) for text in printed]
    assert sum(shares) == 2 * 100 * 300
    assert min(shares) > sum(shares) / 3
    xr.testing.assert_identical(sx.load(tmp_path)["semi"], on_one_device)
    summaries = (folder / "summary.csv" for folder in (tmp_path, spec.parent / "one"))
    assert len({path.read_bytes() for path in summaries}) == 1


@pytest.mark.slow
def test_a_process_that_fails_stops_the_other_with_its_message(spec, start, tmp_path):
    first, second = on_loopback()
    for process in [start(spec, tmp_path, *first), start("absent.toml", tmp_path, *second)]:
        assert "cannot read the spec" in process.communicate(timeout=90)[0]
        assert process.returncode == 2


HOST = """
import json, os, sys, time
import jax
import sptsjax as sx
from sptsjax.sweeps import execution, agreement

address, me = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    address, 2, me, coordinator_bind_address=address, cluster_detection_method="deactivate",
    shutdown_timeout_seconds=1,
)
agreement.SECONDS_TO_SEE_A_MARKER = 0
env = sx.Environment(sx.FixedArms([[0.0], [1.0]]), [1.0])

def attempt(case, job=sx.sweep, policy=sx.Uniform(), env=env, **changes):
    options = {"runs": 4, "horizon": 5, "store": "store", "distributed": True} | changes
    try:
        said = f"{job({'p': policy}, env, **options).summary()['runs'][0]} runs"
    except Exception as error:
        said = str(error)
    print(json.dumps([case, said]), flush=True)

attempt("seed", seed=me)
attempt("runs", runs=4 + me)
attempt("field", policy=sx.Uniform(ridge=1 + me))
attempt("code", env=env.replace(confounder=lambda key, now: me * 1.0))
attempt("folder", store=f"own{me}")
attempt("tuning", job=[sx.sweep, sx.tune][me])
attempt("bad input", runs=4 - 4 * me)
os.environ["SPTSJAX_FORM"] = ["auto", "array"][me]
attempt("form")
del os.environ["SPTSJAX_FORM"]
real = execution.versions
execution.versions = lambda: real() | {"sptsjax": f"9.{me}"}
attempt("version")
execution.versions = real
print(json.dumps(["written", os.path.exists("store/manifest.json")]), flush=True)
attempt("alike")
attempt("nothing left")
if me == 0:
    attempt("exited")
    time.sleep(2)  # a long export, after which JAX's barrier would have timed out
"""


@pytest.mark.slow
def test_hosts_that_differ_stop_and_say_how_and_the_last_may_take_its_time(tmp_path):
    command = [sys.executable, "-c", HOST, on_loopback()[0][2]]
    options = {"cwd": tmp_path, "env": without_proxies(), "stdout": subprocess.PIPE, "text": True}
    pair = [subprocess.Popen([*command, number], **options) for number in "01"]
    try:
        printed = [process.communicate(timeout=120)[0] for process in pair]
    finally:
        for process in pair:
            process.kill()
    first, second = (dict(map(json.loads, text.splitlines())) for text in printed)
    assert [process.returncode for process in pair] == [0, 0]
    assert "process 1 has exited" in first["exited"]
    assert first["written"] is False
    expected = {
        "seed": "seed is 0 on process 0, and 1 on process 1",
        "runs": "runs is range(0, 4) on process 0, and range(0, 5) on process 1",
        "field": "ridge of policy 'p' is 1.0 on process 0, and 2.0",
        "code": "of the environment is",
        "folder": "own1 of process 1 is not the folder",
        "tuning": "tuning is off on process 0",
        "bad input": "runs must be",
        "form": "SPTSJAX_FORM is auto on process 0, and array",
        "version": "sptsjax 9.1 with JAX",
        "alike": "4 runs",
        "nothing left": "4 runs",
    }
    for case, words in expected.items():
        assert words in first[case] and words in second[case], case


@pytest.fixture
def initialize(monkeypatch):
    """Records the calls to a mock of JAX's, which finds no cluster."""
    calls = []

    def mock(**arguments):
        calls.append(arguments)
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", mock)
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    return calls


def test_a_cluster_is_looked_for_only_on_request(spec, on_one_device, initialize, capsys):
    command = ["sweep", str(spec), "--out", str(spec.parent / "one")]
    assert main(command) == main([*command, "--distributed", "--dry-run"]) == 0
    assert main([*command, "--distributed", "--coordinator", "127.0.0.1:5000"]) == 2
    assert initialize == []

    assert main([*command, "--distributed"]) == 2
    assert initialize == [{}]
    assert "start the command with srun or mpirun" in capsys.readouterr().err

    main([*command, *on_loopback()[0]])
    assert initialize[1]["cluster_detection_method"] == "deactivate"
    assert initialize[1]["coordinator_bind_address"].startswith("127.0.0.1:")


def test_hosts_must_have_joined_and_be_alike(monkeypatch):
    with pytest.raises(sx.InputError, match=r"jax\.distributed\.initialize"):
        hosts.position()
    devices = [SimpleNamespace(process_index=i, device_kind="cpu") for i in (0, 0, 1)]
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "devices", lambda: devices)
    with pytest.raises(sx.InputError, match="every process needs the same devices"):
        hosts.position()
