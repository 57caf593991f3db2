"""Kill a sweep at random moments and fail one of its writes, then compare it with an unbroken run.

    python scripts/crash_test.py [--kills 20]

It exits with status 1 unless every resumed sweep is identical, bit for bit. It needs POSIX.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import sptsjax as sx

SPEC = """
runs = 1000
horizon = 40_000

[environment]
type = "kim-paik"
arms = [2, 6]

[policies.semi]
type = "semiparametric-ts"
v = [0.05, 0.1]
"""

# The real command, but always writing a checkpoint, so that kills land in the middle of writes.
COMMAND = """
import resource, sys
from sptsjax.cli import main
from sptsjax.runtime import loop

loop.SECONDS_PER_CHECKPOINT = 0
if largest := int(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
sys.exit(main(["sweep", sys.argv[2], "--out", sys.argv[3]]))
"""
LARGEST_FILE = 10_000  # bytes; enough for the manifest, and not for a checkpoint


class Outcome(NamedTuple):
    kills: int
    with_checkpoint: int  # kills that left a task half done
    sweeps: int  # that were broken and then finished
    identical: int


def start(spec: Path, folder: Path, largest_file: int = 0) -> subprocess.Popen:
    command = [sys.executable, "-c", COMMAND, str(largest_file), str(spec), str(folder)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def require(process: subprocess.Popen, *statuses: int) -> str:
    _, errors = process.communicate()
    if process.returncode not in statuses:
        raise RuntimeError(f"the sweep ended with status {process.returncode}:\n{errors}")
    return errors


def last_write(folder: Path) -> int:
    checkpoints = folder / "checkpoints"
    return checkpoints.stat().st_mtime_ns if any(checkpoints.glob("*")) else 0


def wait_for_a_write(process: subprocess.Popen, folder: Path) -> None:
    before = last_write(folder)
    while process.poll() is None and last_write(folder) == before:
        time.sleep(0.001)


def bits(folder: Path) -> list[bytes]:
    arrays = [x.to_numpy().tobytes() for data in sx.load(folder).values() for x in data.values()]
    return [*arrays, (folder / "summary.csv").read_bytes()]


def crash_test(spec: Path, scratch: Path, kills: int, seed: int = 0) -> Outcome:
    rng, unbroken = random.Random(seed), scratch / "unbroken"
    began, process = time.monotonic(), start(spec, unbroken)
    wait_for_a_write(process, unbroken)
    starting = time.monotonic() - began
    require(process, 0)
    working = time.monotonic() - began - starting

    folders, killed, with_checkpoint = [scratch / "broken0"], 0, 0
    if "File too large" not in (errors := require(start(spec, folders[0], LARGEST_FILE), 1)):
        raise RuntimeError(f"the sweep failed, but not in a write:\n{errors}")
    while killed < kills:
        process = start(spec, folders[-1])
        if killed % 5 == 4:
            time.sleep(rng.uniform(0, starting))
        else:
            wait_for_a_write(process, folders[-1])
            time.sleep(rng.uniform(0, working / kills))
        process.kill()
        require(process, 0, -signal.SIGKILL)
        if process.returncode == 0:  # it finished first, so the other kills need a new sweep
            folders.append(scratch / f"broken{len(folders)}")
            if len(folders) > 3 * kills:
                raise RuntimeError("the sweep keeps finishing before it is killed")
        else:
            killed += 1
            with_checkpoint += any(folders[-1].glob("checkpoints/*.npz"))
    require(start(spec, folders[-1]), 0)
    identical = sum(bits(folder) == bits(unbroken) for folder in folders)
    return Outcome(killed, with_checkpoint, len(folders), identical)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    parser.add_argument("--spec", type=Path, help="a spec of your own")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (default := Path(scratch, "spec.toml")).write_text(SPEC)
        outcome = crash_test(
            arguments.spec or default, Path(scratch), arguments.kills, arguments.seed
        )
    print(f"1 failed write and {outcome.kills} kills, {outcome.with_checkpoint} within a task")
    print(
        f"{outcome.identical} of {outcome.sweeps} resumed sweeps are identical to an unbroken one"
    )
    return int(outcome.identical < outcome.sweeps)


if __name__ == "__main__":
    sys.exit(main())
