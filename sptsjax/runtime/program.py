"""The compiled program of one form: it starts a block of lanes, and advances it."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled, Lowered

from sptsjax.compiler.forms import Form
from sptsjax.compiler.fusion import CPU_OPTIONS, Options, check_options
from sptsjax.compiler.kernels import Block
from sptsjax.compiler.launches import Arrays
from sptsjax.compiler.recurrence import Carry
from sptsjax.core.trees import shapes_of
from sptsjax.core.types import Leaves, PyTree
from sptsjax.rounds.keys import as_key, seed_words
from sptsjax.runtime import cache

STOPS_PER_CALL, STEPS_PER_CALL = 64, 512  # the second is for a stop at every step
RECORDED_PER_CALL = 2**22  # numbers, where fewer stops can keep them to this
ACCELERATOR_RECORDED_PER_CALL = 2**26
LARGEST_COPIED = (
    50_000  # bytes of a lane; more than any state that a trial of the kernel uses twice
)

EVERYWHERE = PartitionSpec()
VALUES, RUNS = PartitionSpec("values"), PartitionSpec("runs")
LANES = PartitionSpec("values", "runs")
RECORDS = PartitionSpec(None, None, "values", "runs")


class Batch(NamedTuple):
    """A block's inputs and its state, on the devices."""

    settings: Arrays
    keys: Array
    state: Arrays


class Program:
    """Every device advances one `block`. Together they hold `runs` runs of each of `values`.

    `code` is the recurrence's fingerprint, and `devices` has the axes (values, runs).
    """

    def __init__(self, form: Form, code: str, block: Block, devices: np.ndarray) -> None:
        self.form, self.recurrence, self.block = form, form.recurrence, block
        self.values, self.runs = block.values * len(devices), block.runs * len(devices[0])
        self.mesh, self.devices = Mesh(devices, ("values", "runs")), list(devices.flat)
        self.most_steps = form.most_steps(block)
        self.stride = min(8, self.most_steps)  # steps to a call, which the caller adapts
        self.records = self.recurrence.traced.records
        most = RECORDED_PER_CALL if block.platform == "cpu" else ACCELERATOR_RECORDED_PER_CALL
        numbers = block.values * block.runs * sum(x.size for x in self.records.values())
        stops = STEPS_PER_CALL if self.recurrence.stops_at_every_step else STOPS_PER_CALL
        self.stops_per_call = max(1, min(stops, most // numbers))
        # Copying a large state in each call could take longer than the call's steps.
        self.uses_up_state = self.recurrence.footprint.held > LARGEST_COPIED
        lanes = self.recurrence.swept, self.recurrence.kept_leaves, block, devices.shape
        self.identity = code, form.name, lanes, self.stops_per_call
        self._settings = [VALUES if swept else EVERYWHERE for swept in self.recurrence.swept]

    @functools.cached_property
    def state(self) -> list[jax.ShapeDtypeStruct]:
        """Its shapes."""
        blank = jax.tree.map(
            lambda x: np.zeros((self.values, *x.shape), x.dtype), self.recurrence.carry
        )
        return shapes_of(self._for_every_run(np, self._for_one_run(blank)))

    def compile(self) -> None:
        """Compile, or find in the cache."""
        options = self.form.cpu_options if self.devices[0].platform == "cpu" else {}
        self._advance = self.compiled("advance", self.lower, options)

    @functools.cached_property
    def _first_carry(self) -> Compiled:
        return self.compiled("start", self._lower_start)

    @functools.cached_property
    def _run_keys(self) -> Compiled:
        return self.compiled("keys", self._lower_keys)

    def compiled(
        self, name: object, lower: Callable[[], Lowered], options: Options | None = None
    ) -> Compiled:
        """One of this program's functions. `repr(name)` must tell it from the others."""

        def build() -> Compiled:
            if options == CPU_OPTIONS:
                check_options(options)
            return lower().compile(options)

        return cache.compiled((self.identity, name, options), self.devices, build)

    def start(self, settings: Leaves) -> tuple[Arrays, Arrays]:
        """These settings on the devices, and the state of their lanes before the first step."""
        settings = jax.device_put(settings, self._sharding(self._settings))
        one_run = self._for_one_run(jax.device_get(self._first_carry(settings)))
        if self.block.platform == "cpu":
            return settings, self.place(self._for_every_run(np, one_run))
        spread = functools.partial(self._for_every_run, jnp)
        lower = functools.partial(self.lowered, spread, (VALUES,), LANES, shapes_of(one_run))
        return settings, self.compiled("spread", lower)(one_run)

    def batch(self, settings: Leaves, keys: np.ndarray, carry: Carry) -> Batch:
        """Lanes that go on from a carry whose leaves begin with the axes (values, runs)."""
        settings, words = jax.device_put((settings, keys), self._sharding((self._settings, RUNS)))
        return Batch(settings, words, self.place(self.form.pack(carry, self.block)))

    def place(self, state: Leaves) -> Arrays:
        # A state that is to be used up must not share its memory with the host's arrays.
        return jax.device_put(state, self._sharding(LANES), may_alias=not self.uses_up_state)

    def keys(self, seed: int, first_run: int) -> Array:
        return self._run_keys(seed_words(seed), np.uint32(first_run))

    def advance(self, batch: Batch, t: int, stops: Sequence[int]) -> tuple[Batch, Arrays]:
        """Begin to go on from step t. The records are as `Form.advance` leaves them."""
        padded = np.zeros(self.stops_per_call + 1, np.int32)
        padded[: len(stops) + 1] = t, *stops
        state, records = self._advance(*batch, padded, np.int32(len(stops)))
        return batch._replace(state=state), records

    def lower(self, platforms: tuple[str, ...] | None = None) -> Lowered:
        advance = functools.partial(self.form.advance, self.block)
        inputs, outputs = (self._settings, RUNS, LANES, EVERYWHERE, EVERYWHERE), (LANES, RECORDS)
        if len(self.devices) > 1:
            advance = jax.shard_map(
                advance, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            )
        arguments = (
            self.settings_shapes(),
            np.zeros((self.runs, 2), np.uint32),
            self.state,
            np.zeros(self.stops_per_call + 1, np.int32),
            np.int32(0),
        )
        donate = (2,) * self.uses_up_state
        return self.lowered(
            advance, inputs, outputs, *arguments, platforms=platforms, donate=donate
        )

    def lowered(
        self,
        function: Callable[..., PyTree],
        inputs: PyTree,
        outputs: PyTree,
        *arguments: PyTree,
        platforms: tuple[str, ...] | None = None,
        donate: tuple[int, ...] = (),
    ) -> Lowered:
        """`inputs` and `outputs` say how each array is split between the devices."""
        ins, outs = self._sharding((inputs, outputs))
        jitted = jax.jit(function, in_shardings=ins, out_shardings=outs, donate_argnums=donate)
        return jitted.trace(*arguments).lower(lowering_platforms=platforms)

    def _lower_start(self) -> Lowered:
        def start(settings: Arrays) -> Arrays:
            # As leaves, because the cache would have to pickle the classes of a tree.
            recurrence = self.recurrence
            return jax.tree.leaves(recurrence.over_values(recurrence.start, self.values, settings))

        return self.lowered(start, (self._settings,), VALUES, self.settings_shapes())

    def _lower_keys(self) -> Lowered:
        def keys(seed: Array, first: Array) -> Array:
            runs = first + jnp.arange(self.runs, dtype=jnp.uint32)
            return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(as_key(seed), runs))

        return self.lowered(keys, EVERYWHERE, RUNS, seed_words(0), np.uint32(0))

    def _sharding(self, specs: PyTree) -> PyTree:
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)

    def settings_shapes(self) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct((self.values if swept else 1, *like.shape), like.dtype)
            for like, swept in zip(self.recurrence.settings, self.recurrence.swept)
        ]

    def _for_one_run(self, carry: Carry) -> Leaves:
        state = self.form.pack(jax.tree.map(lambda x: x[:, None], carry), self.block)
        return jax.device_get(state)

    def _for_every_run(self, numpy: ModuleType, state: Leaves) -> Leaves:
        return [numpy.broadcast_to(x, (len(x), self.runs, *x.shape[2:])) for x in state]
