"""Replay's short cuts, against a loop that shows the policy whole contexts, one event at a time."""

import jax
import numpy as np
import pandas as pd
import pytest
from tiers import sampled

import sptsjax as sx
from sptsjax.offline import chunks, kernel
from sptsjax.offline.learners import SeparateArms, learner_for

pytestmark = pytest.mark.filterwarnings("ignore:.*too few matches")

EVENTS, ARMS, USER = 700, 7, 5


class Squared(sx.LinUCB):
    def features(self, contexts):
        return contexts**2


def logged(features):
    random = np.random.default_rng(0)
    user = random.normal(size=(EVENTS, USER))
    user[::50] = 0  # every arm then ties
    available = random.random((EVENTS, ARMS)).argsort(1) > 0
    arm = (random.random((EVENTS, ARMS)) * available).argmax(1)
    reward = user[:, 0] * (arm % 3 - 1) + random.normal(size=EVENTS)
    return {
        "contexts": features,
        "arm": arm,
        "reward": reward,
        "user": user,
        "available": available,
    }


DENSE = logged(np.random.default_rng(1).normal(size=(ARMS, 3)))
# Arms 1 and 2 share a feature, and arm 0 has none.
ONE_EACH = logged(np.eye(ARMS)[[0, 1, 1, 3, 4, 5, 6]] * np.linspace(0, -2, ARMS)[:, None])


def by_loop(policy, events, window):
    """The matches so far at each event, and the last state."""
    policy_key, _ = jax.random.split(sx.run_key(0, 0))
    state, pick = policy.init(USER * events["contexts"].shape[1]), jax.jit(policy.pick)
    matched, opened = [], 1
    for t, (arm, reward, user, available) in enumerate(zip(*list(events.values())[1:]), 1):
        opened = t if t - opened == window else opened
        key, contexts = jax.random.fold_in(policy_key, opened), np.kron(user, events["contexts"])
        matched.append(pick(key, state, contexts, available) == arm)
        if matched[-1]:
            probs = policy.act(key, state, contexts, available).probs
            state, opened = policy.update(state, contexts, sx.Decision(arm, probs), reward), t + 1
    return np.cumsum(matched), state


@pytest.mark.parametrize(
    ("policy", "events", "separates"),
    sampled(
        [
            (sx.LinUCB(0.5), ONE_EACH, True),
            (sx.LinearTS(0.5), ONE_EACH, True),
            (sx.EpsilonGreedy(0.2), ONE_EACH, True),
            (sx.LinearTS(0.5, intercept=True), ONE_EACH, False),
            (Squared(0.5), ONE_EACH, False),
            (sx.SemiparametricTS(0.5), DENSE, False),
            (sx.BOSE(1.0), DENSE, False),
        ],
        0,
        1,
        5,
    ),
)
@pytest.mark.slow
@pytest.mark.oldest_too
def test_replay_is_the_plain_loop(policy, events, separates, monkeypatch):
    monkeypatch.setattr(chunks, "LONGEST_CHUNK", 150)
    log = sx.Log.from_arrays(**events, propensity="uniform")
    learner = learner_for(policy, log.read().context_shape())
    assert isinstance(learner, SeparateArms) == separates

    observe = {"estimate": lambda step: step.policy.estimate(step.state)}
    results = sx.sweep({"p": policy}, log, runs=1, records=7, observe=observe, keep_states=True)
    bare = sx.sweep({"p": policy}, log, runs=1, records=EVENTS)
    matched, state = by_loop(policy, events, kernel.window_length(learner))
    assert matched[-1] > 80
    np.testing.assert_array_equal(bare["p"].matched[0], matched)
    kept = results.state("p", run=0)
    assert kept.t == matched[-1]
    np.testing.assert_allclose(kept.B, state.B, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(kept.y, state.y, rtol=1e-4, atol=1e-3)
    exact = np.linalg.solve(np.float64(state.B), state.y)[-learner.shape.dim :]
    for estimate in policy.estimate(kept), results["p"].estimate[0, -1]:
        np.testing.assert_allclose(estimate, exact, atol=1e-4)


@pytest.mark.slow
def test_separate_arms_learn_features_in_their_own_units_as_float64_does():
    random, policy = np.random.default_rng(0), sx.LinUCB()
    year, latitude = random.normal([[2020], [52]], [[3], [0.05]], (2, 3000))
    users = np.float32(np.c_[np.ones(3000), year, latitude, year, random.random(3000) * 1e4])
    arms, rewards = random.integers(ARMS, size=3000), np.float32(10 * (latitude - 52))
    log = sx.Log.from_arrays(np.eye(ARMS), arms, rewards, user=users, propensity="uniform")
    learner = learner_for(policy, log.read().context_shape())

    def learn(state, event):
        user, arm, reward = event
        return learner.update(state, user, jax.numpy.eye(ARMS), sx.Decision(arm, None), reward), ()

    state, _ = jax.lax.scan(learn, learner.start(), (users, arms, rewards))
    offered, _ = learner.offer(state, users[0], np.eye(ARMS))
    for arm in range(ARMS):
        x = np.vstack([users[arms == arm], np.eye(USER)])
        weights = np.linalg.pinv(x).T @ users[0]
        mean, width = weights[:-USER] @ rewards[arms == arm], np.linalg.norm(weights)
        assert abs(policy.estimate(offered)[arm] - mean) < 0.01 * width
        assert offered.B[arm, arm] ** -0.5 == pytest.approx(width, rel=0.01)


def test_a_table_has_one_feature_for_each_arm_unless_two_columns_describe_it():
    frame = pd.DataFrame({"arm": ["a", "b"] * 2, "reward": 1, "age": 3, "propensity": 0.5})
    frame = frame.assign(colour=["red", "blue"] * 2, price=[0, 2] * 2)
    for columns, expected in [([], True), (["colour"], True), (["colour", "price"], False)]:
        log = sx.Log(frame, user_features="age", arm_features=columns or None, context="outer")
        assert log.read().context_shape().one_feature_each == expected


class Careless(sx.Policy):
    def start(self, dim):
        return {"unread": np.float32("nan")}

    def choose(self, key, state, contexts, available):
        return sx.draw(key, available / available.sum())

    def learn(self, state, contexts, decision, reward):
        return state


@pytest.mark.slow
def test_keeping_a_state_does_not_decide_whether_a_run_fails():
    log = sx.Log.from_arrays(**DENSE, propensity="uniform")
    bare, kept = (sx.sweep({"p": Careless()}, log, runs=1, keep_states=x) for x in (False, True))
    assert bare["p"].equals(kept["p"])
    assert not kept["p"].failed_at.any()
