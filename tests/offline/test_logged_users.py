"""Logs that name their users."""

import jax
import numpy as np
import pandas as pd
import pytest

import sptsjax as sx


def clicks(names, rows=3000):
    """The i-th user likes arm i alone."""
    rng = np.random.default_rng(0)
    user, arm = rng.integers(len(names), size=(2, rows))
    return pd.DataFrame({"who": np.array(names)[user], "arm": arm, "reward": 1 * (user == arm)})


@pytest.mark.slow
def test_each_user_is_learned_apart_and_numbered_in_order(tmp_path):
    clicks([7, 10, 200]).to_csv(tmp_path / "log.csv", sep=";")
    log = sx.Log(tmp_path / "log.csv", propensity="uniform", user_id="Who")
    own = sx.Batched(sx.PerUser(sx.LinUCB(1.0)), every=5)
    observe = {"liked": sx.Total(lambda step: step.user == step.decision.arm)}
    results = sx.sweep({"own": own}, log, runs=1, keep_states=True, observe=observe)
    reward, matched, liked = (results["own"][x][0, -1] for x in ("reward", "matched", "liked"))
    assert reward > 0.95 and liked == pytest.approx(reward * matched)
    np.testing.assert_allclose(own.estimate(results.state("own", run=0)), np.eye(3), atol=0.01)


def test_who_the_users_were_is_part_of_a_log():
    def described(user_id):
        arrays = np.eye(2), [0, 1, 1], [0, 1, 0]
        return sx.Log.from_arrays(*arrays, propensity="uniform", user_id=user_id).describe()

    assert described(["b", "a", "b"]) == described([5, 2, 5]) != described([5, 5, 2])


def test_a_simulated_log_has_the_rounds_in_which_users_were_present():
    env = sx.kim_paik().replace(users=sx.Users(3, "in-turn", stagger=3))
    log = sx.Log.simulated(jax.random.key(0), sx.Uniform(), env, 9)
    assert next(log.read().batches()).user_id.tolist() == [0, 0, 1, 0, 1, 2]


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (sx.PerUser(sx.LinUCB()), {}, "needs users.*user_id"),
        (sx.SemiGraphTS(), {"user_id": "who"}, "needs a graph"),
        (sx.PerUser(sx.ActionCenteredTS()), {"user_id": "who"}, "needs a control arm"),
        (sx.LinUCB(), {"user_id": "whom"}, "no column 'whom'; did you mean 'who'"),
    ],
)
def test_what_a_log_lacks_is_named(policy, options, message):
    with pytest.raises(sx.InputError, match=message):
        sx.sweep(policy, sx.Log(clicks(["a", "b"]), propensity="uniform", **options), runs=1)


def test_a_missing_user_is_refused():
    with pytest.raises(sx.InputError, match=r"index \d+: who is missing"):
        sx.Log(clicks(["a", "NA"]), propensity="uniform", user_id="who")


def test_two_spellings_of_a_name_are_refused_but_ids_may_differ_by_case():
    with pytest.raises(sx.InputError, match="spell them one way"):
        sx.Log(clicks(["ann", "Ann"]), propensity="uniform", user_id="who")
    assert (
        sx.Log(clicks(["xQ7b", "xq7B"]), propensity="uniform", user_id="who").read().reader.users
        == 2
    )
