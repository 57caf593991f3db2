"""Observers: what a run records besides its regret, as functions of each `Step`."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.numerics import compensated_add
from sptsjax.core.types import PyTree
from sptsjax.rounds.step import Step

MAX_NUMBERS = 10**6  # in one value of one observer

Memory: TypeAlias = PyTree  # what an observer carries from round to round
StepFunction: TypeAlias = Callable[[Step], ArrayLike]


class Observer(Component):
    """`add` runs in every round, and `read` only in the rounds that are recorded."""

    before_any_step: ClassVar[float] = 0.0  # on a log, the value until the first match

    def memory_like(self, step: Step) -> Memory:
        """Arrays with the memory's shapes and dtypes. The memory itself starts as zeros."""
        return ()

    def add(self, memory: Memory, step: Step) -> Memory:
        return memory

    def read(self, memory: Memory, step: Step) -> Array:
        raise NotImplementedError


class OfFunction(Observer):
    function: StepFunction

    def validate(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise InputError(f"an observer must be a function of one Step, not {self.function!r}")

    def value(self, step: Step) -> Array:
        """As floats, so that a count cannot overflow and a run that is missing can be NaN."""
        returned = self.function(step)
        try:
            value = jnp.asarray(returned)
        except (TypeError, ValueError):
            value = jnp.zeros(0)
        if returned is None or not value.size or not jnp.isrealobj(value):
            raise InputError(
                f"it must return one real number or one array of them, not {returned!r:.80}; "
                "give each quantity an observer of its own"
            )
        if value.size > MAX_NUMBERS:
            raise InputError(f"it returns {value.size:,} numbers, and the limit is {MAX_NUMBERS:,}")
        return value.astype(float)


class Current(OfFunction):
    """The function's value as it stands. A bare function becomes one of these."""

    before_any_step: ClassVar[float] = math.nan

    def read(self, memory: Memory, step: Step) -> Array:
        return self.value(step)


class Total(OfFunction):
    """The running sum of a function over every round, recorded or not.

    At round t it is f(step_1) + ... + f(step_t). The sum is compensated, so float32 does not drift.
    On a log it runs over the events that were matched.

    Args:
        function: takes one `Step`, and returns a number or an array.

    Example:
        >>> plays = sx.Total(lambda step: jnp.arange(2) == step.decision.arm)
        >>> key, env = jax.random.key(0), sx.kim_paik()
        >>> trace = sx.simulate(key, sx.Uniform(), env, 50, observe={"plays": plays})
        >>> float(trace.observed["plays"][-1].sum())
        50.0
    """

    def memory_like(self, step: Step) -> Memory:
        return (self.value(step),) * 2

    def add(self, memory: Memory, step: Step) -> Memory:
        total, lost = memory
        new_total, lost = compensated_add(total, lost, self.value(step))
        return new_total, jnp.where(jnp.isfinite(new_total), lost, 0)  # so that inf stays inf

    def read(self, memory: Memory, step: Step) -> Array:
        return memory[0]


Observers: TypeAlias = dict[str, Observer]
Observe: TypeAlias = Mapping[str, StepFunction | Observer] | None  # as users give them


def as_observers(observe: Observe) -> Observers:
    if observe is None:
        return {}
    if not isinstance(observe, Mapping):
        raise InputError('observe must map names to functions of a Step, as in {"name": function}')
    observers = {}
    for name, given in observe.items():
        if not (isinstance(name, str) and name.strip(" .") and name.isprintable()) or {*name} & {
            *"/[]"
        }:
            raise InputError(
                f"an observer's name must be one line of text with no /, [ or ], not {name!r}"
            )
        with _naming(name):
            observers[name] = given if isinstance(given, Observer) else Current(given)
    return observers


def blank_memories(observers: Observers, some_step: Callable[[], Step]) -> dict[str, Memory]:
    """`some_step` is traced for its shapes, and never computed."""

    def like() -> dict[str, Memory]:
        step = some_step()
        return _each(observers, lambda name: observers[name].memory_like(step))

    shapes = jax.eval_shape(like) if observers else {}
    return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)


def add_step(observers: Observers, memories: dict[str, Memory], step: Step) -> dict[str, Memory]:
    return _each(observers, lambda name: observers[name].add(memories[name], step))


def read_all(observers: Observers, memories: dict[str, Memory], step: Step) -> dict[str, Array]:
    return _each(observers, lambda name: observers[name].read(memories[name], step))


@jax.default_matmul_precision("highest")
def _each(observers: Observers, function: Callable[[str], PyTree]) -> dict[str, PyTree]:
    results = {}
    for name in observers:
        with _naming(name):
            results[name] = function(name)
    return results


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"observer {name!r}: {error}") from None
