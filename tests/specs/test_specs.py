import re
import sys
from pathlib import Path

import numpy as np
import pytest

import sptsjax as sx
from sptsjax.specs import read_spec

EXAMPLES = Path(__file__).parents[2] / "examples"
TOP = "runs = 4\nhorizon = 50\n"
ENVIRONMENT = '[environment]\ntype = "kim-paik"\n'
POLICY = '[policies.semi]\ntype = "semiparametric-ts"\n'
FIXED = '[environment]\ntype = "custom"\nmu = "sphere"\ncontexts.type = "fixed"\ncontexts.rows = '
ROWS = [[0.5, -1.25], [2.0, 0.001], [3.0, 4.0]]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def read(top=TOP, environment=ENVIRONMENT, policy=POLICY, encoding="utf-8", newline="\n"):
        path = tmp_path / "spec.toml"
        path.write_text(f"{top}\n{environment}\n{policy}\n", encoding, newline=newline)
        return read_spec(path)

    yield read
    sys.modules.pop("mine", None)


def members(grid):
    return [member for _, member in grid]


def test_keys_are_constructor_arguments_and_lists_are_swept(read):
    spec = read(
        "runs = 1000\nhorizon = 1e4\nseed = 3",
        ENVIRONMENT + "arms = 6",
        POLICY + 'v = [0.05, 1]\nridge = 0.5\nbaseline = ["none", "ridge"]',
    )
    assert spec.options == {
        "runs": 1000,
        "horizon": 10**4,
        "seed": 3,
        "records": 200,
        "dtype": None,
    }
    assert spec.env == sx.kim_paik(arms=6)
    assert spec.tuning is None
    assert members(spec.policies["semi"]) == [
        sx.SemiparametricTS(v=v, ridge=0.5, baseline=baseline)
        for v in (0.05, 1.0)
        for baseline in ("none", "ridge")
    ]


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("v = { log = [0.001, 10], num = 5 }", (0.001, 0.01, 0.1, 1.0, 10.0)),
        ("v = { linear = [0, 0.4], num = 5 }", (0.0, 0.1, 0.2, 0.3, 0.4)),
        ('optimizer = ["adam", "sgd"]', ("adam", "sgd")),
        ("draws = { log = [8, 64], num = 4 }", (8, 16, 32, 64)),
        ("draws = { linear = [4, 6], num = 9 }", (4, 5, 6)),
    ],
)
def test_ranges_give_the_numbers_that_one_would_type(read, line, values):
    [axis] = read(policy=POLICY + line).policies["semi"].axes.values()
    assert repr(axis) == repr(values)


def test_a_composed_environment_sweeps_its_parts_but_not_its_arrays(read):
    env = read(
        environment="""[environment]
        type = "custom"
        mu = [1, 2]
        contexts = { type = "blocks", arms = [2, 3], dim = 2 }
        noise = { type = "gaussian", sd = [0.0, 0.5] }"""
    ).env
    assert env.axes == {"contexts.arms": (2, 3), "noise.sd": (0.0, 0.5)}
    assert members(env)[-1] == sx.Environment(sx.Blocks(3, 2), [1, 2], noise=sx.GaussianNoise(0.5))


def test_parts_of_a_preset_can_be_replaced_or_changed(read):
    lines = 'confounder = ["constant", "logarithmic"]\nnoise.sd = [0.2, 0.3]'
    assert members(read(environment=ENVIRONMENT + lines).env) == [
        sx.kim_paik(case=case, noise_sd=sd) for case in ("i", "iii") for sd in (0.2, 0.3)
    ]
    env = read(environment=ENVIRONMENT + 'confounder = { type = "constant", level = 3 }').env
    assert env.confounder == sx.Constant(3.0)


def test_users_own_code_is_found_beside_the_spec(read, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import sptsjax as sx\n"
        "class Mine(sx.LinearTS):\n    boost: float = 1.0\n"
        "def drift(key, situation):\n    return 0.01 * situation.t\n"
        "def world(arms, sd=0.1):\n    return sx.kim_paik(arms, noise_sd=sd)\n"
    )
    spec = read(
        environment='[environment]\ntype = "mine:world"\narms = 3\nconfounder = "mine:drift"',
        policy='[policies.own]\ntype = "mine:Mine"\nboost = [1, 2]',
    )
    assert [policy.boost for policy in members(spec.policies["own"])] == [1.0, 2.0]
    assert (spec.env.shape, spec.env.confounder.__name__) == ((3, 10), "drift")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.py", "spec.toml"]


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("class Mine: pass", "mine:Mien", "did you mean 'Mine'"),
        ("", "mien:Mine", "did you mean 'mine'"),
        ("", "mine.py:Mine", "no folder and no .py"),
        ("x = 3", "mine:x", "must be a class or a function"),
        ("\nimport absent_package", "mine:Mine", "line 2.*No module named 'absent_package'"),
        ("def f(:", "mine:Mine", "SyntaxError.*line 1"),
    ],
)
def test_a_faulty_module_is_explained(read, tmp_path, source, name, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(sx.InputError, match=message):
        read(policy=f'[policies.own]\ntype = "{name}"')


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top": "runs = 4\nhorizn = 5"}, "did you mean 'horizon'"),
        ({"top": "Runs = 4\nhorizon = 5"}, "did you mean 'runs'"),
        ({"top": "runs = 4"}, "horizon is missing"),
        ({"top": 'runs = "4"\nhorizon = 5'}, "runs must be a whole number"),
        ({"top": "runs = true\nhorizon = 5"}, "runs must be a whole number"),
        ({"top": "runs = 0\nhorizon = 5"}, "runs must be at least 1"),
        ({"top": TOP + 'dtype = "float16"'}, "dtype must be one of"),
        ({"top": TOP + "runs = 5"}, "line 3.*give each key and each table once"),
        ({"top": TOP + "[tuning]\nhalfing = true"}, "did you mean 'halving'"),
        ({"top": TOP + "[tuning]\nhalving = 1"}, "halving must be true or false"),
        ({"top": TOP + '[tuning]\nfiles = ["a"]'}, "needs a [log]"),
        ({"environment": ""}, "needs an [environment] table or a [log]"),
        ({"environment": "[enviroment]"}, "did you mean 'environment'"),
        ({"environment": '[environment]\ntype = "kim_paik"'}, "did you mean 'kim-paik'"),
        ({"environment": '[environment]\ntype = "custom"'}, "needs a value for contexts"),
        ({"environment": ENVIRONMENT + "arms = 2.5"}, "arms must be a whole number"),
        ({"environment": ENVIRONMENT + "noise.sdd = 1"}, "did you mean 'sd'"),
        ({"environment": ENVIRONMENT + "noise = 0.1"}, "noise must be a table"),
        ({"environment": ENVIRONMENT + "seed = 1"}, "move it above the first [table]"),
        ({"environment": FIXED + r'{ file = "data\my.csv" }'}, "write a path with /"),
        ({"environment": FIXED + '{ file = "absent.npy" }'}, "absent.npy: No such file"),
        ({"policy": ""}, "a table for each policy"),
        ({"policy": '[policies]\ntype = "bose"'}, "a table for each policy"),
        ({"policy": '[policies.a]\ntpye = "bose"'}, "did you mean 'type'"),
        ({"policy": "[policies.a]\nv = 1"}, "type is missing; give one of semiparametric-ts"),
        ({"policy": '[policies."v0.1"]\n[policies.v0.2]'}, "type is missing"),
        ({"policy": '[policies.a]\ntype = ["bose"]'}, "type must be one name"),
        ({"policy": POLICY + "rigde = 1"}, "[policies.semi].*did you mean 'ridge'"),
        ({"policy": POLICY + "v = []"}, "v is an empty list"),
        ({"policy": POLICY + 'v = "0.1"'}, "v must be a finite number"),
        ({"policy": POLICY + "v = nan"}, "v must be a finite number"),
        ({"policy": POLICY + "v = 2024-01-01"}, "v must be a finite number"),
        ({"policy": POLICY + 'v = [0.1, "0.2"]'}, "only numbers or only names"),
        ({"policy": POLICY + "v = [[0.1], [0.2, [1]]]"}, "only over numbers or names"),
        ({"policy": POLICY + "v = [0.1, 0.2, 0.1]"}, "lists 0.1 twice"),
        ({"policy": POLICY + "v = 0,1"}, "line 9.*v = 0,1"),
        ({"policy": POLICY + "v = { log = [0, 1], num = 3 }"}, "log must be above 0"),
        ({"policy": POLICY + "v = { log = [1, 2] }"}, "num = 20"),
        ({"policy": POLICY + "v = { log = [1, 2], nums = 3 }"}, "did you mean 'num'"),
        ({"policy": POLICY + "v = { log = [1, 2], num = 1000000000000 }"}, "the limit is"),
        (
            {
                "policy": POLICY
                + "v = {log = [1, 2], num = 1000}\nridge = {log = [1, 2], num = 1000}"
            },
            "1,000,000 configurations, and the limit is",
        ),
        ({"encoding": "utf-16"}, "save the spec with the encoding UTF-8"),
    ],
)
def test_bad_input_names_the_cause(read, change, message):
    pattern = ".*".join(map(re.escape, ["spec.toml: ", *message.split(".*")]))
    with pytest.raises(sx.InputError, match=pattern):
        read(**change)


def test_a_spec_saved_on_windows_is_the_same_spec(read):
    policy = '[policies."é"]\ntype = "bose"\ngamma = [1, 2]'
    windows, plain = read(policy=policy, encoding="utf-8-sig", newline="\r\n"), read(policy=policy)
    assert windows[1:] == plain[1:]
    assert members(windows.policies["é"]) == members(plain.policies["é"])


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1.25\n2,1e-3\n3,4\n",
        "\ufeffx,y\r\n0.5,-1.25\r\n\r\n2, 0.001\r\n3,4\r\n,\r\n",
        "My arms\n\nx;y\n0,5;-1,25\n2;0,001\n3;4",
        '"0.5"\t"-1.25"\n2\t0.001\n3\t4',
        " 0.5  -1.25\n 2.0  0.001\n 3.0  4.0\n",
    ],
)
def test_an_array_comes_from_a_csv_file_however_it_was_saved(read, tmp_path, text):
    (tmp_path / "arms.csv").write_bytes(text.encode())
    assert read(environment=FIXED + '{ file = "arms.csv" }').env.contexts.rows.tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,x\n", "line 2 has 'x'"),
        ("1,2\n3,4,5\n", "line 2 has 3 values"),
        (",a,b\n0,1,2\n1,3,4\n", "row names"),
        ("0,1\n0.5,0.2\n0.1,0.3\n", "may be column numbers"),
        ("", "no numbers"),
    ],
)
def test_an_ambiguous_csv_file_is_refused(read, tmp_path, text, message):
    (tmp_path / "arms.csv").write_text(text)
    with pytest.raises(sx.InputError, match=message):
        read(environment=FIXED + '{ file = "arms.csv" }')


def test_an_array_comes_from_a_npy_file_but_never_from_a_pickle(read, tmp_path):
    environment = FIXED + '{ file = "arms.npy" }'
    np.save(tmp_path / "arms.npy", ROWS)
    assert read(environment=environment).env.contexts.rows.tolist() == ROWS
    np.save(tmp_path / "arms.npy", np.array(ROWS, object))
    with pytest.raises(sx.InputError, match="Python objects"):
        read(environment=environment)


def test_tuning_gives_the_arguments_of_tune(read):
    tuning = read(TOP + "[tuning]\nruns = 32\nhalving = true").tuning
    assert tuning == {"tuning_runs": 32, "halving": True}


@pytest.mark.parametrize(
    "path",
    [p for p in sorted(EXAMPLES.glob("*.toml")) if "[log]" not in p.read_text()],
    ids=lambda path: path.name,
)
def test_every_configuration_of_an_example_can_be_built(path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for grid in read_spec(path).policies.values():
        assert all(isinstance(policy, sx.Policy) for policy in members(grid))


@pytest.mark.parametrize(
    ("lines", "field"),
    [
        ('case = ["i", "iii"]\nconfounder = "constant"', "case"),
        ("arms = [2, 6]\nnoise_sd = [0.1, 0.2]\nnoise.sd = [0.3, 0.4]", "noise_sd"),
    ],
)
def test_a_swept_field_that_is_overridden_is_refused(read, lines, field):
    with pytest.raises(sx.InputError, match=f"{field} is swept, but setting .* overrides it"):
        read(environment=ENVIRONMENT + lines)


def test_a_huge_whole_number_in_a_list_is_refused(read):
    with pytest.raises(sx.InputError, match="v must be a finite number"):
        read(policy=POLICY + f"v = [1, {10**400}]")


def test_observers_come_from_a_module_beside_the_spec(read, tmp_path):
    (tmp_path / "mine.py").write_text("def paid(step):\n    return step.reward\n")
    table = '[observe]\npaid = "mine:paid"\nso_far = { total = "mine:paid" }\n'
    options = read(TOP + 'metric = "so_far"\nmaximize = true', policy=POLICY + table).options
    assert options["observe"]["so_far"] == sx.Total(sys.modules["mine"].paid)
    assert (options["metric"], options["maximize"]) == ("so_far", True)
    with pytest.raises(sx.InputError, match=r'\[observe\].*paid = "module:function"'):
        read(policy=POLICY + '[observe]\npaid = "paid"')
