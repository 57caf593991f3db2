"""Keep batched LAPACK calls from deadlocking, on the versions of JAX where they can.

Before JAX 0.12, a batched call on the CPU hands its matrices to XLA's thread pool and waits, on a
thread of that same pool. As many such calls as there are threads wait for ever. A call on a single
matrix hands over nothing, so a guarded function makes only those, however it is later batched.
Many small triangles need no call at all: they go on the vector lanes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from sptsjax.core import column_linalg

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Tangent: TypeAlias = Array | ad.Zero

CAN_DEADLOCK = jax.__version_info__ < (0, 12)
ROUTINES = """
    cholesky triangular_solve lu eig eigh svd qr geqrf geqp3 householder_product ormqr schur
    hessenberg tridiagonal tridiagonal_solve
""".split()  # noqa: SIM905
IN_COLUMNS: dict[str, Callable[..., Array]] = {
    "cholesky": column_linalg.cholesky,
    "triangular_solve": column_linalg.triangular_solve,
}
FEWEST_IN_COLUMNS, LARGEST_IN_COLUMNS = 64, 16  # matrices, and rows of each


@dataclass(frozen=True)
class Routine:
    """One of JAX's linear algebra primitives, with its parameters."""

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]

    def __call__(self, *operands: Array) -> list[Array]:
        results = self.primitive.bind(*operands, **dict(self.params))
        return list(results) if self.primitive.multiple_results else [results]


one_at_a_time = Primitive("one_matrix_at_a_time")
one_at_a_time.multiple_results = True


def guarded(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, with no LAPACK call that can deadlock."""
    if not CAN_DEADLOCK:
        return function

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        traced, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(_guard(traced))())

    return call


def _guard(part: object) -> Any:
    """A copy of a jaxpr with its routines wrapped, at every depth. Anything else is left alone."""
    if isinstance(part, ClosedJaxpr) and ClosedJaxpr is not Jaxpr:  # JAX 0.11 made them one class
        return part.replace(jaxpr=_guard(part.jaxpr))
    if not isinstance(part, Jaxpr):
        return part
    equations = []
    for equation in part.eqns:
        primitive, params = equation.primitive, equation.params
        if primitive.name in ROUTINES:
            params = {"routine": Routine(primitive, tuple(params.items()))}
            primitive = one_at_a_time
        elif primitive is not one_at_a_time:
            params = {name: jax.tree.map(_guard, value) for name, value in params.items()}
        equations.append(equation.replace(primitive=primitive, params=params))
    return part.replace(eqns=equations)


def _in_turn(*operands: Array, routine: Routine) -> list[Array]:
    batch = max((x.shape for x in operands), key=len)[:-2]
    if math.prod(batch) <= 1:
        return routine(*operands)
    flat = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in operands]
    count, size = flat[0].shape[:2]
    rule, is_real = IN_COLUMNS.get(routine.primitive.name), flat[0].dtype.kind == "f"
    if rule and is_real and count >= FEWEST_IN_COLUMNS and 0 < size <= LARGEST_IN_COLUMNS:
        columns = rule(*(jnp.moveaxis(x, 0, -1) for x in flat), **dict(routine.params))
        results = [jnp.moveaxis(columns, -1, 0)]
    else:
        results = lax.map(lambda xs: routine(*xs), flat)
    return [x.reshape(batch + x.shape[1:]) for x in results]


@one_at_a_time.def_abstract_eval
def _result_types(*operands: ShapedArray, routine: Routine) -> Sequence[ShapedArray]:
    results, _ = routine.primitive.abstract_eval(*operands, **dict(routine.params))
    return results if routine.primitive.multiple_results else [results]


# Each transformation is the routine's own, guarded again.


def _batched(
    operands: Sequence[Array], axes: Sequence[int | None], *, routine: Routine
) -> tuple[list[Array], list[int]]:
    results = guarded(jax.vmap(routine, tuple(axes)))(*operands)
    return results, [0] * len(results)


def _differentiated(
    primals: Sequence[Array], tangents: Sequence[Tangent], *, routine: Routine
) -> tuple[list[Array], list[Array]]:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return guarded(jax.jvp)(routine, tuple(primals), tangents)


def _transposed(
    cotangents: Sequence[Tangent], *operands: Any, routine: Routine
) -> tuple[Array | None, ...]:
    *matrix, unknown = operands  # only a solve is linear, in its right-hand side
    transpose = guarded(
        lambda ys: jax.linear_transpose(functools.partial(routine, *matrix), unknown.aval)(ys)
    )
    return *[None] * len(matrix), *transpose(list(map(ad.instantiate_zeros, cotangents)))


one_at_a_time.def_impl(jax.jit(one_at_a_time.bind, static_argnames="routine"))
batching.primitive_batchers[one_at_a_time] = _batched
ad.primitive_jvps[one_at_a_time] = _differentiated
ad.primitive_transposes[one_at_a_time] = _transposed
mlir.register_lowering(one_at_a_time, mlir.lower_fun(lambda *xs, routine: routine(*xs)))
mlir.register_lowering(one_at_a_time, mlir.lower_fun(_in_turn), platform="cpu")
