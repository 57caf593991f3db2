"""A log that contradicts itself gives the clean log's answer or a refusal; a valid one is read."""

import numpy as np
import pandas as pd
import pytest
import valid_logs

import sptsjax as sx
from sptsjax.logs import sheets
from sptsjax.specs.logs import log_from_spec
from sptsjax.sweeps.plan import make_plan

pytestmark = pytest.mark.filterwarnings("ignore:.*too few matches")

ARMS = np.array(["hat", "shoe", "red coat"])
SKEWED = np.array([0.6, 0.3, 0.1])


def clicks(probs=(1 / 3,) * 3, rows=6000, seed=0):
    random = np.random.default_rng(seed)
    arm, propensity = valid_logs.drawn(random, np.broadcast_to(probs, (rows, 3)))
    reward = 1.0 * (random.random(rows) < 0.2 + 0.1 * arm)
    return pd.DataFrame({"arm": ARMS[arm], "reward": reward, "propensity": propensity})


def with_cell(frame, column, value, row=17):
    frame = frame.copy()
    frame.loc[row, column] = value
    return frame


def as_arrays(frame, **changes):
    given = {"propensity": frame.propensity, "position": frame.get("position")} | changes
    return sx.Log.from_arrays(np.eye(3), codes(frame), frame.reward, **given)


def codes(frame):
    return frame.arm.map(ARMS.tolist().index)


def ipw(source, target="uniform", **options):
    return sx.evaluate(sx.Log(source, **options), target, resamples=100)["value"][0]


def pools_of(log):
    """Each event's slots by name, with None for an empty one, and the name in the slot shown."""
    names = [*log.read().reader.codes, None]
    return [
        ([names[x] for x in events.members[pool]], names[events.members[pool, shown]])
        for events in log.read().batches()
        for pool, shown in zip(events.pool, events.shown)
    ]


def replay(log, policy=None):
    return make_plan(policy or sx.Uniform(), log, runs=1)


@pytest.mark.parametrize("typed", ["red\xa0coat", "red  coat\u3000", "\ufeffred co\u200bat"])
def test_what_cannot_be_seen_is_no_part_of_a_name(typed):
    frame, target = clicks(), pd.DataFrame({"arm": ["red coat"], "probability": 1})
    spoilt = frame.replace("red coat", typed).where(frame.index.to_series() % 2 == 0, frame, axis=0)
    assert ipw(spoilt) == ipw(frame)
    assert ipw(frame, target.assign(arm=typed)) == ipw(frame, target)
    assert ipw(frame, arms=pd.DataFrame({"arm": ["hat", "shoe", typed]})) == ipw(frame)
    assert ipw(frame.assign(pool=str(["hat", "shoe", typed]))) == ipw(frame)


def test_an_accent_is_one_name_in_either_unicode_form():
    frame = pd.DataFrame({"arm": ["caf\xe9", "cafe\u0301"], "reward": 1, "propensity": 1})
    assert ipw(frame) == 1


@pytest.mark.parametrize("propensity", ["propensity", "uniform"])
@pytest.mark.parametrize("typed", ["Hat\xa0", "HAT", "hta", "ht", "hatt", "hat.", "hay", "Total"])
def test_a_misspelt_arm_is_refused_with_its_line(tmp_path, typed, propensity):
    with_cell(clicks(), "arm", typed).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(sx.InputError, match=f"log.csv, line 19: arm '{typed.strip()}'.* misspel"):
        sx.Log(tmp_path / "log.csv", propensity=propensity).read()


def test_a_stray_arm_is_refused_under_uneven_and_contextual_logging():
    with pytest.raises(sx.InputError, match="index 17: arm 'Total' is shown in 1 of"):
        sx.Log(with_cell(clicks([0.899, 0.1, 0.001]), "arm", "Total"))
    contextual = clicks(np.random.default_rng(1).dirichlet(np.ones(3), 6000))
    with pytest.raises(sx.InputError, match=r"index 17: arm 'sheo' .* of 'shoe'"):
        sx.Log(with_cell(contextual, "arm", "sheo"))


def test_a_misspelling_elsewhere_is_refused_too():
    frame = clicks().assign(pool="hat|shoe|red coat")
    row = frame.index[frame.arm == "shoe"][5]
    with pytest.raises(sx.InputError, match=f"index {row}: arm 'hta' .* of 'hat'"):
        sx.Log(with_cell(frame, "pool", "hta|shoe|red coat", row))
    with pytest.raises(sx.InputError, match=r"index 3: arm 'hta' .* never shown.*mean 'hat'"):
        sx.Log(clicks(), arms=pd.DataFrame({"arm": [*ARMS, "hta"]}))
    with pytest.raises(sx.InputError, match=r"index 0: 'Hat' is an unknown arm.*mean 'hat'"):
        ipw(frame, pd.DataFrame({"arm": ["Hat"], "probability": 1}))


def test_two_spellings_are_two_arms_if_the_counts_or_a_table_of_arms_say_so():
    frame = clicks().replace("shoe", "Hat")
    assert ipw(frame) == ipw(clicks())
    with pytest.raises(sx.InputError, match="list both in a table of arms"):
        sx.Log(frame[:20])
    assert sx.Log(frame[:20], arms=frame[["arm"]]).events == 20


def test_a_category_has_one_level_however_it_is_typed():
    def dim(typed, **options):
        frame = with_cell(clicks().assign(device=["phone", "Iraq"] * 3000), "device", typed)
        return sx.Log(frame, user_features="device", **options).read().context_shape().dim

    assert dim("phone") == dim("Phone\xa0") == dim("phone.") == 9
    assert dim("Iran") == dim("phnoe", categories="device") == 12
    with pytest.raises(sx.InputError, match=r"index 17: device is 'phnoe'.* of 'phone'"):
        dim("phnoe")


@pytest.mark.parametrize("propensity", ["propensity", "uniform"])
@pytest.mark.parametrize("step", [1, -1], ids=["enters", "leaves"])
def test_a_catalogue_that_changes_needs_pools(monkeypatch, propensity, step):
    monkeypatch.setattr(sheets, "ROWS_PER_BATCH", 1000)
    parts = [clicks([0.5, 0.5, 0]).assign(pool="hat shoe"), clicks().assign(pool="|".join(ARMS))]
    frame = pd.concat(parts[::step], ignore_index=True)
    assert ipw(frame, propensity=propensity) == pytest.approx(frame.reward.mean())
    with pytest.raises(sx.InputError, match=r"index \d+: arm 'red coat' is not shown.*named pool"):
        sx.Log(frame, pool="", propensity=propensity)


def test_an_arm_that_enters_under_uneven_logging_is_refused():
    frame = pd.concat([clicks([0.7, 0.3, 0]), clicks(SKEWED)])
    with pytest.raises(sx.InputError, match=r"event 0: arm '2' is not shown.*in available"):
        as_arrays(frame)


def test_an_arm_that_enters_under_epsilon_greedy_is_refused():
    phases = [0.95, 0.05, 0], [0.05, 0.95, 0], [0.9, 0.05, 0.05], [0.05, 0.9, 0.05]
    frame = pd.concat(clicks(probs, 1500, seed) for seed, probs in enumerate(phases))
    with pytest.raises(sx.InputError, match="event 0: arm '2' is not shown"):
        as_arrays(frame)


def test_a_sorted_log_can_be_evaluated_but_not_replayed():
    frame = clicks(SKEWED).assign(day=np.arange(6000) // 60)
    replay(sx.Log(frame))
    for keys in ["arm"], ["day", "arm"]:
        assert ipw(frame.sort_values(keys)) == pytest.approx(ipw(frame))
        with pytest.raises(sx.InputError, match=r"index \d+: .*If it was sorted by arm"):
            replay(sx.Log(frame.sort_values(keys)))


@pytest.mark.parametrize("read", [sx.Log, as_arrays])
@pytest.mark.parametrize(
    "spoilt",
    [
        *(clicks().assign(propensity=x) for x in (1, 0.9, 0.5, 0.4, 0.25, 1 / 300)),
        clicks(SKEWED).assign(propensity=1 / 3),
        clicks(SKEWED).eval("propensity = propensity * 1.5"),
        clicks(SKEWED).assign(propensity=clicks(SKEWED, seed=1).propensity),
        clicks().assign(propensity=np.linspace(0.5, 1, 6000)),
        with_cell(clicks(), "propensity", 1e-15),
        # The arms are even over the page, and not at either position.
        pd.concat([clicks([0.5, 1 / 3, 1 / 6]), clicks([1 / 6, 1 / 3, 0.5])]).assign(
            propensity=1 / 3, position=np.repeat([1, 2], 6000)
        ),
    ],
)
def test_propensities_that_the_counts_rule_out_are_refused(read, spoilt):
    with pytest.raises(sx.InputError, match=r"(index|event) \d+: .*propensit"):
        read(spoilt)


def test_uniform_and_percentages_are_refused_with_their_remedies():
    for read in sx.Log, as_arrays:
        with pytest.raises(sx.InputError, match='in place of "uniform"'):
            read(clicks(SKEWED), propensity="uniform")
    with pytest.raises(sx.InputError, match="divide them by 100"):
        sx.Log(clicks().assign(propensity=33.3))


def test_an_arm_may_go_unshown_only_if_the_others_leave_it_room():
    with pytest.warns(UserWarning, match="never shows 1 of its arms"):
        as_arrays(clicks([0.7, 0.29999, 0.00001]))
    for probs in [0.7, 0.3, 0], [0.5, 0.5, 0]:
        with pytest.raises(sx.InputError, match=r"arm '2' .* never shown"):
            as_arrays(clicks(probs))


@pytest.mark.filterwarnings("ignore:.*never shows")
@pytest.mark.parametrize("kind", valid_logs.KINDS)
def test_valid_logs_are_read(kind):
    assert all(valid_logs.valid_log(kind, seed, longest=8000).events for seed in range(14))


def test_stray_tiny_propensities_cost_replay_nothing():
    def replayed(frame):
        summary = sx.sweep(sx.Uniform(), sx.Log(frame), runs=2).summary()
        return summary[["matched", "mean", "lift"]]

    spoilt = with_cell(with_cell(clicks(), "propensity", 1e-6), "propensity", 1e-3, row=40)
    pd.testing.assert_frame_equal(replayed(spoilt), replayed(clicks()))


def test_a_rare_arm_that_starves_replay_is_refused_only_there():
    frame = clicks([0.899, 0.1, 0.001])
    assert ipw(frame) == pytest.approx((frame.reward / frame.propensity).mean() / 3)
    row = frame.propensity.idxmin()
    with pytest.raises(sx.InputError, match=f"index {row}: .* about 6 matches.*use evaluate"):
        replay(sx.Log(frame))


def test_true_is_one_arm_in_every_format(tmp_path):
    frame = pd.DataFrame({"arm": [True, False], "reward": [1, 0], "propensity": 0.5})
    frame.assign(pool=[[True, False]] * 2).to_parquet(tmp_path / "a.parquet")
    frame.assign(arm=["TRUE", "FALSE"], pool="True False").to_csv(tmp_path / "b.csv")
    frame.assign(arm=[1, 0], pool="[np.True_, np.False_]").to_csv(tmp_path / "c.csv")
    assert ipw(tmp_path / "*") == 0.5
    for arm in True, "TRUE", 1:
        assert ipw(tmp_path / "*", pd.DataFrame({"arm": [arm], "probability": 1})) == 1


COLLECTIONS = [list, tuple, set, frozenset, np.array, pd.Index, pd.array]
COLLECTIONS += [lambda names: list(np.array(names)), lambda names: dict.fromkeys(names).keys()]


@pytest.mark.parametrize("collect", COLLECTIONS)
def test_a_pool_may_be_any_collection_saved_or_not(tmp_path, collect):
    long = [f"a long name {number}" for number in range(9)]
    for names in [3], list(range(40)), ["red hat"], ["a, b", "c|d", "it's", 'say "x"'], long:
        frame = pd.DataFrame({"arm": names[:1], "reward": 1, "propensity": 1})
        frame["pool"] = pd.Series(names[:1]).map(lambda _, names=names: collect(names))
        frame.to_csv(tmp_path / "log.csv")
        sources = [frame, tmp_path / "log.csv"]
        if collect in (list, tuple, set, np.array):
            frame.to_parquet(tmp_path / "log.parquet")
            sources.append(tmp_path / "log.parquet")
        for source in sources:
            assert pools_of(sx.Log(source)) == [(list(map(str, names)), str(names[0]))]


@pytest.mark.parametrize(("pool", "cause"), [("()", "is missing"), (str(np.arange(2000)), "cut")])
def test_a_pool_that_lost_its_arms_is_refused(pool, cause):
    with pytest.raises(sx.InputError, match=f"index 0: pool .*{cause}"):
        sx.Log(pd.DataFrame({"arm": [0], "reward": 1, "propensity": 1, "pool": pool}))


def test_a_target_has_no_column_that_is_dropped(tmp_path):
    frame, target = clicks(), pd.DataFrame({"arm": ["hat", "shoe"], "probability": 0.5})
    target.reset_index().assign(note="ours").to_csv(tmp_path / "target.csv")
    assert ipw(frame, tmp_path / "target.csv") == ipw(frame, target)
    by_device = target.assign(device=["phone", "desk"])
    for bad in by_device, by_device.set_index("device"), target.assign(device=[0, 1]):
        with pytest.raises(sx.InputError, match="the target depends on its column 'device'"):
            ipw(frame, bad)


def test_slots_follow_names_and_the_control_arm_comes_first():
    frame = pd.DataFrame({"arm": [10, "none", 9], "reward": 1, "propensity": 0.5, "x": [1, 2, 3]})
    for rows in frame, frame[::-1]:
        for options in {}, {"arm_features": "x"}, {"arms": rows[["arm"]]}:
            assert pools_of(sx.Log(rows, **options))[1] == (["9", "10", "none"], "none")
            log = sx.Log(rows, control="none", **options)
            assert pools_of(log)[1] == (["none", "9", "10"], "none")
    log = sx.Log(frame.assign(pool=["10 9", "9 none", "9"]), control="none", arm_features="x")
    assert pools_of(log) == [
        ([None, "9", "10"], "10"),
        (["none", "9", None], "none"),
        ([None, "9", None], "9"),
    ]
    assert next(log.read().batches()).features[0, 1:, 0].tolist() == [3, 1]
    with pytest.raises(sx.InputError, match=r"control: 'nome' is an unknown arm.*mean 'none'"):
        sx.Log(frame, control="nome")


def test_action_centered_ts_needs_a_named_control_arm(tmp_path):
    frame = clicks([0.5, 0.5, 0]).replace({"hat": "act", "shoe": "wait"})
    frame.assign(reward=frame.arm == "act").to_csv(tmp_path / "log.csv")
    spec = {"format": "table", "files": "log.csv"}
    policy = sx.ActionCenteredTS(p_min=0.1, p_max=0.3)
    for job in sx.sweep, sx.tune:
        with pytest.raises(sx.InputError, match="needs a control arm"):
            job(policy, log_from_spec(spec, tmp_path), runs=2, store=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    log = log_from_spec(spec | {"control": "wait"}, tmp_path)
    assert sx.sweep(policy, log, runs=4).summary()["mean"][0] == pytest.approx(0.3, abs=0.02)
    replay(as_arrays(clicks()), policy)


def test_fixed_propensities_that_sum_to_more_than_1_are_refused():
    arm = np.random.default_rng(0).integers(3, size=6000)

    def log(propensity):
        return sx.Log.from_arrays(np.eye(3), arm, arm == 1, propensity=np.full(6000, propensity))

    assert log(0.333).events == 6000
    with pytest.raises(sx.InputError, match=r"sum to 1\.08"):
        log(0.36)
