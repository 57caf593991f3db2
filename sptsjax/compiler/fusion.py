"""Make XLA compile an elementwise function with many results as one loop.

Left alone, XLA's CPU back end gives each result its own loop and recomputes or stores all that
they share. So on the CPU the function is lowered as an explicit `mhlo.fusion`. Other back ends
fuse many results by themselves, and get the plain operations.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jaxlib
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir

from sptsjax.compiler.graph import Unsupported
from sptsjax.core.types import Shape

Options = dict[str, Any]
Elementwise = Callable[..., list[Array]]

# A program that holds a fusion must be compiled for the CPU with these options.
# - Layout assignment would erase the layouts inside the fusion, which the code generator needs.
#   Every array in such a program is row-major already, so the pass has nothing else to do.
# - The runtime keeps each core busy with a block of its own, so XLA need not split loops.
# - A loop that XLA deems small would go to a code generator that does not vectorise.
CPU_OPTIONS: Options = {
    "xla_disable_hlo_passes": (
        "layout-assignment,cpu-parallel-task-assigner,small-while-loop-hoisting"
    ),
    "xla_cpu_prefer_vector_width": 512,
}
# The column form has no such fusion, and is only slower without its options.
# - JAX 0.10 drops optimisation barriers before it fuses.
# - At its highest level, LLVM unrolls a loop over 32 lanes and then cannot vectorise it.
COLUMN_OPTIONS: Options = CPU_OPTIONS | {
    "xla_disable_hlo_passes": (
        "cse_barrier_expander,cpu-parallel-task-assigner,small-while-loop-hoisting"
    ),
    "xla_backend_optimization_level": 2,
}


def check_options(options: Options) -> None:
    """Raise `Unsupported` unless these options really turn layout assignment off.

    XLA ignores a pass name that it does not know, and would then abort the process on a fusion.
    Only that pass puts a copy after a transposition, so this looks for the copy.
    """
    probe = jax.jit(lambda x: x.T + 1).lower(jax.ShapeDtypeStruct((2, 3), "float32"))
    if " copy(" in (probe.compile(options).as_text() or ""):
        raise Unsupported(f"the layout assignment of jaxlib {jaxlib.__version__}")


_fusion = Primitive("sptsjax_fusion")
_fusion.multiple_results = True


def fuse(
    function: Elementwise,
    operands: Sequence[Array],
    shape: Shape,
    dtypes: Sequence[np.dtype],
) -> list[Array]:
    """`function(*operands)`, whose results all have `shape`, and these `dtypes`."""
    # XLA takes a fusion with one result and no broadcast for a plain operation, and breaks it.
    if len(dtypes) == 1 and len(shape) == 2:
        return function(*operands)
    return _fusion.bind(*operands, function=function, shape=shape, dtypes=tuple(dtypes))


@_fusion.def_abstract_eval
def _result_types(
    *operands: jax.core.ShapedArray, function: Elementwise, shape: Shape, dtypes: Sequence[np.dtype]
) -> list[jax.core.ShapedArray]:
    return [jax.core.ShapedArray(shape, dtype) for dtype in dtypes]


def _lower_plainly(
    context: mlir.LoweringRuleContext, *operands: ir.Value, function: Elementwise, **_: object
) -> Any:
    return mlir.lower_fun(function, multiple_results=True)(context, *operands)


def _lower_as_fusion(
    context: mlir.LoweringRuleContext,
    *operands: ir.Value,
    function: Elementwise,
    shape: Shape,
    dtypes: Sequence[np.dtype],
) -> Any:
    fusion = ir.Operation.create(
        "mhlo.fusion",
        results=[ir.RankedTensorType.get(shape, mlir.dtype_to_ir_type(dtype)) for dtype in dtypes],
        operands=list(operands),
        attributes={"fusion_kind": ir.Attribute.parse("#mhlo<fusion_kind kLoop>")},
        regions=1,
    )
    body = fusion.regions[0].blocks.append(*(operand.type for operand in operands))
    with ir.InsertionPoint(body):
        results = _lower_plainly(context, *body.arguments, function=function)
        ir.Operation.create("mhlo.return", operands=list(results))
    return fusion.results


mlir.register_lowering(_fusion, _lower_plainly)
mlir.register_lowering(_fusion, _lower_as_fusion, platform="cpu")
