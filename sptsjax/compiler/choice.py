"""Which forms are worth trying for a recurrence on a device."""

import logging
import math
import os
from typing import cast

import jax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr

from sptsjax.compiler.forms import COLUMN_RUNS, ArrayForm, ColumnForm, Form, ScalarForm
from sptsjax.compiler.graph import Unsupported
from sptsjax.compiler.recurrence import Recurrence
from sptsjax.compiler.rewrite import CALLS
from sptsjax.compiler.scalars import ScalarStep
from sptsjax.compiler.stacks import MOST_HELD
from sptsjax.core import checks
from sptsjax.core.trees import bytes_of
from sptsjax.core.types import Device

OLDEST_CARD = 9.0  # compute capability: Mosaic GPU begins with Hopper
OLDEST_JAX = (0, 11)
LARGEST_SCALAR_ON_A_GPU = 10_000  # operations; beyond this, it makes more launches than arrays do
# Beyond these operations or numbers of state, columns are as fast and compile in half the time.
LARGEST_SCALAR_BESIDE_COLUMNS, MOST_SCALARS = 13_000, 1200
FEWEST_IN_COLUMNS = 20  # runs; the form always plays 32
MOST_BYTES_IN_COLUMNS = 80_000  # of a lane's carry; beyond this, a block outgrows the cache
LARGEST_PRODUCT_IN_COLUMNS = 70_000  # multiplications; beyond this, BLAS is faster

_log = logging.getLogger("sptsjax")


def wanted_form() -> str:
    wanted = os.environ.get("SPTSJAX_FORM", "auto")
    checks.choice("SPTSJAX_FORM", wanted, ["auto", "kernel", "scalar", "column", "array"])
    return wanted


def choose_forms(recurrence: Recurrence, device: Device, runs: int = COLUMN_RUNS) -> list[Form]:
    """The fastest first. Each stands in for the one before, and the last runs whatever JAX can."""
    wanted, forms = wanted_form(), list[Form]()
    try:
        if wanted not in ("column", "array"):
            step = ScalarStep(recurrence)
            if wanted == "scalar" or _suits_scalars(step, device, runs):
                forms.append(ScalarForm(step))
            if may_take_kernel(device):
                forms.insert(0, _kernel_form(step, device))
    except Exception as reason:
        _log.info(
            "This round has no %s form, because of %r", "kernel" if forms else "scalar", reason
        )
    is_open = wanted != "array" and not forms and device.platform == "cpu"
    if wanted == "column" or (is_open and _suits_columns(recurrence, runs)):
        forms.append(ColumnForm(recurrence))
    return [*forms, ArrayForm(recurrence)]


def _suits_scalars(step: ScalarStep, device: Device, runs: int) -> bool:
    if device.platform != "cpu":
        return device.platform != "gpu" or len(step.nodes) <= LARGEST_SCALAR_ON_A_GPU
    is_small = len(step.nodes) <= LARGEST_SCALAR_BESIDE_COLUMNS and len(step.state) <= MOST_SCALARS
    return is_small or not _suits_columns(step.recurrence, runs)


def _suits_columns(recurrence: Recurrence, runs: int) -> bool:
    held, touched, widest = recurrence.footprint
    fits = bytes_of(recurrence.carry) <= MOST_BYTES_IN_COLUMNS
    if touched < held:  # its rows come from memory anyway, so only each matrix must be small
        fits = 4 * widest <= MOST_BYTES_IN_COLUMNS and COLUMN_RUNS * held <= MOST_HELD
    return (
        runs >= FEWEST_IN_COLUMNS
        and fits
        and _largest_product(recurrence.traced.jaxpr) <= LARGEST_PRODUCT_IN_COLUMNS
    )


def _largest_product(traced: ClosedJaxpr) -> int:
    """In multiplications, outside loops and branches."""
    sizes = [0]
    for equation in traced.eqns:
        if (name := equation.primitive.name) in CALLS:
            sizes.append(_largest_product(equation.params[CALLS[name]]))
        elif name == "reduce_sum":  # its terms are stored and read again, unlike a product's
            sizes.append(3 * cast(ShapedArray, equation.invars[0].aval).size)
        elif name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left, result = (
                cast(ShapedArray, x[0].aval) for x in (equation.invars, equation.outvars)
            )
            sizes.append(result.size * math.prod(left.shape[axis] for axis in summed))
    return max(sizes)


def may_take_kernel(device: Device) -> bool:
    return wanted_form() == "kernel" or (wanted_form() == "auto" and _runs_kernels(device))


def _runs_kernels(device: Device) -> bool:
    is_nvidia = device.platform == "gpu" and "NVIDIA" in device.device_kind
    is_recent = is_nvidia and float(device.compute_capability) >= OLDEST_CARD
    return is_recent and jax.__version_info__ >= OLDEST_JAX


def _kernel_form(step: ScalarStep, device: Device) -> Form:
    from sptsjax.compiler.one_kernel import KernelForm  # Pallas is slow to import

    if device.platform != "cpu" and not _runs_kernels(device):
        raise Unsupported(f"a {device.device_kind} under JAX {jax.__version__}")
    return KernelForm(step, interpreted=device.platform == "cpu")
