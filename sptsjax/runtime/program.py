"""The compiled program of one signature: it starts a block of runs, and advances it."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sptsjax.compiler.forms import ArrayForm, Arrays, Form, run_shapes, trace_round
from sptsjax.compiler.fusion import check_options
from sptsjax.compiler.kernels import Block
from sptsjax.rounds import play as one
from sptsjax.runtime import cache
from sptsjax.runtime.signature import Signature, fingerprint

STOPS_PER_CALL = 64

EVERYWHERE = PartitionSpec()
KEYS = PartitionSpec("runs")
STATE = PartitionSpec(None, "runs")
RECORDS = PartitionSpec(None, None, "runs")


def code_of(signature: Signature) -> str:
    """A digest of everything that the signature's policy and environment compute."""

    def start_and_play(leaves: Any, *rest: Any) -> Any:
        return one.start(*signature.build(leaves)), trace_round(signature, leaves, *rest)

    words, t = np.zeros(2, np.uint32), np.int32(1)
    return fingerprint(start_and_play, signature.leaves, words, run_shapes(signature), t)


class Program:
    """Every device advances one `block`; together they hold `runs` runs of each swept value."""

    def __init__(
        self, signature: Signature, code: str, form: Form, block: Block, devices: Sequence[Any]
    ) -> None:
        self.signature, self.form, self.block = signature, form, block
        self.runs = block.runs * len(devices)
        self.mesh = Mesh(np.array(devices), ("runs",))
        self.devices = devices
        self.stride = 8  # rounds to a call, which the caller adapts to the pace it sees
        self._code = code

    def compile(self) -> None:
        """Compile, or find in the cache. A round that the compiler rejects takes the array form."""
        self._first_run = self._compiled(self._lower_start, {})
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
            self.form = ArrayForm(self.signature)
            self.compile()

    def _compiled(self, lower: Callable[[], Any], options: dict[str, Any]) -> Any:
        def build() -> Any:
            if options:
                check_options(options)
            return lower().compile(options)

        identity = self._code, self.signature.swept, type(self.form).__name__, self.block
        return cache.compiled((identity, lower.__name__, options), self.devices, build)

    def start(self, configurations: Sequence[Any]) -> tuple[Arrays, Arrays]:
        """The settings of these (policy, env) pairs, and their state before the first round."""
        settings = self.signature.stack(configurations, self.block.values)
        settings = jax.device_put(settings, NamedSharding(self.mesh, EVERYWHERE))
        return settings, self.place(self._for_every_run(jax.device_get(self._first_run(settings))))

    def place(self, state: Sequence[np.ndarray]) -> Arrays:
        return jax.device_put(list(state), NamedSharding(self.mesh, STATE))

    def keys(self, seed: int, first_run: int) -> Array:
        return self._run_keys(one.seed_words(seed), np.uint32(first_run))

    def advance(
        self, settings: Arrays, keys: Array, state: Arrays, t: int, stops: Sequence[int]
    ) -> tuple[Arrays, one.Record]:
        """Play on from round t, and record at each of `stops`, as (stops, values, runs)."""
        padded = np.zeros(STOPS_PER_CALL + 1, np.int32)
        padded[: len(stops) + 1] = t, *stops
        state, records = self._advance(settings, keys, state, padded, np.int32(len(stops)))
        return state, jax.tree.map(lambda x: np.asarray(x)[: len(stops)], records)

    def lower(self, platforms: tuple[str, ...] | None = None) -> Any:
        advance = functools.partial(_advance, self.form, self.block)
        inputs, outputs = (EVERYWHERE, KEYS, STATE, EVERYWHERE, EVERYWHERE), (STATE, RECORDS)
        if len(self.devices) > 1:
            advance = jax.shard_map(
                advance, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            )
        blank = jax.tree.map(
            lambda x: np.zeros((self.block.values, *x.shape), x.dtype), run_shapes(self.signature)
        )
        arguments = (
            self._settings_shapes(),
            np.zeros((self.runs, 2), np.uint32),
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._for_every_run(blank)],
            np.zeros(STOPS_PER_CALL + 1, np.int32),
            np.int32(0),
        )
        traced = self._jit(advance, inputs, outputs).trace(*arguments)
        return traced.lower(lowering_platforms=platforms)

    def _lower_start(self) -> Any:
        start = functools.partial(self.signature.over_values, one.start)
        return self._jit(start, EVERYWHERE, EVERYWHERE).lower(self._settings_shapes())

    def _lower_keys(self) -> Any:
        def keys(seed: Array, first: Array) -> Array:
            runs = first + jnp.arange(self.runs, dtype=jnp.uint32)
            fold_in = jax.vmap(jax.random.fold_in, (None, 0))
            return jax.random.key_data(fold_in(one.as_key(seed), runs))

        return self._jit(keys, EVERYWHERE, KEYS).lower(one.seed_words(0), np.uint32(0))

    def _jit(self, function: Any, inputs: Any, outputs: Any) -> Any:
        ins, outs = jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), (inputs, outputs))
        return jax.jit(function, in_shardings=ins, out_shardings=outs)

    def _settings_shapes(self) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct((self.block.values if swept else 1, *like.shape), like.dtype)
            for like, swept in zip(self.signature.leaves, self.signature.swept)
        ]

    def _for_every_run(self, run: one.Run) -> list[Any]:
        def repeat(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x[:, None], (len(x), self.runs, *x.shape[1:]))

        return self.form.pack(jax.tree.map(repeat, run), self.block)


def _advance(
    form: Form,
    block: Block,
    settings: Arrays,
    keys: Array,
    state: Arrays,
    stops: Array,
    count: Array,
) -> tuple[Arrays, one.Record]:
    stepper = form.prepare(settings, keys, block)

    def to_stop(index: Array, carry: tuple[Arrays, one.Record]) -> tuple[Arrays, one.Record]:
        state, records = carry
        state = stepper.play(state, stops[index] + 1, stops[index + 1])
        rows = stepper.record(state, stops[index + 1])
        return state, one.Record(
            *(lax.dynamic_update_index_in_dim(x, row, index, 0) for x, row in zip(records, rows))
        )

    shape = STOPS_PER_CALL, block.values, block.runs
    blank = one.Record(jnp.zeros(shape), jnp.zeros(shape), jnp.zeros(shape, jnp.int32))
    return lax.fori_loop(jnp.int32(0), count, to_stop, (state, blank))
