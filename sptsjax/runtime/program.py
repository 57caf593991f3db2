"""The compiled program of one recurrence: it starts a block of lanes, and advances it."""

import functools
import warnings
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled, Lowered, Wrapped

from sptsjax.compiler.forms import ArrayForm, Form
from sptsjax.compiler.fusion import Options, check_options
from sptsjax.compiler.kernels import Block
from sptsjax.compiler.launches import Arrays
from sptsjax.compiler.recurrence import Carry
from sptsjax.core.types import Leaves, PyTree, Table
from sptsjax.rounds.keys import as_key, seed_words
from sptsjax.runtime import cache
from sptsjax.runtime.tasks import Device

STOPS_PER_CALL = 64
RECORDED_PER_CALL = 2**22  # numbers, where fewer stops can keep them to this
ACCELERATOR_RECORDED_PER_CALL = 2**26

EVERYWHERE = PartitionSpec()
KEYS = PartitionSpec("runs")
STATE = PartitionSpec(None, "runs")
RECORDS = PartitionSpec(None, None, None, "runs")


class Program:
    """Every device advances one `block`; together they hold `runs` runs of each swept value.

    `code` is the recurrence's fingerprint.
    """

    def __init__(self, form: Form, code: str, block: Block, devices: Sequence[Device]) -> None:
        self.form, self.recurrence, self.block = form, form.recurrence, block
        self.runs = block.runs * len(devices)
        self.mesh = Mesh(np.array(devices), ("runs",))
        self.devices = devices
        self.stride = 8  # rounds to a call, which the caller adapts to the pace it sees
        self._code, self._records = code, self.recurrence.traced.records
        most = RECORDED_PER_CALL if block.platform == "cpu" else ACCELERATOR_RECORDED_PER_CALL
        numbers = block.values * block.runs * sum(x.size for x in self._records.values())
        self.stops_per_call = max(1, min(STOPS_PER_CALL, most // numbers))

    def compile(self) -> None:
        """Compile, or find in the cache. A step that XLA rejects takes the array form."""
        self._first_carry = self._compiled(self._lower_start, {})
        self._run_keys = self._compiled(self._lower_keys, {})
        try:
            options = self.form.cpu_options if self.devices[0].platform == "cpu" else {}
            self._advance = self._compiled(self.lower, options)
        except Exception as reason:
            if isinstance(self.form, ArrayForm):
                raise
            warnings.warn(
                "the fast form of this round did not compile, so the sweep takes the slower array "
                f"form, with the same results: {reason!r:.200}",
                RuntimeWarning,
                stacklevel=1,
            )
            self.form = ArrayForm(self.recurrence)
            self.compile()

    def _compiled(self, lower: Callable[[], Lowered], options: Options) -> Compiled:
        def build() -> Compiled:
            if options:
                check_options(options)
            return lower().compile(options)

        lanes = self.recurrence.swept, self.recurrence.kept_leaves, self.block, self.stops_per_call
        identity = self._code, self.form.name, lanes, lower.__name__, options
        return cache.compiled(identity, self.devices, build)

    def start(self, settings: Leaves) -> tuple[Arrays, Arrays]:
        """These settings on the devices, and the state of their lanes before the first step."""
        settings = jax.device_put(settings, NamedSharding(self.mesh, EVERYWHERE))
        carry = jax.device_get(self._first_carry(settings))
        return settings, self.place(self._for_every_run(carry))

    def place(self, state: Leaves) -> Arrays:
        return jax.device_put(state, NamedSharding(self.mesh, STATE))

    def keys(self, seed: int, first_run: int) -> Array:
        return self._run_keys(seed_words(seed), np.uint32(first_run))

    def advance(
        self, settings: Arrays, keys: Array, state: Arrays, t: int, stops: Sequence[int]
    ) -> tuple[Arrays, Table]:
        """Go on from step t. Each record has the axes (values, runs, stops), and then its own."""
        padded = np.zeros(self.stops_per_call + 1, np.int32)
        padded[: len(stops) + 1] = t, *stops
        state, records = self._advance(settings, keys, state, padded, np.int32(len(stops)))
        by_lane = (np.asarray(x)[: len(stops)].transpose(2, 3, 0, 1) for x in records)
        return state, {
            name: x.reshape(x.shape[:3] + like.shape)
            for (name, like), x in zip(self._records.items(), by_lane)
        }

    def lower(self, platforms: tuple[str, ...] | None = None) -> Lowered:
        advance = functools.partial(_advance, self.form, self.block)
        inputs, outputs = (EVERYWHERE, KEYS, STATE, EVERYWHERE, EVERYWHERE), (STATE, RECORDS)
        if len(self.devices) > 1:
            advance = jax.shard_map(
                advance, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            )
        blank = jax.tree.map(
            lambda x: np.zeros((self.block.values, *x.shape), x.dtype), self.recurrence.carry
        )
        arguments = (
            self._settings_shapes(),
            np.zeros((self.runs, 2), np.uint32),
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._for_every_run(blank)],
            np.zeros(self.stops_per_call + 1, np.int32),
            np.int32(0),
        )
        traced = self._jit(advance, inputs, outputs).trace(*arguments)
        return traced.lower(lowering_platforms=platforms)

    def _lower_start(self) -> Lowered:
        def start(settings: Arrays) -> Arrays:
            # As leaves, because the cache would have to pickle the classes of a tree.
            return jax.tree.leaves(self.recurrence.over_values(self.recurrence.start, settings))

        return self._jit(start, EVERYWHERE, EVERYWHERE).lower(self._settings_shapes())

    def _lower_keys(self) -> Lowered:
        def keys(seed: Array, first: Array) -> Array:
            runs = first + jnp.arange(self.runs, dtype=jnp.uint32)
            return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(as_key(seed), runs))

        return self._jit(keys, EVERYWHERE, KEYS).lower(seed_words(0), np.uint32(0))

    def _jit(self, function: Callable[..., PyTree], inputs: PyTree, outputs: PyTree) -> Wrapped:
        ins, outs = jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), (inputs, outputs))
        return jax.jit(function, in_shardings=ins, out_shardings=outs)

    def _settings_shapes(self) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct((self.block.values if swept else 1, *like.shape), like.dtype)
            for like, swept in zip(self.recurrence.settings, self.recurrence.swept)
        ]

    def _for_every_run(self, carry: Carry) -> Arrays:
        def repeat(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x[:, None], (len(x), self.runs, *x.shape[1:]))

        return self.form.pack(jax.tree.map(repeat, carry), self.block)


def _advance(
    form: Form,
    block: Block,
    settings: Arrays,
    keys: Array,
    state: Arrays,
    stops: Array,
    count: Array,
) -> tuple[Arrays, Arrays]:
    stepper = form.prepare(settings, keys, block)

    def to_stop(index: Array, carry: tuple[Arrays, Arrays]) -> tuple[Arrays, Arrays]:
        state, records = carry
        state = stepper.play(state, stops[index] + 1, stops[index + 1])
        rows = stepper.record(state, stops[index + 1])
        return state, [lax.dynamic_update_index_in_dim(*x, index, 0) for x in zip(records, rows)]

    blank = [
        jnp.zeros((len(stops) - 1, like.size, block.values, block.runs), like.dtype)
        for like in form.recurrence.traced.records.values()
    ]
    return lax.fori_loop(jnp.int32(0), count, to_stop, (state, blank))
