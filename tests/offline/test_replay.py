import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sptsjax as sx
from sptsjax.core.threefry import unrolled_key
from sptsjax.logs import arrays
from sptsjax.offline import program, replayer
from sptsjax.offline.chunks import Chunks
from sptsjax.offline.learners import contexts_of
from sptsjax.offline.replayer import Replayer
from sptsjax.offline.shadows import SHADOW_RUNS
from sptsjax.policies import regression
from sptsjax.runtime import loop
from sptsjax.runtime.source import Configuration, RunOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*too few matches|.*never shows")

ARMS, DIM = 4, 3
MU = np.array([0.3, -0.2, 0.1])
SEMI = sx.SemiparametricTS(v=0.3)


def logged(events, logging=(0.25,) * ARMS, seed=0, masked=False):
    random = np.random.default_rng(seed)
    contexts = random.normal(size=(events, ARMS, DIM)) * [[1], [1], [1], [2]]
    available = np.c_[
        random.random(events) < (0.5 if masked else 1), np.ones((events, ARMS - 1), bool)
    ]
    probs = available * logging / (available * logging).sum(1, keepdims=True)
    arm = (random.random((events, 1)) > probs.cumsum(1)).sum(1)
    reward = 0.5 + contexts[range(events), arm] @ MU + 0.5 * random.normal(size=events)
    contexts[~available] = np.nan
    propensity = probs[range(events), arm]
    return {
        "contexts": contexts,
        "arm": arm,
        "reward": reward,
        "propensity": propensity,
        "available": available,
    }


SMALL = logged(600, (0.4, 0.2, 0.2, 0.2), masked=True)


def replayer_of(policy, log, stops):
    options = RunOptions(np.array(stops), 0, "float32")
    return Replayer({"": Configuration(policy, log, {})}, log.read(), options)


@pytest.fixture(scope="module")
def small():
    log = sx.Log.from_arrays(**SMALL)
    return sx.sweep({"semi": sx.grid(SEMI, v=[0.3, 1.0])}, log, runs=3, seed=5, records=600)


def test_the_unrolled_keys_draw_what_jax_draws():
    def draws(key):
        key = jax.random.split(jax.random.fold_in(key, 7), 3)[2]
        return jax.random.bits(key, (2, 3), jnp.uint32), jax.random.bits(key, (2,), jnp.uint64)

    words = np.array([3, 2**32 - 5], np.uint32)
    with jax.enable_x64(True):
        ours = jax.jit(lambda: draws(unrolled_key(words)))()
        theirs = draws(jax.random.wrap_key_data(words, impl="threefry2x32"))
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def test_a_sweep_matches_the_events_that_a_plain_loop_does(small):
    policy, state = SEMI, SEMI.init(DIM)
    pick, (policy_key, coin_key) = jax.jit(policy.pick), jax.random.split(sx.run_key(5, 2))
    rewards, matched, opened = [], [], 1
    for t, (contexts, arm, reward, propensity, available) in enumerate(zip(*SMALL.values()), 1):
        if t - opened == 2 * ARMS:
            opened = t
        key, contexts = jax.random.fold_in(policy_key, opened), np.nan_to_num(contexts)
        coin = jax.random.uniform(jax.random.fold_in(coin_key, t))
        if (
            pick(key, state, contexts, available) == arm
            and coin < SMALL["propensity"].min() / propensity
        ):
            probs = policy.act(key, state, contexts, available).probs
            state = policy.update(state, contexts, sx.Decision(arm, probs), reward)
            rewards.append(reward)
            opened = t + 1
        matched.append(len(rewards))
    run = small["semi"].sel(v=0.3, run=2)
    assert matched[-1] > 80
    np.testing.assert_array_equal(run.matched, matched)
    np.testing.assert_allclose(run.reward[-1], np.mean(rewards))
    np.testing.assert_allclose(run.reward_sd[-1], np.std(rewards, ddof=1))


def test_results_do_not_depend_on_the_grid_the_chunks_or_the_horizon(small, monkeypatch):
    monkeypatch.setattr(arrays, "EVENTS_PER_BATCH", 37)
    log = sx.Log.from_arrays(**SMALL)
    alone = sx.sweep({"semi": SEMI}, log, runs=range(1, 2), seed=5, horizon=400, records=10)["semi"]
    assert alone.equals(small["semi"].sel(v=0.3, run=[1], t=alone.t, drop=True))
    reseeded = sx.sweep({"semi": SEMI}, log, runs=range(1, 2), seed=6, horizon=400, records=10)
    assert not alone.equals(reseeded["semi"])
    with pytest.raises(sx.InputError, match="the log has 600 events"):
        sx.sweep(SEMI, log, runs=1, horizon=601)


# The log has 6 chunks. The scouts read 7, the shadows 12, and the run the last 6.
@pytest.mark.parametrize("stop", [4, 8, 13, 23])
def test_an_interrupted_replay_resumes_from_its_checkpoint(small, tmp_path, monkeypatch, stop):
    monkeypatch.setattr(arrays, "EVENTS_PER_BATCH", 100)
    monkeypatch.setattr(loop, "SECONDS_PER_CHECKPOINT", np.inf)
    monkeypatch.setattr(replayer, "usable_cores", lambda: 1)
    log, chunk, firsts = sx.Log.from_arrays(**SMALL), Chunks._chunk, []

    def interrupting(self, events, first):
        firsts.append(first)
        if len(firsts) == stop - 1:
            monkeypatch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
        if len(firsts) == stop:
            monkeypatch.setattr(loop, "SECONDS_PER_CHECKPOINT", np.inf)
            raise KeyboardInterrupt
        return chunk(self, events, first)

    monkeypatch.setattr(Chunks, "_chunk", interrupting)
    options = {"runs": 1, "seed": 5, "records": 600, "store": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        sx.sweep({"semi": SEMI}, log, **options)
    interrupted_at = firsts[stop - 1]
    firsts[:] = [None] * stop
    resumed = sx.sweep({"semi": SEMI}, log, **options)
    assert firsts[stop] == interrupted_at
    assert resumed["semi"].equals(small["semi"].sel(v=0.3, run=[0], drop=True))
    found, first = (x.sample("semi").side_results[0] for x in (resumed, small))
    assert found == pytest.approx(first, rel=1e-12, nan_ok=True)
    assert sx.load(tmp_path).summary().equals(resumed.summary())


def test_replay_needs_no_cpu_back_end(small, monkeypatch):
    devices = jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return devices()

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    results = sx.sweep({"semi": SEMI}, sx.Log.from_arrays(**SMALL), runs=1, seed=5, records=600)
    assert results["semi"].equals(small["semi"].sel(v=0.3, run=[0], drop=True))


@pytest.mark.parametrize(("platform", "options"), [("cpu", program.CPU_OPTIONS), ("gpu", None)])
def test_only_a_cpu_gets_the_cpu_options(monkeypatch, platform, options):
    monkeypatch.setattr(replayer, "host_device", lambda: SimpleNamespace(platform=platform))
    monkeypatch.setattr(program.cache, "compiled", lambda identity, devices, build: build())
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda self, given: given)
    runner = replayer_of(Always(), clicks(np.ones(4)), [4])
    assert runner._group_of[""].compile(runner.device) == (options, options)


@pytest.fixture(scope="module")
def simulated():
    """The mean reward over the first 60 rounds, while the policy is still learning."""
    env = sx.Environment(
        lambda key, t: jax.random.normal(key, (ARMS, DIM)) * jnp.array([[1], [1], [1], [2]]),
        MU,
        sx.Constant(0.5),
        sx.GaussianNoise(0.5),
    )
    run = functools.partial(sx.simulate, policy=SEMI, env=env, horizon=60)
    return np.asarray(jax.vmap(run)(jax.random.split(jax.random.key(0), 2000)).reward.mean(1))


@pytest.mark.parametrize("logging", [(0.25, 0.25, 0.25, 0.25), (0.1, 0.1, 0.1, 0.7)])
@pytest.mark.slow
def test_replay_agrees_with_direct_simulation(simulated, logging):
    # One run on each of many logs, since runs on one log share its luck.
    def replayed(seed, floor=None):
        log = sx.Log.from_arrays(**logged(1000, logging, seed))
        log.read().floor = floor or log.read().floor
        return first_sixty(log, seed)

    def first_sixty(log, seed):
        runner._group_of[""].chunks.log = log.read()
        runner.options = runner.options._replace(seed=seed)
        table = {}
        loop.HostLoop(runner).run([task], lambda _, done, form: table.update(done), lambda _: None)
        return table["reward"][table["matched"] == 60][0]

    log = sx.Log.from_arrays(**logged(1000, logging))
    runner = replayer_of(SEMI, log, range(1, 1001))
    (task,) = (x for x in runner.plan({"": [range(1)]}) if x.runs != SHADOW_RUNS)

    def z_score(rewards):
        se = np.hypot(np.std(rewards) / len(rewards) ** 0.5, simulated.std() / 2000**0.5)
        return (np.mean(rewards) - simulated.mean()) / se

    assert abs(z_score([replayed(seed) for seed in range(300)])) < 3
    if logging[0] != 0.25:  # the test has the power to see the bias of bare matching
        assert abs(z_score([replayed(seed, floor=1.0) for seed in range(100)])) > 5


class Always(sx.Policy):
    """Plays one arm, available or not, and pays no attention."""

    arm: float = 0.0

    def choose(self, key, state, contexts, available):
        return sx.Decision(self.arm.astype(int), (jnp.arange(len(contexts)) == self.arm) * 1.0)

    def learn(self, state, contexts, decision, reward):
        return state


def clicks(rewards, arm=(0, 1), **options):
    shown = np.resize(arm, len(rewards))
    propensity = np.full(len(shown), 0.4999)  # which leaves arm 2 too rare to be shown
    return sx.Log.from_arrays(np.eye(3), shown, rewards, propensity=propensity, **options)


def test_the_summary_gives_matches_an_interval_and_the_lift():
    log = clicks(np.resize([1, 0, 0, 0, 0, 0, 0, 0], 4000))
    with pytest.warns(RuntimeWarning, match="2 of 3 configurations have too few matches or clicks"):
        results = sx.sweep({"fixed": sx.grid(Always(), arm=[0, 1, 2])}, log, runs=50)
    clicked, ignored, never_shown = results.summary().to_dict("records")
    assert (clicked["matched"], clicked["mean"], clicked["lift"]) == (2000, 0.25, 1)
    assert clicked["enough_data"] and not ignored["enough_data"]
    # Wilson's intervals for 500 and for 0 of 2000: fifty equal runs do not narrow them.
    np.testing.assert_allclose([clicked["low"], clicked["high"]], [0.23151, 0.26944], atol=1e-5)
    np.testing.assert_allclose([ignored["low"], ignored["high"]], [0, 0.001917], atol=1e-6)
    assert never_shown["matched"] == 0
    assert np.isnan([never_shown[name] for name in ("mean", "low", "high", "lift")]).all()


def test_normal_rewards_get_nearly_the_normal_interval():
    rewards = np.random.default_rng(0).normal(3, 2, 4000)
    (row,) = sx.sweep(Always(), clicks(rewards), runs=1).summary().itertuples()
    half = 1.959964 * rewards[::2].std(ddof=1) / 2000**0.5
    np.testing.assert_allclose([row.mean - row.low, row.high - row.mean], half, rtol=0.05)


def test_a_run_that_plays_a_masked_arm_fails_at_that_event():
    available = np.ones((50, 3), bool)
    available[29, 0] = False
    log = clicks(np.ones(50), available=available)
    with pytest.warns(RuntimeWarning, match="in round 30"):
        results = sx.sweep({"fixed": sx.grid(Always(), arm=[0, 1])}, log, runs=1)
    np.testing.assert_array_equal(results.summary()["matched"], [np.nan, 25])


def test_a_run_that_overflows_is_reported():
    log = sx.Log.from_arrays(**SMALL | {"contexts": SMALL["contexts"] * 1e30})
    with pytest.warns(RuntimeWarning, match="2 runs failed"):
        assert sx.sweep(SEMI, log, runs=2).summary()["mean"].isna().all()


def test_a_changed_file_is_never_answered_from_old_results(tmp_path):
    frame = pd.DataFrame({"arm": [0, 1, 2, 0], "reward": [1, 0, 0, 0], "propensity": 1 / 3})
    frame.to_csv(path := tmp_path / "log.csv")
    log = sx.Log(path)
    assert sx.sweep(Always(), log, runs=1, store=tmp_path / "out").summary()["mean"][0] == 0.5
    frame.assign(reward=[0, 1, 0, 0]).to_csv(tmp_path / "new.csv")
    (tmp_path / "new.csv").replace(path)
    with pytest.raises(sx.InputError, match=r"holds another sweep: .*log"):
        sx.sweep(Always(), log, runs=1, store=tmp_path / "out")
    assert sx.sweep(Always(), log, runs=1).summary()["mean"][0] == 0


def test_the_program_does_not_depend_on_the_length_of_the_log():
    def code(events):
        return replayer_of(Always(), clicks(np.ones(events)), [events]).outputs("").code

    assert code(10) == code(100_000)


def test_twin_arms_match_equally_often():
    contexts = np.tile(np.float32([[0.1, 0.7, 0.3]]), (ARMS, 1))
    arm = np.random.default_rng(0).integers(ARMS, size=20_000)
    for twin in 0, ARMS - 1:
        log = sx.Log.from_arrays(contexts, arm, arm == twin, propensity="uniform")
        assert abs(sx.sweep(SEMI, log, runs=1).summary()["mean"][0] - 1 / ARMS) < 0.02


@pytest.mark.slow
def test_collinear_updates_agree_with_float64(repeats=10):
    random = np.random.default_rng(0)

    def memberships(*shape):
        return np.insert(random.dirichlet(np.full(5, 0.2), shape).round(6), 0, 1, axis=-1)

    # A long cycle of events lets float64 find the sums by one multiplication.
    users, articles = memberships(10_000), memberships(10_000, 2)
    contexts = np.einsum("nu,nka->nkua", users, articles).reshape(10_000, 2, 36)
    arm, probs = random.integers(2, size=10_000), np.float32([0.5, 0.5])
    played = contexts[range(10_000), arm]
    reward = 1.0 * (random.random(10_000) < 0.05 + 0.1 * played[:, 7::7].sum(1))
    events = jax.vmap(contexts_of)(jnp.array(users), jnp.array(articles)), arm, reward
    X = played - contexts.mean(1)

    for policy, dB, dy in [
        (sx.LinearTS(), played.T @ played, played.T @ reward),
        (sx.SemiparametricTS(), 2 * X.T @ X, 2 * X.T @ reward),
    ]:
        state = after(policy, events, probs, repeats)
        B, gaps = np.eye(36) + repeats * dB, contexts[:, 1] - contexts[:, 0]
        widths = np.sqrt((gaps * np.linalg.solve(B, gaps.T).T).sum(1))
        means, white = regression.whiten(state, jnp.array(gaps))
        assert state.t == 10_000 * repeats
        assert (abs(means - gaps @ np.linalg.solve(B, repeats * dy)) < 0.01 * widths).all()
        np.testing.assert_allclose(np.linalg.norm(white, axis=1), widths, rtol=0.01)


@jax.jit
def after(policy, events, probs, repeats):
    def learn(state, event):
        contexts, arm, reward = event
        return policy.update(state, contexts, sx.Decision(arm, probs), reward), None

    return jax.lax.fori_loop(
        0, repeats, lambda _, state: jax.lax.scan(learn, state, events)[0], policy.init(36)
    )
