"""How many values and runs one compiled call advances."""

import math

from sptsjax.compiler.forms import Form, ScalarForm
from sptsjax.compiler.kernels import Block
from sptsjax.runtime.tasks import Device, even_size

VECTOR = 16  # float32 lanes in the widest CPU register
CPU_LANES = 512  # fewer pay too much for each kernel's call, and more leave the cache
LARGE_ROUND = 9000  # scalar operations
CPU_ARRAY_BYTES = 2**23
ACCELERATOR_LANES = 2**18


def choose_block(
    form: Form, device: Device, platform: str, lane_bytes: int, values: int, runs: int, workers: int
) -> Block:
    """The largest block that suits the device and leaves work for every worker."""
    vector = 1
    if platform != "cpu":
        memory = (device.memory_stats() or {}).get("bytes_limit", 2**32)
        memory = 2 ** int(math.log2(memory))  # hosts differ a little, and must plan alike
        lanes, workers = min(ACCELERATOR_LANES, memory // (4 * lane_bytes)), 1
    elif isinstance(form, ScalarForm):
        # Where the state outgrows the first cache, a power of two would crowd a few sets.
        crowded = form.operations > LARGE_ROUND and runs >= 6 * VECTOR
        lanes, vector = CPU_LANES, 3 * VECTOR if crowded else VECTOR
    else:
        lanes = min(CPU_LANES, CPU_ARRAY_BYTES // lane_bytes)
    lanes = max(vector, min(lanes, -(-values * runs // workers)))
    # Values come first, because they share the cost of drawing contexts and noise.
    width = even_size(values, lanes // vector)
    rows = -(-values // width)
    most = min(lanes // width, even_size(runs, -(-runs * rows // workers), vector))
    return Block(width, even_size(runs, most, vector), platform)
