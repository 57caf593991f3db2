"""A store holds one experiment."""

import enum
import json
import shutil
from importlib import metadata
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import sptsjax as sx
from sptsjax.core.description import describe
from sptsjax.sweeps.execution import Execution
from sptsjax.sweeps.plan import make_plan

ENV = sx.Environment(sx.FixedArms([[0.0], [1.0]]), [1.0])


def register(folder, policies, env, **options):
    """Add a sweep to the store, and compute nothing."""
    plan = make_plan(policies, env, **{"runs": 2, "horizon": 5} | options)
    with Execution(plan, folder):
        pass


def plain(shape, _):
    return ENV.replace(confounder=lambda key, now: shape(now.t * 1.0))


def component(shape, values):
    class Drift(sx.Component):
        scale: float = 1.0

        def __call__(self, key, now):
            return self.scale * shape(now.t * 1.0)

    return sx.grid(ENV.replace(confounder=Drift()), **{"confounder.scale": values})


def closure(shape, values):
    def build(scale):
        return ENV.replace(confounder=lambda key, now: scale * shape(now.t * 1.0))

    return sx.grid(build, scale=values)


def sizes(shape, values):
    env = plain(shape, None).replace(contexts=sx.Blocks(2, 2), mu=[1.0, 2.0])
    return sx.grid(lambda n: env.replace(contexts=sx.FixedArms(jnp.eye(n, 2))), n=values)


@pytest.mark.parametrize(
    ("make", "values"),
    [(plain, []), (component, [4]), (closure, [2, 4]), (closure, [4]), (sizes, [4])],
)
def test_an_edited_environment_is_refused_under_a_new_name(tmp_path, make, values):
    register(tmp_path, {"a": sx.Uniform()}, make(jnp.sin, [2, 3]))
    other = {"b": sx.Uniform(ridge=2)}
    with pytest.raises(sx.InputError, match="the code of the environment has changed"):
        register(tmp_path, other, make(jnp.cos, values))
    register(tmp_path, other, make(jnp.sin, values))
    assert list(sx.load(tmp_path)) == ["a", "b"]


def test_an_edited_policy_is_refused_at_new_static_values(tmp_path):
    def policies(shape, powers):
        class Tilted(sx.Uniform):
            power: int = 1

            def choose(self, key, state, contexts, available):
                return sx.draw(key, jax.nn.softmax(shape(contexts[:, 0]) ** self.power))

        return {"p": sx.grid(Tilted(), power=powers)}

    register(tmp_path, policies(jnp.sin, [2, 3]), ENV)
    with pytest.raises(sx.InputError, match="the code of policy 'p' has changed"):
        register(tmp_path, policies(jnp.cos, [4]), ENV)
    register(tmp_path, policies(jnp.sin, [4]), ENV)


def test_what_cannot_be_compared_is_refused(tmp_path):
    def only(scales):
        return sx.grid(
            lambda scale: closure(jnp.sin, [scales[scale]]).build(scale=scale), scale=list(scales)
        )

    register(tmp_path, {"a": sx.Uniform()}, only({2: 2, 3: 3}))
    with pytest.raises(sx.InputError, match="keep one of the stored values"):
        register(tmp_path, {"b": sx.Uniform()}, only({4: 4}))


def test_a_refusal_over_versions_names_them(tmp_path):
    register(tmp_path, {"a": sx.Uniform()}, ENV)
    manifest = json.loads((path := tmp_path / "manifest.json").read_text())
    for configuration in manifest["layout"]["configurations"].values():
        configuration.update(code="0", environment_code="0", by="sptsjax 0.0.9 with JAX 0.9.0")
    path.write_text(json.dumps(manifest))
    now = f"sptsjax {metadata.version('sptsjax')} with JAX {jax.__version__}"
    with pytest.raises(sx.InputError, match=f"0.0.9 with JAX 0.9.0, and this is {now}") as refusal:
        register(tmp_path, {"b": sx.Uniform()}, ENV)
    assert "changed" not in str(refusal.value)


def test_a_store_without_environment_digests_takes_no_new_policy_on_trust(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "data/format-1/plain", tmp_path / "store")
    with pytest.raises(sx.InputError, match=r"written by sptsjax 0\.1\.0 with JAX 0\.12"):
        register(folder, {"new": sx.Uniform()}, sx.kim_paik(), seed=7)


def test_a_block_from_another_experiment_is_not_a_result(tmp_path):
    sx.sweep({"a": sx.Uniform()}, ENV, runs=2, horizon=5, seed=1, store=tmp_path / "other")
    register(tmp_path / "store", {"a": sx.Uniform()}, ENV)
    shutil.copytree(tmp_path / "other/blocks", tmp_path / "store/blocks", dirs_exist_ok=True)
    assert [sx.load(tmp_path / x).summary()["runs"][0] for x in ("other", "store")] == [2, 0]


def test_enums_and_sets_describe_themselves_exactly():
    Mode, Level = enum.Enum("Mode", "A B"), enum.IntEnum("Level", "A B")
    values = [*Mode, *Level, 1, frozenset({1, 2}), frozenset({1, 3}), frozenset(Mode), (1, 2)]
    assert len({json.dumps(describe(value)) for value in values}) == len(values)
    assert describe(frozenset([0, 8])) == describe(frozenset([8, 0]))  # which iterate differently


def test_a_grid_of_one_value_can_be_extended(tmp_path):
    def policies(scale, ridge=1.0):
        return {"p": sx.grid(lambda scale: sx.LinUCB(scale / 2, ridge=ridge), scale=[scale])}

    for value in (2, 6):
        register(tmp_path, policies(value), sx.grid(sx.kim_paik, arms=[value]))
    assert dict(sx.load(tmp_path)["p"].sizes) == {"arms": 2, "scale": 2, "run": 2, "t": 5}
    with pytest.raises(sx.InputError, match=r"ridge of policy 'p' is 1\.0 there"):
        register(tmp_path, policies(3, ridge=2.0), sx.grid(sx.kim_paik, arms=[2]))
    with pytest.raises(sx.InputError, match=r"noise.sd of environment is 0\.1 there"):
        register(tmp_path, policies(2), sx.grid(sx.kim_paik, arms=[3], noise_sd=0.2))


def test_an_edited_observer_is_refused_under_a_new_name_and_value(tmp_path):
    def observe(scale):
        scales = jnp.array([scale])
        return {"x": lambda step: scales[0] if isinstance(step.policy, sx.LinUCB) else 0}

    register(tmp_path, {"a": sx.LinUCB(0.1)}, ENV, observe=observe(1.0))
    with pytest.raises(sx.InputError, match="the code of an observer has changed"):
        register(tmp_path, {"b": sx.LinUCB(0.2)}, ENV, observe=observe(2.0))
    register(tmp_path, {"b": sx.LinUCB(0.2)}, ENV, observe=observe(1.0))
