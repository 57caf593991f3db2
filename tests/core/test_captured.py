"""Our own `jit` never answers from the trace of code whose surroundings have changed."""

import dataclasses
import functools
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sptsjax as sx
from sptsjax.core.captured import watching_jit

LEVEL = 1.0
value_of = watching_jit(lambda total: total.function())


def helper():
    return LEVEL


@dataclasses.dataclass
class Weighted:
    weights: np.ndarray

    def __call__(self):
        return self.weights[0]


@pytest.mark.parametrize("kind", ["global", "dict", "array", "attribute", "object", "partial"])
def test_a_change_is_seen(kind, monkeypatch):
    box, array, options = {"x": 1.0}, np.ones(1), SimpleNamespace(x=1.0)
    functions = {
        "global": lambda: helper(),
        "dict": lambda: box["x"],
        "array": lambda: array[0],
        "attribute": lambda: options.x,
        "object": Weighted(array),
        "partial": functools.partial(np.sum, array),
    }
    total = sx.Total(functions[kind])
    assert value_of(total) == 1
    monkeypatch.setattr(sys.modules[__name__], "LEVEL", 2.0)
    box["x"] = array[0] = options.x = 2.0
    assert value_of(total) == 2


def test_objects_that_cannot_be_compared_are_told_apart():
    assert [value_of(sx.Total(Weighted(np.full(2, x)))) for x in (1.0, 2.0)] == [1, 2]


def test_code_that_counts_its_traces_is_traced_once():
    traces = []
    total = sx.Total(lambda: traces.append(1) or 3.0)
    assert [value_of(total) for _ in range(3)] == [3] * 3 and len(traces) == 1


class Levelled(sx.Uniform):
    def start(self, dim):
        return jnp.zeros(())

    def learn(self, state, contexts, decision, reward):
        return state + helper()


def test_simulate_and_update_see_it(monkeypatch):
    policy, env = Levelled(), sx.Environment(sx.FixedArms([[0.0], [1.0]]), [1.0])
    for level in (1.0, 2.0):
        monkeypatch.setattr(sys.modules[__name__], "LEVEL", level)
        assert sx.simulate(jax.random.key(0), policy, env, 1).state == level
        assert policy.update(policy.init(2), np.eye(2), sx.Decision(0, np.ones(2) / 2), 0) == level
