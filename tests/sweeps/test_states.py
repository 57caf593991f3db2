"""A state of any structure comes back from a store as it was."""

import collections
import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import sptsjax as sx

ENV = sx.Environment(sx.FixedArms([[0.0], [1.0]]), [1.0])
Pair = collections.namedtuple("Pair", "wins plays")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Record:
    wins: jax.Array
    plays: jax.Array


def counting(first):
    class Counting(sx.Uniform):
        def start(self, dim):
            return jax.tree.map(jnp.asarray, first)

        def learn(self, state, contexts, decision, reward):
            return jax.tree.map(lambda x: x + 1, state)

    return Counting()


MIXED = {
    "ordered": collections.OrderedDict(wins=10, plays=20),
    "pair": Pair(30.0, [40, None]),
    "record": Record(50, jnp.bfloat16(60)),
}


@pytest.mark.parametrize("first", [7, MIXED], ids=["one number", "mixed"])
def test_it_comes_back_whole(first, tmp_path):
    options = {"runs": 2, "horizon": 5, "keep_states": True, "store": tmp_path}
    results = sx.sweep({"p": counting(first)}, ENV, **options)
    expected = jax.tree.map(lambda x: x + 5, first)
    for source in (results, sx.load(tmp_path)):
        assert jax.tree.flatten(source.state("p", run=1)) == jax.tree.flatten(expected)


@pytest.mark.slow
def test_a_fresh_process_can_act_on_a_built_in_policys_state(tmp_path):
    sx.sweep({"p": sx.HedgedTS()}, ENV, runs=2, horizon=5, keep_states=True, store=tmp_path)
    script = """
import sys, jax, sptsjax as sx
state = sx.load(sys.argv[1]).state("p", run=1)
assert state.t == 5
sx.HedgedTS().act(jax.random.key(0), state, [[0.0], [1.0]])
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=120)


def test_simulate_matches_parts_by_name_and_drops_no_fraction():
    def after(state):
        return sx.simulate(jax.random.key(0), counting(Pair(0.0, 0)), ENV, 1, state=state).state

    assert after({"plays": 9, "wins": 0.5}) == Pair(1.5, 10)
    for state in ({"plays": 0.5, "wins": 9}, {"losses": 9, "wins": 0.5}):
        with pytest.raises(sx.InputError, match="state must be like"):
            after(state)
