"""How many values and runs one compiled call advances, and how devices share them."""

import math
from collections.abc import Sequence

import numpy as np

from sptsjax.compiler.forms import COLUMN_RUNS, ColumnForm, Form, ScalarForm
from sptsjax.compiler.kernels import Block
from sptsjax.compiler.stacks import MOST_HELD
from sptsjax.core.types import Device
from sptsjax.runtime.tasks import even_size

VECTOR = 16  # float32 lanes in the widest CPU register
CPU_LANES = 512  # fewer pay too much for each kernel's call, and more leave the cache
LARGE_ROUND = 9000  # scalar operations
CPU_ARRAY_BYTES, COLUMN_BYTES = 2**22, 2**23

WARP, THREAD_BLOCK = 32, 128
ACCELERATOR_LANES = 2**16  # twice what an H100 runs at once; more would leave the host idle
ACCELERATOR_RESULT_BYTES = 2**28  # of a block
# What a block costs besides its lanes, counted in lanes.
RUN_COST = 2  # the draws
VALUE_COST = 30  # the host's work on its settings and results
BLOCK_COST = 2000  # launches, and a file


def arrange(devices: Sequence[Device], values: int, runs: int) -> np.ndarray:
    """The devices as a grid of (values, runs). Values share draws, so they are split last."""

    def work_of_each(rows: int) -> int:
        columns = len(devices) // rows
        return (-(-values // rows) + RUN_COST) * even_size(-(-runs // columns), runs, VECTOR)

    rows = min((n for n in range(1, len(devices) + 1) if len(devices) % n == 0), key=work_of_each)
    return np.array(devices).reshape(rows, -1)


def cpu_block(form: Form, lane_bytes: int, values: int, runs: int, workers: int) -> Block:
    """The largest block that suits a core and leaves work for every worker."""
    held, touched, _ = form.recurrence.footprint
    if touched < held:  # the rest of a stack does not crowd the cache
        lane_bytes = 16 * touched
    if isinstance(form, ColumnForm):
        fitting, shares = COLUMN_BYTES // (COLUMN_RUNS * lane_bytes), -(-runs // COLUMN_RUNS)
        fitting = min(fitting, MOST_HELD // (COLUMN_RUNS * held))
        width = even_size(values, max(1, min(fitting, values * shares // workers)))
        return Block(width, COLUMN_RUNS)
    lanes, vector = min(CPU_LANES, CPU_ARRAY_BYTES // lane_bytes, MOST_HELD // held), 1
    if isinstance(form, ScalarForm):
        # Where the state outgrows the first cache, a power of two would crowd a few sets.
        crowded = len(form.step.nodes) > LARGE_ROUND and runs >= 6 * VECTOR
        lanes, vector = CPU_LANES, 3 * VECTOR if crowded else VECTOR
    lanes = max(vector, min(lanes, -(-values * max(runs, vector) // workers)))
    # Values come first, because they share the cost of drawing contexts and noise.
    width = even_size(values, lanes // vector)
    rows = -(-values // width)
    most = min(lanes // width, even_size(runs, -(-runs * rows // workers), vector))
    return Block(width, even_size(runs, most, vector))


def accelerator_lanes(device: Device, lane_bytes: int, result_bytes: int) -> int:
    """The most that a block may have, given what one lane needs to run and to keep."""
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**32)
    memory = 2 ** int(math.log2(memory))  # hosts differ a little, and must plan alike
    fitting = memory // (8 * lane_bytes), ACCELERATOR_RESULT_BYTES // result_bytes
    return max(1, min(ACCELERATOR_LANES, *fitting))


def accelerator_block(platform: str, lanes: int, values: int, runs: int, processes: int) -> Block:
    """The block of at most `lanes` with which the busiest process has the least to do."""

    def cost(block: Block) -> int:
        tasks = -(-values // block.values) * -(-runs // block.runs)
        each = (block.values + RUN_COST) * (block.runs + VALUE_COST) + BLOCK_COST
        return -(-tasks // processes) * each

    fewest = -(-values * runs // lanes) + processes
    counts = {
        *range(1, min(fewest, 256) + 1),
        *(2**k for k in range(max(values, runs).bit_length() + 1)),
    }
    widths = {-(-values // count) for count in counts}
    lengths = {_whole_warps(-(-runs // count)) for count in counts}
    blocks = (Block(x, y, platform) for x in sorted(widths) for y in sorted(lengths))
    return min((block for block in blocks if block.values * block.runs <= lanes), key=cost)


def _whole_warps(runs: int) -> int:
    """So that a few values of these runs fill a whole number of a GPU's thread blocks."""
    unit = THREAD_BLOCK if runs > 16 * THREAD_BLOCK else min(WARP, 2 ** (runs - 1).bit_length())
    return -(-runs // unit) * unit
