from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import sptsjax as sx
from sptsjax.cli import main
from sptsjax.offline import reward_models

pytestmark = pytest.mark.filterwarnings("ignore:.*too few matches")

OBD = Path(__file__).parents[3] / "shared" / "data" / "obd"
ARMS = ["coat", "hat", "shoe"]
BY_DEVICE = pd.DataFrame({"Device": ["Phone", "desk"], "arm": ["hat", "shoe"], "probability": 1})


def shop(count=3000):
    random, logging = np.random.default_rng(0), np.array([0.5, 0.3, 0.2])
    arm, phone = random.choice(3, count, p=logging), random.random(count) < 0.5
    age = random.integers(20, 60, count)
    means = np.c_[np.zeros(count), phone, 0.5 * ~phone] + age[:, None] / 10
    columns = {"arm": np.array(ARMS)[arm], "propensity": logging[arm], "age": age}
    columns |= {"reward": means[range(count), arm] + 0.1 * random.normal(size=count)}
    return pd.DataFrame(columns | {"device": np.where(phone, "phone", "desk")}), means


def values(*arguments, **options):
    return sx.evaluate(*arguments, resamples=100, **options).value.to_numpy()


def obd_inputs(frame):
    """A target and predictions that vary by event, arm and position, and need no generator."""
    event, arm = np.ogrid[: len(frame), :34]
    position = frame.position.to_numpy()[:, None]
    weights = 1.0 + (7 * event + 3 * arm + position) % 11
    return weights / weights.sum(1, keepdims=True), (1 + (event + 5 * arm * position) % 13) / 1000


@pytest.mark.skipif(not OBD.exists(), reason="needs the Open Bandit Dataset sample")
@pytest.mark.parametrize(
    ("log", "expected"),  # ipw, snipw, dm, dr and sndr, from obp 0.5.7
    [
        (
            "random",
            [
                0.00418524537029,
                0.00421250433425,
                0.00699784734055,
                0.00421033375165,
                0.0041921783687,
            ],
        ),
        (
            "bts",
            [
                0.00346660388384,
                0.00369357496526,
                0.00700239821848,
                0.00379365209791,
                0.00358356389591,
            ],
        ),
    ],
)
def test_the_estimates_equal_obps(log, expected):
    file = OBD / log / "men.csv"
    found = values(sx.Log(file, "obd"), *obd_inputs(pd.read_csv(file)))
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_every_way_to_give_a_target_and_predictions_agrees_with_the_formulas(tmp_path):
    frame, means = shop()
    log, q = sx.Log(frame), means + 0.3 * np.cos(np.arange(9000).reshape(-1, 3))
    probs, shown = np.eye(3)[np.where(frame.device == "phone", 1, 2)], frame.arm.map(ARMS.index)
    w, r = probs[range(3000), shown] / frame.propensity, frame.reward
    dm, errors = (probs * q).sum(1).mean(), w * (r - q[range(3000), shown])
    expected = [(w * r).mean(), (w * r).sum() / w.sum(), dm, dm + errors.mean()]
    expected.append(dm + errors.sum() / w.sum())

    def forms(array, name):
        wide = pd.DataFrame(array, columns=ARMS)[ARMS[::-1]]
        wide.to_csv(tmp_path / f"{name}.csv", sep=";", decimal=",")
        np.save(tmp_path / f"{name}.npy", array)
        return array, wide, tmp_path / f"{name}.csv", str(tmp_path / f"{name}.npy"), array

    for given in zip([*forms(probs, "target")[:-1], BY_DEVICE], forms(q, "q")):
        np.testing.assert_allclose(values(log, *given), expected, rtol=1e-12)


@pytest.mark.slow
def test_a_policy_chooses_from_its_state_for_each_user():
    frame, _ = shop()
    log, policy = sx.Log(frame, user_id="device"), sx.PerUser(sx.LinUCB())
    state = policy.init(3, users=2)
    for user, arm in (0, 2), (1, 1):
        decision = sx.Decision(arm, np.eye(3)[arm])
        state = policy.for_user(user).update(state, np.eye(3), decision, 9.0)
    np.testing.assert_allclose(values(log, (policy, state)), values(log, BY_DEVICE))
    with pytest.raises(sx.InputError, match="PerUser needs users"):
        values(sx.Log(frame), (policy, state))
    with pytest.raises(sx.InputError, match=r"contexts must have shape \(arms, 5\)"):
        values(log, (sx.LinUCB(), sx.LinUCB().init(5)))


def test_the_default_model_finds_the_interactions_whatever_the_units():
    frame, means = shop()
    truth, features = (
        np.where(frame.device == "phone", means[:, 1], means[:, 2]).mean(),
        ["device", "age"],
    )
    table = sx.evaluate(sx.Log(frame, user_features=features), BY_DEVICE).set_index("estimator")
    assert (abs(table.value[2:] - truth) < 0.01).all() and table.loc[
        "dm", "low":"high"
    ].isna().all()
    assert table.high.dr - table.low.dr < 0.2 * (table.high.ipw - table.low.ipw)
    moved = sx.Log(frame.assign(age=1.7e9 + 3600 * frame.age), user_features=features)
    np.testing.assert_allclose(values(moved, BY_DEVICE), table.value, rtol=1e-8)


def test_the_model_is_a_ridge_regression_that_never_sees_the_reward_it_predicts(monkeypatch):
    monkeypatch.setattr("sptsjax.offline.weighted.FEWEST_TO_RECALIBRATE", np.inf)
    monkeypatch.setattr(reward_models, "OWN_RIDGES", [10])
    monkeypatch.setattr(reward_models, "SHARED_RIDGES", [3])
    monkeypatch.setattr("sptsjax.logs.recording.NUMBERS_PER_PART", 999)
    random, events = np.random.default_rng(0), np.arange(300)
    contexts, user, arm = (
        random.normal(size=(300, 3, 1)),
        random.normal(size=(300, 1)),
        random.choice(3, 300),
    )
    available = np.eye(3, dtype=bool)[arm] | (random.random((300, 3)) < 0.7)
    reward, probs = (
        random.normal(size=300) + arm * user[:, 0],
        np.eye(3)[arm] / 2 + available / available.sum(1, keepdims=True) / 2,
    )
    log = sx.Log.from_arrays(
        contexts, arm, reward, propensity="uniform", user=user, available=available
    )

    u, b = (user - user.mean()) / user.std(), user * contexts[..., 0]
    own = np.einsum("ab,ik->iabk", np.eye(3), np.c_[np.ones(300), u]).reshape(300, 3, 6)
    x = np.dstack([np.ones((300, 3)), u.repeat(3, 1), b / b[events, arm].std(), own])
    q, ridge = np.empty((300, 3)), np.diag([0, 3, 3, *[10] * 6])
    for held in (events % 5 == fold for fold in range(5)):
        rows = x[events, arm][~held]
        q[held] = x[held] @ np.linalg.solve(rows.T @ rows + ridge, rows.T @ reward[~held])
    np.testing.assert_allclose(values(log, probs), values(log, probs, q), rtol=1e-9)


def test_no_click_and_equal_targets_still_have_intervals():
    log = sx.Log(shop()[0].assign(reward=0))
    row = sx.evaluate(log, {"a": "uniform", "b": "uniform"}, resamples=100).iloc[-2]
    assert row.low == row.difference_low == row.difference_high == 0 and 0 < row.high < 0.01


@pytest.mark.parametrize("rounded", [[0.333] * 3, [0.333, 0.333, 0.334]])
def test_rounded_propensities_hardly_move_dr(rounded):
    arm = np.random.default_rng(0).choice(3, 5000)
    reward = arm + np.random.default_rng(1).normal(0, 0.1, 5000)
    exact, typed = (
        values(sx.Log.from_arrays(np.eye(3), arm, reward, propensity=np.take(x, arm)))
        for x in ([1 / 3] * 3, rounded)
    )
    np.testing.assert_allclose(typed[3:], exact[3:], atol=1e-4)


def test_a_comparison_is_paired():
    frame, _ = shop()
    near = pd.DataFrame({"arm": ARMS, "probability": [0.3, 0.36, 0.34]})
    table = sx.evaluate(sx.Log(frame), {"uniform": "uniform", "near": near}).set_index(
        ["target", "estimator"]
    )
    row, truth = table.loc["near", "dr"], (0.36 - 1 / 3) * 0.5 + (0.34 - 1 / 3) * 0.25
    assert 0 < row.difference_low < truth < row.difference_high < truth + 0.2 * (row.high - row.low)
    assert table.loc["uniform"].difference.isna().all()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([np.full((3000, 2), 0.5)], r"shape \(3000, 3\)"),
        ([np.full((3000, 3), 0.5)], "index 0, the row of target must hold probabilities"),
        (["uniform", np.full((3000, 3), np.nan)], "predictions is missing or not finite"),
        (["uniform", pd.DataFrame(np.ones((2999, 3)), columns=ARMS)], "only 2,999 rows"),
        (["uniform", pd.DataFrame(np.ones((3001, 3)), columns=ARMS)], "more rows"),
        (["uniform", pd.DataFrame(np.ones((3000, 3)))], "no column 'coat'"),
        ([BY_DEVICE[:1]], "no rows for device 'desk', which the log has"),
        ([BY_DEVICE.assign(reward=[0, 1])], "not known before"),
        ([sx.Uniform()], r"the pair \(policy, state\)"),
        ([(sx.LinUCB(), None)], "not one that LinUCB.init makes"),
        ([{"hat": 0.5, "shoe": 0.5}], "a dictionary names several targets"),
        ([{}], "number of targets"),
        (["unifrom"], "no file unifrom"),
    ],
)
def test_a_mistake_is_named(given, cause):
    with pytest.raises(sx.InputError, match=cause):
        values(sx.Log(shop()[0]), *given)


def test_the_command_compares_targets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, means = shop()
    frame.to_csv("log.csv")
    BY_DEVICE.to_csv("=new.csv", sep=" ", index=False)
    np.save("q.npy", means)
    options = "--target uniform --target ==new.csv --predictions q.npy --out out".replace(
        " ==", "=="
    )
    assert main(["evaluate", "log.csv", *options.split()]) == 0
    table = pd.read_csv("out/estimates.csv").set_index(["target", "estimator"])
    assert table.difference["'=new.csv", "dr"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
def test_on_labelled_data_dr_beats_ipw_and_covers():
    features, labels = load_digits(return_X_y=True)
    centres = np.array([features[labels == digit][:3].mean(0) for digit in range(10)])
    guess = ((features[:, None] - centres) ** 2).sum(2).argmin(1)
    logging, target = (share * np.eye(10)[guess] + (1 - share) / 10 for share in (0.8, 0.3))
    truth, tables = target[range(len(labels)), labels].mean(), []
    for seed in range(100):
        random = np.random.default_rng(seed)
        rows = random.integers(len(labels), size=3000)
        arm = (random.random((3000, 1)) > logging[rows].cumsum(1)).sum(1)
        log = sx.Log.from_arrays(
            np.eye(10), arm, arm == labels[rows], propensity=logging[rows], user=features[rows]
        )
        tables.append(sx.evaluate(log, target[rows], resamples=200))
    table = pd.concat(tables).set_index("estimator")
    error = ((table.value - truth) ** 2).groupby("estimator").mean()
    assert error.dr < error.ipw
    assert ((table.low < truth) & (truth < table.high)).dr.mean() >= 0.92
