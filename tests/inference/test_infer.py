from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, stdtrit

import sptsjax as sx
from sptsjax.cli import main
from sptsjax.inference import clusters

TRIAL = {"control": "0", "user_features": ["z"], "user_id": "user"}


def trial(seed, users=30, decisions=210):
    """The published case for weighted and centred least squares. Both effects are of (1, z)."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(users, decisions))
    for t in range(1, decisions):
        z[:, t] = 0.5 * z[:, t - 1] + 0.75**0.5 * z[:, t]
    p = expit(z / 2).clip(0.2, 0.8).ravel()
    arm, z = (random.random(p.size) < p).astype(int), z.ravel()
    columns = {"arm": arm, "reward": -1 + z + arm * (0.5 + z) + random.normal(size=p.size)}
    columns |= {"propensity": np.where(arm, p, 1 - p), "z": z, "p": p}
    return pd.DataFrame(columns | {"user": np.arange(users).repeat(decisions)})


def directly(frame, q, groups):
    """Boruvka, Almirall, Witkiewitz and Murphy (2018), with the small-sample correction."""
    A, p, r = frame.arm.to_numpy(), frame.p.to_numpy(), frame.reward.to_numpy()
    W, f = (q / p) ** A * ((1 - q) / (1 - p)) ** (1 - A), np.c_[np.ones(len(r)), frame.z]
    x = np.c_[f, (A - q)[:, None] * f]
    M = (x.T * W) @ x
    theta, variance = np.linalg.solve(M, x.T @ (W * r)), 0
    for own in (groups == group for group in np.unique(groups)):
        weighted = x[own].T * W[own]
        change = np.linalg.solve(M - weighted @ x[own], weighted @ (r - x @ theta)[own])
        variance += change**2
    return theta[2:], variance[2:]


def shop(seed=0, count=6000):
    """Three arms, under a drift that the logging policy follows."""
    random, drift = np.random.default_rng(seed), np.sin(np.arange(count) / 300)
    probs = np.transpose([0.4 + 0.25 * drift, 0.4 - 0.25 * drift, np.full(count, 0.2)])
    arm = (random.random((count, 1)) > probs.cumsum(1)).sum(1)
    phone, mood = random.random(count) < 0.5, random.normal(size=count)
    reward = 3 * drift + mood + 0.5 * (arm == 1) * phone - 0.3 * (arm == 2)
    return pd.DataFrame(
        {
            "arm": np.array(["coat", "hat", "shoe"])[arm],
            "reward": reward + 0.1 * random.normal(size=count),
            "propensity": probs[range(count), arm],
            "device": np.where(phone, "phone", "desk"),
            "mood": mood,
        }
        | dict(zip(["p_coat", "p_hat", "p_shoe"], probs.T))
    )


@pytest.mark.parametrize("reference", ["played", "uniform"])
@pytest.mark.parametrize("cluster", [True, False])
def test_the_variance_equals_a_direct_computation(reference, cluster):
    frame = trial(0, decisions=210 if cluster else 10)
    options = {"baseline": False, "reference": reference, "cluster": cluster}
    table = sx.infer(sx.Log(frame, **TRIAL), ["z"], **options)
    q = frame.p.to_numpy() if reference == "played" else np.full(len(frame), 0.5)
    theta, variance = directly(frame, q, (frame.user if cluster else frame.index).to_numpy())
    assert table.feature.tolist() == ["arm[1 - 0]", "arm[1 - 0] x z"]
    np.testing.assert_allclose(table.estimate, theta, rtol=1e-10)
    np.testing.assert_allclose(table.se**2, variance, rtol=1e-10)
    if cluster:
        np.testing.assert_allclose(table.high, theta + stdtrit(26, 0.975) * variance**0.5, 1e-10)


@pytest.mark.slow
def test_the_published_case_is_reproduced():
    tables = [sx.infer(sx.Log(trial(seed), **TRIAL), "z") for seed in range(300)]
    estimate, low, high = np.transpose([x[["estimate", "low", "high"]] for x in tables], (2, 0, 1))
    np.testing.assert_allclose(estimate.mean(0), [0.5, 1], atol=3 * 0.026 / 300**0.5)
    np.testing.assert_allclose(estimate.std(0), 0.026, rtol=0.12)
    assert 0.93 < ((low < [0.5, 1]) & (high > [0.5, 1])).mean() < 0.98


@pytest.mark.parametrize("options", [{}, {"probs": "p_"}])
@pytest.mark.slow
def test_a_drift_that_the_policy_follows_fools_nothing_and_is_removed(options):
    log, mu = sx.Log(shop(), user_features="device", **options), [0, -0.3, 0.5, 0]
    bare, plain, full = sx.infer(log, baseline=False), sx.infer(log), sx.infer(log, "mood")
    assert full.feature[2] == "arm[hat - coat] x device[phone - desk]"
    for table in bare, plain, full:
        assert (abs(table.estimate - mu) < 3 * table.se).all()
    assert (plain.se < 0.55 * bare.se).all() and (full.se < 0.4 * plain.se).all()
    pd.testing.assert_frame_equal(sx.infer(log, shop()[["mood"]]), full)


def test_offsets_and_units_change_nothing():
    frame = shop()
    moved = frame.assign(reward=1e6 + 1000 * frame.reward, mood=1.7e9 + 60 * frame.mood)
    ours, theirs = (sx.infer(sx.Log(x), ["mood"])[["estimate", "se"]] for x in (frame, moved))
    np.testing.assert_allclose(theirs, 1000 * ours, rtol=1e-6)


@pytest.mark.slow
def test_batches_and_shared_clusters_give_the_same_estimate(monkeypatch):
    log = sx.Log(trial(1, users=200, decisions=20), **TRIAL)
    whole = sx.infer(log)
    monkeypatch.setattr(clusters, "MOST_WAITING", 9000)
    monkeypatch.setattr("sptsjax.logs.recording.NUMBERS_PER_PART", 5000)
    pd.testing.assert_frame_equal(sx.infer(log), whole, rtol=1e-8)
    monkeypatch.setattr(clusters, "MOST_NUMBERS", 0)
    shared = sx.infer(log)
    np.testing.assert_allclose(shared.estimate, whole.estimate)
    np.testing.assert_allclose(shared.se, whole.se, rtol=0.35)
    assert (shared.freedom <= 32).all() and (whole.freedom > 100).all()


def test_what_cannot_be_identified_is_no_number():
    random = np.random.default_rng(0)
    a, b, shared = random.normal(size=(3, 2000, 3))
    rare = np.zeros((2000, 3))
    rare[7, 0] = 1
    contexts, arm = np.stack([a, b, 3 * b, shared[:, [0] * 3], rare], -1), random.choice(3, 2000)
    reward = 0.7 * a[range(2000), arm] + 0.1 * random.normal(size=2000)
    with pytest.warns(RuntimeWarning, match="cannot identify 4 .*'x1'"):
        table = sx.infer(sx.Log.from_arrays(contexts, arm, reward, propensity="uniform"))
    assert table.identified.tolist() == [True, False, False, False, False]
    assert table.loc[1:, "estimate":"high"].isna().all(axis=None)
    assert table.low[0] < 0.7 < table.high[0] < 0.72
    assert [x.get_text() for x in sx.plots.intervals(table).texts] == ["not identified"] * 4


@pytest.mark.parametrize("chance", [0, 1e-5])
def test_a_policy_that_never_explored_identifies_nothing(chance):
    contexts = np.random.default_rng(0).normal(size=(2000, 2, 2)) * [[0], [1]]
    arm = (contexts[:, 1, 0] > 0).astype(int)
    probs, reward = abs(np.eye(2)[arm] - chance), np.sin(np.arange(2000)) + abs(contexts[:, 1, 0])
    log = sx.Log.from_arrays(contexts, arm, reward, propensity=probs)
    with pytest.warns(RuntimeWarning, match="cannot identify 2"):
        sx.infer(log)
    with pytest.raises(sx.InputError, match="next to no chance"):
        sx.infer(log, reference="uniform")


def test_rows_out_of_order_cannot_fool_the_baseline():
    frame = shop()
    table = sx.infer(sx.Log(frame.sort_values("reward"), probs="p_"))
    assert (abs(table.estimate - [0.25, -0.3]) < 3 * table.se).all() and (table.se > 0.025).all()
    by_arm = sx.Log(
        frame.assign(reward=frame.reward + 5 * (frame.arm == "hat")).sort_values("arm"), probs="p_"
    )
    table = sx.infer(by_arm)
    assert (abs(table.estimate - [5.25, -0.3]) < 3 * table.se).all()


def test_clicks_that_are_sorted_within_each_day_fool_nothing():
    random = np.random.default_rng(0)
    arm = random.integers(2, size=20_000)
    frame = pd.DataFrame({"arm": arm, "reward": random.random(20_000) < 0.1 + 0.03 * arm})
    sorted_by_day = frame.assign(day=frame.index // 1000).sort_values(["day", "reward"])
    ours, theirs = (sx.infer(sx.Log(x, propensity="uniform")) for x in (frame, sorted_by_day))
    np.testing.assert_allclose(theirs[["low", "high"]], ours[["low", "high"]], atol=5e-4)


@pytest.mark.parametrize("clicks", [0, 20])
def test_no_click_is_not_certainty(clicks):
    frame = pd.DataFrame({"arm": np.random.default_rng(0).choice(3, 600), "reward": 0})
    frame.loc[frame.index[frame.arm == 2][::9][:clicks], "reward"] = 1
    assert 0.01 < sx.infer(sx.Log(frame, propensity="uniform")).high[0] < 0.1


def test_an_arm_that_is_not_on_offer_may_have_a_blank_probability():
    frame = shop().assign(pool="coat hat shoe", p_note="text")
    few = frame.index[frame.arm != "shoe"][:50]
    frame.loc[few, ["pool", "p_coat", "p_hat", "p_shoe"]] = "coat hat", 0.5, 0.5, np.nan
    np.testing.assert_array_equal(sx.Log(frame, probs="p_").probs[few], [[0.5, 0.5, 0]] * 50)


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        ({}, {"controls": ["mod"]}, "no column 'mod'; did you mean 'mood'"),
        ({}, {"controls": ["Reward"]}, "not known before the arm"),
        ({}, {"controls": ["late"]}, "late foretells the arm"),
        ({}, {"controls": np.ones(5)}, "5 rows, for 6,000 events"),
        ({}, {"reference": "equal"}, "reference must be one of"),
        ({"user_id": "device"}, {}, "more users than coefficients, and there are 2 and 3"),
        ({"probs": "q_"}, {}, "index 0: there is no column 'q_"),
        ({"probs": "half_"}, {}, "index 0: the probabilities .* sum to 0.5"),
        ({"probs": "swapped_"}, {}, "arm coat is shown .* add up to 1,200"),
    ],
)
def test_a_mistake_is_named(log, options, cause):
    frame = shop()
    frame["late"] = frame.mood + (frame.arm == "hat")
    for arm, other in {"coat": "shoe", "hat": "hat", "shoe": "coat"}.items():
        frame[f"half_{arm}"], frame[f"swapped_{arm}"] = frame[f"p_{arm}"] / 2, frame[f"p_{other}"]
    with pytest.raises(sx.InputError, match=cause):
        sx.infer(sx.Log(frame, **log), **options)


def test_a_frame_that_has_changed_is_not_read_again():
    log = sx.Log(frame := shop())
    frame["reward"] = 0.0
    with pytest.raises(sx.InputError, match="has changed"):
        sx.infer(log, ["mood"])


@pytest.mark.slow
def test_the_command_writes_a_table_and_a_figure_whose_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = shop().rename(columns={"arm": "=$\\bad$"})
    frame.to_csv("log.txt", sep=" ", header=False, index=False)
    options = ["--columns", ",".join(frame), "--arm", "=$\\bad$", "--controls", "mood"]
    assert main(["infer", "log.txt", *options, "--control", "hat", "--out", "out"]) == 0
    table = pd.read_csv("out/coefficients.csv")
    assert table.feature.tolist() == ["'=$\\bad$[coat - hat]", "'=$\\bad$[shoe - hat]"]
    np.testing.assert_allclose(table.estimate, [-0.25, -0.55], atol=0.04)
    assert Path("out/coefficients.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_confounder_that_fools_least_squares_does_not_fool_it():
    env, held = sx.kim_paik(case="ii"), []
    for run in range(40):
        log = sx.Log.simulated(jax.random.key(run), sx.SemiparametricTS(v=1.0), env, 3000)
        table = sx.infer(log)
        held.append((table.low < env.mu) & (env.mu < table.high))
    assert 0.92 < np.mean(held) < 0.99 and table.se.max() < 0.05
