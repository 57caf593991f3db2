import numpy as np
import pytest

import sptsjax as sx
from sptsjax.cli import main
from sptsjax.specs import read_spec

CUSTOM = 'type = "custom"\ncontexts = { type = "ball", arms = 2, dim = 2 }\n'
WORLD = sx.Environment(sx.Ball(2, 2), [1, 0])


def written(folder, environment, policy='type = "linucb"'):
    text = f"runs = 4\nhorizon = 30\n[environment]\n{environment}\n[policies.p]\n{policy}\n"
    (folder / "spec.toml").write_text(text)
    return folder / "spec.toml"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('type = "choi-kim"\nsmoothing = 2\nusers = 12', sx.choi_kim(smoothing=2, users=12)),
        (
            'type = "choi-kim"\nusers.order = "in-turn"',
            sx.choi_kim().replace(**{"users.order": "in-turn"}),
        ),
        ('type = "kim-paik"\nusers = 5', sx.kim_paik().replace(users=5)),
        (
            'type = "kim-paik"\nusers = { count = 3, availability = 0.8, graph = [[0, 1]] }',
            sx.kim_paik().replace(users=sx.Users(3, availability=0.8, graph=[(0, 1)])),
        ),
        (
            CUSTOM + 'mu = { type = "gaussian", mean = [1, 0] }\nusers = { count = 3, stay = 9 }',
            WORLD.replace(mu=sx.GaussianMu(mean=[1, 0]), users=sx.Users(3, stay=9)),
        ),
        (CUSTOM + 'mu = [1, 0]\nmeans = "logistic"', WORLD.replace(means=sx.Logistic())),
        (
            'type = "classification"\nfeatures = "pets.csv"\nlabels = "kind"',
            sx.Classification([[3], [5]], [1, 0]),
        ),
        (
            'type = "classification"\nfeatures = { file = "x.npy" }\nlabels = ["b", "a"]',
            sx.Classification([[3], [5]], [1, 0]),
        ),
    ],
)
def test_an_environment(text, expected, tmp_path):
    (tmp_path / "pets.csv").write_text("kind,age\ndog,3\ncat,5\n")
    np.save(tmp_path / "x.npy", [[3], [5]])
    assert read_spec(written(tmp_path, text)).env == expected


def test_your_own_contexts_and_means_may_take_the_user(tmp_path):
    code = "def rows(key, t, user): return [[0, 1], [user, 0]]\n"
    code += "def gains(b, mu, user, t): return b[:, 0]"
    (tmp_path / "by_user.py").write_text(code)
    table = 'type = "custom"\ncontexts = "by_user:rows"\nmeans = "by_user:gains"\nusers = 3'
    assert read_spec(written(tmp_path, table)).env.shape == (2, 2)


def test_any_policy_can_be_pooled_and_batched(tmp_path):
    table = (
        'type = "bose"\npooling = ["shared", "per-user", "partial"]\nupdate_every = 5\ndelay = 2'
    )
    spec = read_spec(written(tmp_path, 'type = "choi-kim"', table))
    inner = sx.BOSE(), sx.PerUser(sx.BOSE()), sx.Pooled(sx.BOSE())
    assert [policy for _, policy in spec.policies["p"]] == [sx.Batched(x, 5, 2) for x in inner]


@pytest.mark.slow
def test_a_store_of_wrapped_policies_grows_and_is_reported(tmp_path, capsys):
    def run(alpha, every, rest=""):
        table = f'type = "linucb"\nalpha = {alpha}\nupdate_every = {every}\npooling = "per-user"\n'
        spec = written(tmp_path, CUSTOM + "mu = [1, 0]\nusers = [2, 3]", table + rest)
        return main(["sweep", str(spec), "--out", str(tmp_path / "out")])

    assert run([0.1], [1]) == run([0.1, 0.2], [1, 4]) == 0
    assert sx.load(tmp_path / "out").final("p").shape == (2, 2, 2, 4)
    assert main(["report", str(tmp_path / "out")]) == 0
    assert run([0.1, 0.2], [1, 4], "ridge = 2") == 2
    assert "ridge" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ('type = "linucb"\npooling = "per_user"', "did you mean 'per-user'"),
        ('type = "linucb"\nupdate_evry = 2', "did you mean 'update_every'"),
        ('type = "linucb"\nupdate_every = 0', "update_every must be at least 1"),
        ('type = "semigraph-ts"\npooling = "partial"', "remove pooling"),
    ],
)
def test_a_mistake_is_named(policy, message, tmp_path):
    with pytest.raises(sx.InputError, match=message):
        read_spec(written(tmp_path, 'type = "choi-kim"', policy))
