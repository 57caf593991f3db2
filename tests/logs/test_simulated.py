import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sptsjax as sx

KEY = jax.random.key(0)
ENV = sx.Environment(sx.FixedArms(np.eye(3)), [0.2, 0.5, 0.8], sx.Constant(0.0))


@pytest.fixture(scope="module")
def exploring():
    return sx.Log.simulated(KEY, sx.EpsilonGreedy(epsilon=0.3), ENV, horizon=5000)


def test_it_holds_the_run_that_simulate_plays(exploring):
    trace = sx.simulate(KEY, sx.EpsilonGreedy(epsilon=0.3), ENV, 5000)
    (events,) = exploring.read().batches()
    np.testing.assert_array_equal(events.shown, trace.arm)
    np.testing.assert_array_equal(events.reward, trace.reward)
    np.testing.assert_allclose(exploring.probs[-1], [0.1, 0.1, 0.8], rtol=1e-6)
    np.testing.assert_array_equal(events.propensity, exploring.probs[range(5000), events.shown])


@pytest.mark.filterwarnings("ignore:.*too few matches")
def test_estimates_from_it_hold_the_truth(exploring):
    first_arm = pd.DataFrame({"arm": [0], "probability": [1]})
    for target, truth in (("uniform", 0.5), (first_arm, 0.2)):
        table = sx.evaluate(exploring, target)
        assert table["low"].max() < truth < table["high"].min()


def test_arms_that_had_no_chance_cannot_be_evaluated_or_replayed():
    log = sx.Log.simulated(KEY, sx.EpsilonGreedy(epsilon=0.0), ENV, horizon=5000)
    for attempt in (sx.evaluate, lambda log: sx.sweep(sx.Uniform(), log, runs=1)):
        with pytest.raises(sx.InputError, match=r"6\d% of the play.*next to no chance"):
            attempt(log)


def test_knowing_every_probability_does_not_excuse_sorted_rows():
    arm = np.arange(3).repeat(500)
    log = sx.Log.from_arrays(np.eye(3), arm, arm % 2, propensity=np.full((1500, 3), 1 / 3))
    with pytest.raises(sx.InputError, match="sorted"):
        sx.sweep(sx.Uniform(), log, runs=1)


def test_it_cannot_be_traced():
    with pytest.raises(sx.InputError, match="outside jit"):
        jax.jit(lambda key: sx.Log.simulated(key, sx.Uniform(), ENV, 10))(KEY)


def test_a_run_that_fails_makes_no_log():
    env = ENV.replace(confounder=lambda key, now: jnp.where(now.t == 7, jnp.nan, 0.0))
    with pytest.raises(sx.InputError, match="failed in round 7"):
        sx.Log.simulated(KEY, sx.Uniform(), env, horizon=10)
