"""From a spec file to the arguments of `sweep` or `tune`."""

import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json, PathLike
from sptsjax.logs.log import Log
from sptsjax.specs import catalog
from sptsjax.specs.logs import log_from_spec
from sptsjax.specs.observers import read_observers
from sptsjax.specs.recipes import SETTINGS, located, read_grid
from sptsjax.sweeps.grids import Grid, as_grid, check_size
from sptsjax.sweeps.plan import Worlds

COUNTS = {"runs": checks.MAX_RUNS, "horizon": checks.MAX_HORIZON, "records": checks.MAX_RECORDS}
TABLES = ("policies", "environment", "log", "tuning", "observe")
MAX_SPEC_BYTES = 10**7


class Spec(NamedTuple):
    policies: dict[str, Grid]
    env: Worlds
    options: Json  # keyword arguments of `sweep`, such as runs and horizon
    tuning: Json | None  # further keyword arguments of `tune`
    text: str
    inputs: list[Path]  # the spec's own file, and the data files that it reads

    def configurations(self) -> int:
        return len(as_grid(self.env)) * sum(map(len, self.policies.values()))


def read_spec(path: PathLike) -> Spec:
    """Read and check a spec. This imports the modules that it names, so they must be trusted."""
    path = Path(path)
    with located(str(path)):
        text, folder = _read_text(path), path.absolute().parent
        document = _parse(text)
        _check_outline(document)
        options, inputs = _options(document), [path]
        if "observe" in document:
            options["observe"] = read_observers(document["observe"], folder)
        policies = {
            name: read_grid(table, catalog.ALL_POLICIES, f"policies.{name}", folder, inputs)
            for name, table in document["policies"].items()
        }
        source, tuning = _source(document, folder, inputs), _tuning(document, folder, inputs)
        if tuning and "tune_on" in tuning:
            with located("[tuning]"):
                source.refuse_overlap(tuning["tune_on"])
        spec = Spec(policies, source, options, tuning, text, inputs)
        check_size(spec.configurations())
        return spec


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_SPEC_BYTES:
            raise InputError(
                f"a spec is at most {MAX_SPEC_BYTES:,} bytes; give a large array as "
                '{ file = "name.npy" }'
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text; save the spec with the encoding UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read the spec: {error.strerror}") from None


def _parse(text: str) -> Json:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = (text if number else text.rstrip()).split("\n")[int(number[1]) - 1 if number else -1]
        remedy = 'text goes in "straight quotes", 0.5 is a number, and true is lower case'
        if "\\" in line:
            remedy = "write a path with / in place of \\"
        elif "\xa0" in line:
            remedy = "the line holds a no-break space; type a plain one"
        elif re.match("Cannot (overwrite|declare)", str(error)):
            remedy = "give each key and each table once"
        raise InputError(f"not valid TOML: {error}: {line.strip()[:80]} ({remedy})") from None
    except (RecursionError, ValueError):
        raise InputError("not valid TOML: a value is too long, or nested too deeply") from None


def _check_outline(document: Json) -> None:
    checks.known_keys("the spec", document, SETTINGS + TABLES)
    for name in TABLES:
        if not isinstance(document.get(name, {}), dict):
            raise InputError(f"{name} must be one table, headed [{name}]")
    if ("log" in document) == ("environment" in document):
        raise InputError("a spec needs an [environment] table or a [log] table, and not both")
    policies = document.get("policies")
    if not policies or not all(name and isinstance(x, dict) for name, x in policies.items()):
        raise InputError("a spec needs a table for each policy, headed [policies.NAME]")

    for key in ("runs",) if "log" in document else ("runs", "horizon"):
        if key not in document:
            raise InputError(f"{key} is missing; write {key} = 1000 above the first [table]")


def _options(document: Json) -> Json:
    options = {"horizon": None, "seed": 0, "records": 200, "dtype": None}
    options |= {key: document[key] for key in SETTINGS if key in document}
    options |= {key: _count(key, document[key], COUNTS[key]) for key in COUNTS if key in document}
    checks.integer("seed", options["seed"], 0)
    checks.choice("dtype", document.get("dtype", "float32"), ["float32", "float64"])
    for key in ("keep_states", "maximize"):
        if not isinstance(options.get(key, False), bool):
            raise InputError(f"{key} must be true or false, not {options[key]!r}")
    return options


def _count(name: str, value: object, most: int) -> int:
    if isinstance(value, float) and value.is_integer():  # TOML reads 1e6 as a float
        value = int(value)
    return checks.integer(name, value, 1, most)


def _source(document: Json, folder: Path, inputs: list[Path]) -> Any:
    if "log" in document:
        return _log(document["log"], folder, inputs)
    members = read_grid(
        document["environment"], catalog.ENVIRONMENTS, "environment", folder, inputs
    )
    return members if members.axes else members.build()


def _log(table: Json, folder: Path, inputs: list[Path]) -> Log:
    log = log_from_spec(table, folder)
    inputs += log.inputs
    return log


def _tuning(document: Json, folder: Path, inputs: list[Path]) -> Json | None:
    if (table := document.get("tuning")) is None:
        return None
    checks.known_keys("[tuning]", table, ["runs", "halving", "files"])
    with located("[tuning]"):
        tuning: Json = {"halving": table.get("halving", False)}
        if not isinstance(tuning["halving"], bool):
            raise InputError(f"halving must be true or false, not {tuning['halving']!r}")
        if "runs" in table:
            tuning["tuning_runs"] = _count("runs", table["runs"], checks.MAX_RUNS)
        if "files" in table:
            if "log" not in document:
                raise InputError("files names the part of a log to tune on, so it needs a [log]")
            tuning["tune_on"] = _log(document["log"] | {"files": table["files"]}, folder, inputs)
        return tuning
