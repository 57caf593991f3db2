"""`Log`: logged events, as a source for `sweep` and `evaluate`."""

import functools
import glob
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs import table
from sptsjax.logs.arrays import ArrayReader
from sptsjax.logs.events import Reader
from sptsjax.logs.names import natural, plain_name
from sptsjax.logs.r6a import R6AReader
from sptsjax.logs.recording import Recording
from sptsjax.logs.sheets import column_key

_LISTS = ("user_features", "arm_features", "categories")
OPTIONS = {
    "r6a": ("context",),
    "obd": ("context", "arms", "control", *_LISTS),
    "table": ("context", "arms", "control", *table.Columns._fields),
}


class Log:
    """A click log: a file, several in order (names may be glob patterns), or a DataFrame.

    format:         "r6a", "obd", or "table" for your own CSV, Parquet or DataFrame
    context:        "arm" for the arm's features, or "outer" for their outer product with the user's

    A table's options name its columns, and "obd" takes the last five:

    arm, reward:    "arm" and "reward" by default
    propensity:     the probability that the arm shown had, or "uniform" if all had the same
    position:       the place on the page, for `evaluate`
    pool:           the arms on offer, as in "3 7 9" or "a|b"; by default, all of them
                    (columns with these two names are used unasked; name "" for none)
    arms:           a file or DataFrame with one row for each arm: its `arm` column, and features
    arm_features:   columns of `arms` (by default all), or else of the log; with none, indicators
    user_features:  columns of the log
    categories:     feature columns that hold numbers, but are labels
    control:        the name of the "do nothing" arm, which policies find in slot 0
    """

    def __init__(self, files: Any, format: str = "table", **options: Any) -> None:
        checks.choice("format", format, OPTIONS)
        checks.known_keys(f"a log of format {format!r}", options, OPTIONS[format])
        options = {key: _option(key, value) for key, value in options.items() if value is not None}
        is_frame = hasattr(files, "iloc")
        if is_frame and format != "table" and (format == "r6a" or "arms" not in options):
            raise InputError('a DataFrame needs format "table", or "obd" with arms')
        sources = [files] if is_frame else _paths(files)
        if format == "r6a":
            outer, arms = options.get("context") != "arm", []
            reader: Any = functools.partial(R6AReader, sources, outer)
        else:
            arms = [_arms(options.get("arms"), source, format) for source in sources]
            columns, control = _columns(format, options), options.get("control")
            reader = functools.partial(table.TableReader, sources, arms, columns, control)
        self._open(format, reader, sources, arms)

    @classmethod
    def from_arrays(
        cls,
        contexts: Any,
        arm: Any,
        reward: Any,
        *,
        propensity: Any,
        available: Any = None,
        user: Any = None,
        position: Any = None,
    ) -> Self:
        """A log of n events.

        contexts:    (n, arms, dim), or (arms, dim) if they never change
        arm, reward: (n,): the arm shown, counted from 0, and its reward; arm 0 is the control arm
        propensity:  (n,): the probability that it had, or "uniform"
        available:   (n, arms) of bool: the arms on offer
        user:        (n, features): policies see the outer product of this and `contexts`
        position:    (n,): the place on the page, for `evaluate`
        """
        if propensity is None or isinstance(propensity, str):
            checks.choice("propensity, if not an array,", propensity, [table.UNIFORM])
            propensity = None
        optional = {"available": available, "user": user, "position": position}
        reader = ArrayReader(contexts, arm, reward, propensity=propensity, **optional)
        log = cls.__new__(cls)
        log._open("arrays", lambda: reader, [], [])
        return log

    def _open(
        self, format: str, reader: Callable[[], Reader], sources: list[Any], arms: list[Any]
    ) -> None:
        self.format, self._reader = format, reader
        self.files = [source for source in sources if isinstance(source, Path)]
        self.inputs = self.files + [source for source in arms if isinstance(source, Path)]
        self._stamps: Any = None
        if not self.files:  # data in memory can change unseen, so take it as it is now
            self.read()

    def read(self) -> Recording:
        """Parse and check the files, unless that was done since they last changed."""
        stats = [_existing(path).stat() for path in self.inputs]
        stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
        if stamps != self._stamps:
            name = ", ".join(map(str, self.files)) or "the log"
            self._recording, self._stamps = Recording(self._reader(), name), stamps
            if self.dropped:
                counts = "; ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
                warnings.warn(f"dropped from the log: {counts}", stacklevel=2)
            if unshown := self._recording.never_shown:
                warnings.warn(
                    f"the log offers but never shows {len(unshown):,} of its arms, such as "
                    f"{unshown[0]!r}. The propensities allow for an arm that rare, but the log "
                    "says nothing of a policy that plays it, uniform play included",
                    stacklevel=2,
                )
        return self._recording

    @property
    def events(self) -> int:
        return self.read().events

    @property
    def dropped(self) -> dict[str, int]:
        """How much was left out, by reason."""
        return {reason: count for reason, count in self.read().reader.dropped.items() if count}

    def describe(self) -> dict[str, Any]:
        """What a store keeps to tell this log from any other. A file may move, but not change."""
        recording = self.read()
        facts = {"format": self.format, "events": recording.events, "contents": recording.digest}
        return {"type": "Log", **facts} | {f"dropped {k}": n for k, n in self.dropped.items()}

    def refuse_overlap(self, tuned_on: "Log") -> None:
        """Results are fresh only on events that had no part in tuning."""
        used = set(map(_identity, tuned_on.files))
        if shared := [path for path in self.files if _identity(path) in used]:
            raise InputError(
                f"{shared[0]} is among both the files to tune on and the files to report on; "
                "keep it in only one"
            )

    def __repr__(self) -> str:
        return f"Log({list(map(str, self.files))}, format={self.format!r})"


def _option(key: str, value: Any) -> Any:
    if key == "context":
        checks.choice(key, value, ["arm", "outer"])
    elif key == "control":
        if not np.isscalar(value):
            raise InputError(f"control must be the name of one arm, not {value!r}")
        return plain_name(str(value))
    elif key in _LISTS:
        value = [value] if isinstance(value, str) else value
        if not hasattr(value, "__len__") or not all(isinstance(name, str) for name in value):
            raise InputError(f"{key} must be a list of column names, not {value!r}")
        return list(dict.fromkeys(value))
    elif key != "arms" and not (isinstance(value, str) and (value or key in ("position", "pool"))):
        raise InputError(f"{key} must be the name of a column, not {value!r}")
    return value


def _columns(format: str, options: dict[str, Any]) -> table.Columns:
    named = {key: value for key, value in options.items() if key in table.Columns._fields}
    columns = (table.OBD if format == "obd" else table.Columns())._replace(**named)
    features = [*columns.user_features, *(columns.arm_features or ())]
    if column_key(columns.reward) in map(column_key, features):
        raise InputError(f"the reward, {columns.reward}, cannot also be a feature")
    if options.get("context") == "arm":
        unused = {*map(column_key, columns.user_features)}
        unused -= {*map(column_key, columns.arm_features or ())}
        categories = [name for name in columns.categories if column_key(name) not in unused]
        return columns._replace(user_features=(), categories=categories)
    if options.get("context") == "outer" and not columns.user_features:
        if format != "obd":
            raise InputError('context "outer" needs user_features, a list of the user\'s columns')
        return columns._replace(user_features=table.OBD_USER_FEATURES)
    return columns


def _arms(given: Any, source: Any, format: str) -> Any:
    if given is None and format == "obd":
        beside = source.with_name(table.OBD_ARMS)
        return _existing(beside, "; it lists the items, so put it there or name another with arms")
    return given if given is None or hasattr(given, "iloc") else _existing(_path("arms", given))


def _paths(files: Any) -> list[Path]:
    paths = []
    for name in files if isinstance(files, list | tuple) else [files]:
        path = _path("files", name)
        folder = next((x for x in path.absolute().parents if os.path.exists(x)), path)
        pattern = glob.escape(str(folder)) + str(path.absolute()).removeprefix(str(folder))
        matches = [] if os.path.exists(path) else sorted(glob.glob(pattern), key=natural)
        paths += [_existing(Path(match)) for match in matches or [str(path)]]
    if not paths:
        raise InputError("files is empty; name at least one")
    first: dict[str, int] = {}
    for index, path in enumerate(paths):
        if (earlier := first.setdefault(_identity(path), index)) != index:
            raise InputError(
                f"files lists a file twice, as {paths[earlier]} and {path}, so its events would "
                "count twice; name only one"
            )
    return paths


def _identity(path: Path) -> str:
    """The same for a file and its gzipped copy."""
    return str(path.resolve()).removesuffix(".gz")


def _path(key: str, name: Any) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"{key} takes file names or a DataFrame, not {type(name).__name__}")
    return Path(name).expanduser()


def _existing(path: Path, remedy: str = "") -> Path:
    if not path.is_file():
        raise InputError(f"there is no file {path}{remedy}")
    return path
