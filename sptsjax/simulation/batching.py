"""A scan over rounds that keeps count of the `vmap`s around it, to hand their lanes to the engine.

It is a JAX primitive. Only when the whole program is lowered is it known how many lanes there are,
which results are read, and whether the program may call back. Otherwise it is an ordinary scan.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.interpreters import batching, mlir, partial_eval

from sptsjax.core import checks
from sptsjax.core.types import Device, KeyWords, Leaves, PyTree
from sptsjax.simulation.handover import compile_for_engine
from sptsjax.simulation.in_place import kernel_in_place
from sptsjax.simulation.scans import BatchedScan, Level

_scan = Primitive("sptsjax_scan")
_scan.multiple_results = True


def scan_rounds(
    play_all: Callable[[KeyWords, PyTree], tuple[PyTree, PyTree]],
    play_one: Callable[[KeyWords, PyTree, Array], tuple[PyTree, PyTree]],
    start: Callable[[], PyTree],
    words: KeyWords,
    first: PyTree,
) -> tuple[PyTree, PyTree]:
    """`play_all(words, first)`, which must be a scan of `play_one(words, carry, t)` from t = 1.

    `start()` is a carry that `first` could have been.
    """
    whole, shapes = jax.make_jaxpr(play_all, return_shape=True)(words, first)
    step = jax.make_jaxpr(play_one)(words, first, np.int32(1))
    fresh = jax.make_jaxpr(start)()
    outside = _tracers_in(whole, step)

    operands = jax.tree.leaves((list(outside.values()), words, first))
    if whole.effects or not all(map(_is_ordinary, operands)):
        return play_all(words, first)
    results = _scan.bind(
        *operands,
        whole=_taking(outside, whole, words, first),
        step=_taking(outside, step, words, first, np.int32(1)),
        start=_taking(_tracers_in(fresh), fresh),
        settings=len(outside),
        levels=(),
        wanted=tuple(range(len(whole.out_avals))),
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _tracers_in(*traced: ClosedJaxpr) -> dict[int, Array]:
    return {id(x): x for each in traced for x in each.consts if checks.is_traced(x)}


def _taking(outside: dict[int, Array], traced: ClosedJaxpr, *examples: PyTree) -> ClosedJaxpr:
    """`traced`, with these tracers as its first inputs, where it had closed over them."""

    def function(values: Leaves, *arguments: PyTree) -> Leaves:
        given = dict(zip(outside, values))
        constants = [given.get(id(x), x) for x in traced.consts]
        return jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves(arguments))

    return jax.make_jaxpr(function)(list(outside.values()), *examples)


def _is_ordinary(operand: Array) -> bool:
    """Whether it is of real numbers, and its type says nothing of a mesh."""
    like = jax.typeof(operand)
    return isinstance(like.dtype, np.dtype) and like.dtype.kind != "c" and like.sharding.mesh.empty


def _plainly(*operands: Array, **params: Any) -> Leaves:
    scan = BatchedScan(**params)
    play = jaxpr_as_fun(scan.whole)
    for level in reversed(scan.levels):
        play = jax.vmap(play, tuple(0 if mapped else None for mapped in level.mapped))
    results = play(*operands)
    return [results[index] for index in scan.wanted]


@_scan.def_abstract_eval
def _result_types(*operands: ShapedArray, **params: Any) -> list[ShapedArray]:
    scan = BatchedScan(**params)
    results = (scan.whole.out_avals[index] for index in scan.wanted)
    return [ShapedArray(scan.batch + x.shape, x.dtype, x.weak_type) for x in results]


def _batched(
    operands: Sequence[Array], axes: Sequence[int | None], **params: Any
) -> tuple[Leaves, list[int]]:
    if all(map(_is_ordinary, operands)):
        operands = [x if at is None else x.transpose(at, *np.delete(range(x.ndim), at))
                    for x, at in zip(operands, axes)]  # fmt: skip
        size = next(len(x) for x, at in zip(operands, axes) if at is not None)
        level = Level(size, tuple(at is not None for at in axes))
        results = _scan.bind(*operands, **params | {"levels": (level, *params["levels"])})
    else:
        results = jax.vmap(functools.partial(_plainly, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


def _without_unused(used: list[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
    equation = rest[-1]  # what comes before it depends on JAX's version
    if not any(used):
        return [False] * len(equation.invars), None
    wanted = tuple(index for index, is_used in zip(equation.params["wanted"], used) if is_used)
    return [True] * len(equation.invars), equation.replace(
        outvars=[x for x, is_used in zip(equation.outvars, used) if is_used],
        params=equation.params | {"wanted": wanted},
    )


_lower_plainly = mlir.lower_fun(_plainly)


def _lower_for_engine(
    platform: str, context: mlir.LoweringRuleContext, *operands: ir.Value, **params: Any
) -> Any:
    module, scan = context.module_context, BatchedScan(**params)
    is_local = getattr(module.axis_context, "num_devices", None) == 1
    if is_local and not module.lowering_parameters.for_export and scan.is_worth_the_engine:
        if (devices := _local_devices(platform)) and (play := kernel_in_place(scan, devices[0])):
            return mlir.lower_fun(play)(context, *operands)
        if platform == "cpu" and (play := compile_for_engine(scan)):
            return _call_back(play, context, operands)
    return _lower_plainly(context, *operands, **params)


def _local_devices(platform: str) -> list[Device]:
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:  # a program can be lowered for a platform that this machine lacks
        return []


def _call_back(
    play: Callable[..., Leaves], context: mlir.LoweringRuleContext, operands: Sequence[ir.Value]
) -> Any:
    # They come back as 32-bit words, since the thread that XLA calls from may have x64 turned off.
    def in_words(*arrays: np.ndarray) -> Leaves:
        return [x[..., None].view(np.uint32) if x.itemsize == 8 else x for x in play(*arrays)]

    def from_words(*arrays: Array) -> Leaves:
        return [lax.bitcast_convert_type(x, y.dtype) if x.ndim > y.ndim else x
                for x, y in zip(arrays, types)]  # fmt: skip

    types: Any = context.avals_out
    sent = [ShapedArray((*x.shape, 2), np.uint32) if x.dtype.itemsize == 8 else x for x in types]
    results, *_ = mlir.emit_python_callback(
        dataclasses.replace(context, avals_out=sent),
        in_words,
        None,
        operands,
        cast(list[ShapedArray], context.avals_in),
        sent,
        has_side_effect=False,
        returns_token=False,
    )
    return mlir.lower_fun(from_words)(dataclasses.replace(context, avals_in=sent), *results)


_scan.def_impl(_plainly)
batching.primitive_batchers[_scan] = _batched
partial_eval.dce_rules[_scan] = _without_unused
mlir.register_lowering(_scan, _lower_plainly)
for _platform in "cpu", "cuda":
    _lower = functools.partial(_lower_for_engine, _platform)
    mlir.register_lowering(_scan, _lower, platform=_platform, cacheable=False)
