"""One contract for every policy, and proof that it can fail."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from forms_of import form_of

import sptsjax as sx
from sptsjax.compiler.forms import ScalarForm
from sptsjax.specs import catalog

POLICIES = {name: make() for name, make in catalog.POLICIES.items()} | {
    "learned-max-variance": sx.BOSE(gamma=1.0, design="max-variance", baseline="learned"),
}


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.slow
def test_built_in_policies_keep_the_contract(name):
    sx.testing.check_policy(POLICIES[name])


@pytest.mark.parametrize("name", ["linucb", "epsilon-greedy", "uniform", "learned-max-variance"])
def test_rivals_have_a_scalar_form(name):
    assert isinstance(form_of(POLICIES[name], sx.kim_paik(arms=3)), ScalarForm)


def test_the_guides_policy_costs_about_as_many_operations_as_linear_ts():
    guide = (Path(__file__).parents[2] / "docs" / "guide.md").read_text()
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], namespace)
    theirs, ours = (
        form_of(p, sx.kim_paik()) for p in (namespace["CentredSoftmax"](), sx.LinearTS())
    )
    assert len(theirs.step.nodes) < 1.5 * len(ours.step.nodes)


class Faulty(sx.Policy):
    """Softmax on a running sum. `fault` is a float, so that the faults share their compilation."""

    fault: float = -1.0

    def has(self, name):
        return self.fault == list(FAULTS).index(name)

    def start(self, dim):
        return jnp.zeros(dim)

    def estimate(self, state):
        return jnp.where(self.has("negated estimate"), -state, state)

    def choose(self, key, state, contexts, available):
        index = jnp.arange(len(contexts))
        scores = contexts @ jnp.where(self.has("seeks the worst"), -state, state)
        scores += self.has("favours the first") * -index
        scores /= jnp.where(self.has("divides by zero"), jnp.abs(contexts).max(), 1)
        probs = jax.nn.softmax(scores, where=available | self.has("ignores the mask"))
        floor = self.has("counts masked arms") * available / len(contexts)
        probs = (probs + floor) / (1 + floor.sum())
        arm = jnp.where(self.has("ignores the key"), probs.argmax(), sx.draw(key, probs).arm)
        arm += self.has("counts from one")
        return sx.Decision(arm, probs * jnp.where(self.has("unnormalised"), 0.9, 1))

    def pick(self, key, state, contexts, available):
        decision = self.choose(key, state, contexts, available)
        return jnp.where(self.has("picks otherwise"), decision.probs.argmax(), decision.arm)

    def learn(self, state, contexts, decision, reward):
        centre = self.has("learns from masked arms") * contexts.mean(0)
        return state + (contexts[decision.arm] - centre) * reward


FAULTS = {
    "unnormalised": "sum to 1",
    "ignores the key": "distribution of the arm",
    "picks otherwise": "where pick plays",
    "counts from one": "valid arm",
    "ignores the mask": "masked arm must have probability 0",
    "counts masked arms": "how the others are played",
    "learns from masked arms": "must not affect learning",
    "favours the first": "ties must be broken uniformly",
    "divides by zero": "must be finite",
    "seeks the worst": "worse than chance",
    "negated estimate": "away from mu",
}


def test_the_faulty_policy_passes_without_a_fault():
    sx.testing.check_policy(Faulty())


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named(fault):
    with pytest.raises(AssertionError, match=FAULTS[fault]):
        sx.testing.check_policy(Faulty(list(FAULTS).index(fault)))


def test_a_state_that_changes_its_dtype_is_named():
    class Counting(sx.Uniform):
        def start(self, dim):
            return jnp.int32(0)

        def learn(self, state, contexts, decision, reward):
            return state + reward

    with pytest.raises(AssertionError, match=r"layout, int32\[\], but gave float32\[\]"):
        sx.testing.check_policy(Counting())


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (sx.Uniform, {}, "instance of sptsjax.Policy"),
        (sx.Uniform(), {"arms": 1}, "arms must be at least 2"),
        (sx.Uniform(), {"arms": []}, "at least one"),
        (sx.Uniform(), {"dim": 0}, "dim must be at least 1"),
    ],
)
def test_bad_arguments_are_refused(policy, options, message):
    with pytest.raises(sx.InputError, match=message):
        sx.testing.check_policy(policy, **options)


class BetaBernoulli(sx.Policy):
    arms: int = 3
    sign: float = 1.0

    def start(self, dim):
        return jnp.ones((2, self.arms))

    def choose(self, key, state, contexts, available):
        best = sx.greedy(self.sign * jax.random.beta(key, *state), available)
        return sx.Decision(best.argmax(), best)

    def learn(self, state, contexts, decision, reward):
        return state.at[:, decision.arm].add(jnp.stack([reward, 1 - reward]))


@pytest.mark.slow
def test_a_sampler_that_knows_arms_by_number_passes_if_it_is_right():
    sx.testing.check_policy(BetaBernoulli())
    with pytest.raises(AssertionError, match="worse than chance"):
        sx.testing.check_policy(BetaBernoulli(sign=-1))
