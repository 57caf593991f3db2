import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sptsjax as sx
from sptsjax.cli import main
from sptsjax.specs import recipes

pytestmark = pytest.mark.slow

NAME = "[red]<b>$x_$/../y"
SPEC = f"""
runs = 32
horizon = 200

[environment]
type = "kim-paik"
case = "ii"

[policies."{NAME}"]
type = "semiparametric-ts"
v = [0.1, 0.3]
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder, and return its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def sweep(spec, *arguments):
        (tmp_path / "spec.toml").write_text(spec)
        return main(["sweep", "spec.toml", *arguments]), "".join(capsys.readouterr())

    return sweep


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_spec_gives_what_python_gives_and_writes_only_in_its_folder(sweep, tmp_path):
    status, printed = sweep(SPEC, "--out", "out", "--export", "out/all.parquet")
    assert (status, names(tmp_path)) == (0, ["out", "spec.toml"])
    assert printed.count(NAME) == 2

    policies = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.3])
    regret = sx.sweep({"p": policies}, sx.kim_paik(), runs=32, horizon=200)["p"]["regret"]
    finals = regret.to_numpy()[:, :, -1].astype(float)
    q25, median, q75 = np.quantile(finals, [0.25, 0.5, 0.75], axis=1)
    expected = {"policy": NAME, "v": [0.1, 0.3], "runs": 32, "mean": finals.mean(1)}
    expected |= {"se": finals.std(1, ddof=1) / 32**0.5, "median": median, "q25": q25, "q75": q75}
    pd.testing.assert_frame_equal(
        pd.read_csv("out/summary.csv"), pd.DataFrame(expected), rtol=1e-12
    )
    assert np.array_equal(pd.read_parquet("out/all.parquet")["regret"], regret.to_numpy().ravel())
    assert sx.load("out").provenance[0]["spec"] == SPEC

    assert "Computed 0 of 12,800 rounds" in sweep(SPEC, "--out", "out")[1]
    for extra in ([], ["--dry-run"]):
        status, printed = sweep(SPEC.replace('"ii"', '"i"'), "--out", "out", *extra)
        assert status == 2
        assert '`case = "ii"` is now `case = "i"`' in printed


def test_a_dry_run_tells_the_size_and_writes_nothing(sweep, tmp_path):
    status, printed = sweep(SPEC.replace("32", "1000"), "--dry-run", "--out", "out")
    assert (status, names(tmp_path)) == (0, ["spec.toml"])
    assert "rounds          400,000" in printed
    assert "disk            about 3.2 MB" in printed  # 2 x 1000 runs x 2 curves x 200 x 4 bytes
    assert "memory" in printed


def test_tuning_writes_a_ranking_from_fresh_runs(sweep):
    spec = SPEC + "[tuning]\nruns = 32"
    assert "at most 19,200" in sweep(spec, "--dry-run")[1]
    status, printed = sweep(spec, "--out", "out")
    [row] = pd.read_csv("out/ranking.csv").itertuples()
    fresh = sx.load("out").final(NAME).sel(v=row.v, run=range(32, 64))
    assert (status, row.mean) == (0, pytest.approx(fresh.to_numpy().mean()))
    assert NAME in printed


def test_a_log_is_tuned_on_some_files_and_ranked_on_others(sweep):
    rng = np.random.default_rng(0)
    for name, events in ("first.csv", 300), ("second.csv", 100):
        columns = {"arm": rng.integers(2, size=events), "reward": rng.integers(2, size=events)}
        pd.DataFrame(columns).to_csv(name, index=False)
    spec = """
    runs = 2
    log = { format = "table", files = ["second.csv"], propensity = "uniform" }
    tuning = { runs = 2, files = ["first.csv"] }
    policies.semi = { type = "semiparametric-ts", v = [0.1, 0.3] }
    """
    assert "at most 1,400" in sweep(spec, "--dry-run")[1]  # 2 x 2 x 300 and 2 x 100
    assert sweep(spec, "--out", "out", "--export", "all.nc", "--export", "all.csv")[0] == 0
    assert pd.read_csv("all.csv")["t"].max() == 100
    assert pd.read_csv("out/summary.csv")["matched"].max() > 100  # the first file's


@pytest.mark.parametrize(
    ("spec", "arguments", "message"),
    [
        (SPEC + "rigde = 1", [], "did you mean 'ridge'?"),
        (SPEC.replace("0.3", "-0.3"), [], "v must be at least 0, not -0.3"),
        (SPEC + "[policies.b]\ntype = 'fractions:Fraction'", [], "[policies.b]: a policy must be"),
        (SPEC, ["--export", "all.xlsx"], "must end in .csv"),
        (SPEC, ["--out", "spec.toml/out"], "spec.toml is a file"),
        (SPEC, ["--process", "1"], "need --distributed"),
        (SPEC.replace("32", "1e8").replace("200", "2e9"), [], "rounds, and the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_gets_one_line_and_nothing_is_written(sweep, tmp_path, spec, arguments, message):
    status, printed = sweep(spec, "--out", "out", *arguments)
    assert (status, names(tmp_path), printed.count("\n")) == (2, ["spec.toml"], 1)
    assert message in printed


def test_a_sweep_too_large_is_refused_before_its_configurations_are_built(sweep, monkeypatch):
    monkeypatch.setattr(recipes.Grid, "__iter__", lambda grid: iter([None]))  # none can be built
    wide = SPEC.replace("32", "1e6").replace("[0.1, 0.3]", "{ log = [0.1, 1], num = 200000 }")
    status, printed = sweep(wide, "--out", "out")
    assert status == 2
    assert "GB of memory, and this machine has" in printed


def test_the_command_imports_only_what_it_needs(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    script = """
import contextlib, sys
from sptsjax.cli import main
with contextlib.suppress(SystemExit):
    main(["sweep", "--help"])
assert not {"jax", "numpy"} & sys.modules.keys()
assert main(["sweep", "spec.toml", "--out", "out"]) == 0
assert not {"matplotlib", "scipy.stats", "optax", "rich", "h5py"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=300)


CLICKS = "arm,reward\n0,1\n1,0\n"
ON_LOG = """
runs = 2
log = { format = "table", files = ["c.csv"], propensity = "uniform" }
policies.semi = { type = "semiparametric-ts" }
"""
ON_ARRAY = SPEC.replace('case = "ii"', 'mu = { file = "c.csv" }')


@pytest.mark.parametrize(
    ("spec", "content", "arguments", "message"),
    [
        (ON_LOG, CLICKS, ["--export", "c.csv"], "a file that the spec reads"),
        (ON_ARRAY, "0.1\n" * 10, ["--export", "c.csv"], "a file that the spec reads"),
        (ON_LOG, CLICKS, ["--export", "out/summary.csv"], "a table that this command keeps"),
        (ON_LOG, CLICKS, ["--export", "out/../out/ranking.csv"], "a table that this command"),
        (ON_LOG, CLICKS, ["--export", "c.csv/all.csv"], "c.csv is a file"),
        (ON_LOG + 'tuning.files = ["*.csv"]', CLICKS, [], "both the files to tune on and"),
    ],
    ids=["log", "array", "summary", "ranking", "under a file", "tuning"],
)
def test_files_that_clash_are_refused(sweep, tmp_path, spec, content, arguments, message):
    (tmp_path / "c.csv").write_text(content)
    status, printed = sweep(spec, "--out", "out", *arguments)
    assert (status, names(tmp_path)) == (2, ["c.csv", "spec.toml"])
    assert message in printed
    assert (tmp_path / "c.csv").read_text() == content


def test_a_ranking_goes_when_tuning_does(sweep, tmp_path):
    sweep(SPEC + "[tuning]", "--out", "out")
    assert "ranking.csv" in names(tmp_path / "out")
    assert sweep(SPEC, "--out", "out")[0] == 0
    assert "ranking.csv" not in names(tmp_path / "out")


def test_a_value_that_becomes_a_list_must_stay_in_it(sweep):
    sweep(SPEC.replace("[0.1, 0.3]", "0.2"), "--out", "out")
    status, printed = sweep(SPEC, "--out", "out")
    assert status == 2
    assert "is 0.2 there, and swept now; to extend the sweep, keep the old values" in printed


FAULTY = """import sptsjax as sx
class Raises(sx.LinearTS):
    def validate(self): raise KeyError("oops")
class Branches(sx.LinearTS):
    def update(self, state, contexts, decision, reward): return state if reward > 0 else state
class Sound(sx.LinearTS):
    def validate(self): sx.kim_paik()
"""


def test_only_a_fault_in_the_users_code_is_bad_input(sweep, tmp_path, monkeypatch, request):
    monkeypatch.setattr(sys, "path", list(sys.path))
    request.addfinalizer(lambda: sys.modules.pop("faulty", None))
    (tmp_path / "faulty.py").write_text(FAULTY)
    for name, cause in ("Raises", "3, in validate: KeyError"), ("Branches", "5, in update: Tracer"):
        status, printed = sweep(SPEC.replace("semiparametric-ts", f"faulty:{name}"), "--out", name)
        assert (status, printed.count("\n")) == (2, 1)
        assert f"faulty.py, line {cause}" in printed
    monkeypatch.setattr("sptsjax.environments.presets.KIM_PAIK_MU", None)
    with pytest.raises(TypeError, match="has no len"):
        sweep(SPEC.replace("semiparametric-ts", "faulty:Sound"), "--dry-run")


OWN = """
runs = 16
horizon = 5

[environment]
type = "custom"
mu = [1.0]
contexts = { type = "fixed", rows = [[0.0], [1.0]] }
%s

[policies.p]
type = "%s"
%s
"""
FRAGILE = """
import jax, jax.numpy as jnp, sptsjax as sx

class Fragile(sx.Uniform):
    risk: float = 0.0

    def choose(self, key, state, contexts, available):
        fails = jax.random.uniform(jax.random.fold_in(key, 1)) < self.risk
        return sx.Decision(jnp.where(fails, -1, 0), jnp.array([1.0, 0.0]))
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield (tmp_path / "own.py").write_text
    sys.modules.pop("own", None)


@pytest.mark.parametrize(
    ("lines", "status", "cause"),
    [
        ("risk = [0.0, 1.0]", 3, "error: 16 runs failed, of 32"),
        ("risk = [0.0, 1.0]\n[tuning]", 0, "warning: 16 runs failed"),
        ("risk = [0.0, 0.99, 1.0]\n[tuning]", 3, "error: 32 tuning runs failed, of 48"),
        ("risk = [0.99, 1.0]\n[tuning]", 3, "error: 16 fresh runs failed, of 16"),
    ],
)
@pytest.mark.filterwarnings("always:.*runs failed")
def test_failed_runs_fail_the_command_and_are_counted(
    sweep, module, tmp_path, lines, status, cause
):
    module(FRAGILE)
    found, printed = sweep(OWN % ("", "own:Fragile", lines), "--out", "out", "--export", "all.csv")
    assert (found, cause in printed, (tmp_path / "all.csv").exists()) == (status, True, True)
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert summary["failed_runs"].tolist() == [16 * (risk > 0) for risk in summary["risk"]]


@pytest.mark.parametrize(
    ("code", "part", "message"),
    [
        ("Own(sx.Uniform):\n def choose(self, key, state): 0", "", "line 3: Own.choose must take"),
        ("Own(sx.Uniform):\n def learn(self, a, b, c, d, e): 0", "", "decision, reward)"),
        ("Own(sx.Uniform):\n def start(self): 0", "", "(self, dim)"),
        ("Own(sx.Uniform):\n def validate(): 0", "", "Own.validate must take"),
        ("Own(sx.Uniform):\n estimate = None", "", "Own.estimate must be a method"),
        ("Own(sx.Policy):\n pass", "", "Own has no method choose"),
        ("Own(sx.Component):\n def __call__(self, t): 0", "confounder", "(self, key, situation)"),
        ("Own:\n def __call__(self, key, mean, sd): 0", "noise", "(self, key, mean)"),
        ("_:\n pass\ndef Own(t): 0", "confounder", "must take the arguments (key, situation)"),
    ],
)
def test_a_wrong_signature_is_bad_input(sweep, module, code, part, message):
    module(f"import sptsjax as sx\nclass {code}\n")
    spec = OWN % ((f'{part} = "own:Own"', "uniform", "") if part else ("", "own:Own", ""))
    status, printed = sweep(spec, "--out", "out")
    assert status == 2
    assert message in printed
