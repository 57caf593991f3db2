"""`Log`: logged events, as a source for `sweep`, `evaluate` and `infer`."""

import functools
import glob
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.types import Json, Key, PathLike
from sptsjax.environments.environment import Environment
from sptsjax.logs import table
from sptsjax.logs.arrays import ArrayReader
from sptsjax.logs.events import Reader, by_arm
from sptsjax.logs.headers import column_key, column_names
from sptsjax.logs.names import natural, plain_name
from sptsjax.logs.r6a import R6AReader
from sptsjax.logs.recording import Recording
from sptsjax.logs.sheets import PARQUET, Headerless, NoColumn, Tabular
from sptsjax.logs.simulated import simulated_reader
from sptsjax.policies.base import Policy

if TYPE_CHECKING:
    import pandas as pd

Files: TypeAlias = Union[PathLike, Sequence[PathLike], "pd.DataFrame"]

_LISTS = ("user_features", "arm_features", "categories")
OPTIONS = {
    "r6a": ("context",),
    "obd": ("context", "arms", "control", *_LISTS),
    "table": ("context", "arms", "control", "columns", *table.Columns._fields),
}


class Log:
    """Logged events, which `sweep` replays, and from which `evaluate` and `infer` estimate.

    The files are read and checked on first use, and again if they change.

    Args:
        files: a file, a list of them in order, or a DataFrame. Names may be glob patterns.
        format: "table" for your own CSV, Parquet or DataFrame, "obd" for the Open Bandit Dataset,
            or "r6a" for Yahoo's R6A.
        options: any of those below. "r6a" takes only the first, and "obd" the first six.

    Options:
        context: "arm" for the arm's features, or "outer" for their outer product with the user's.
        arms: a file or DataFrame with one row for each arm, with its `arm` column and features.
        arm_features: columns of `arms` (by default all), or else of the log. With none, each arm
            has an indicator.
        user_features: columns of the log.
        categories: feature columns that hold numbers, but are labels.
        control: the name of the "do nothing" arm, which policies find in slot 0.
        arm: the column of the arm that was shown. The default is "arm".
        reward: the column of its reward. The default is "reward".
        propensity: the column of the probability that it had, or "uniform" if all had the same.
        position: the column of its place on the page, for `evaluate`.
        pool: the column of the arms on offer, as in "3 7 9" or "a|b". By default all are on offer.
            Columns named `position` and `pool` are used unasked; pass "" to ignore one.
        user_id: the column that says who the user was, for a policy that tells users apart. They
            are numbered from 0, in sorted order.
        probs: in place of `propensity`, how the names begin of the columns that hold every arm's
            probability. With "p_", arm hat's is in the column `p_hat`.
        columns: for text files with no header, the name of every column. "x1..x9" names nine.

    Example:
        >>> import pandas as pd
        >>> clicks = pd.DataFrame({"arm": ["a", "b", "b", "a"], "click": [0, 1, 0, 0]})
        >>> log = sx.Log(clicks, reward="click", propensity="uniform")
        >>> log.events, log.arms, log.dropped, log.probs, log.describe()["format"]
        (4, ['a', 'b'], {}, None, 'table')
    """

    def __init__(self, files: Files, format: str = "table", **options: Any) -> None:
        checks.choice("format", format, OPTIONS)
        checks.known_keys(f"a log of format {format!r}", options, OPTIONS[format])
        options = {key: _option(key, value) for key, value in options.items() if value is not None}
        is_frame = hasattr(files, "iloc")
        if is_frame and format != "table" and (format == "r6a" or "arms" not in options):
            raise InputError('a DataFrame needs format "table", or "obd" with arms')
        sources: list[Any] = [files] if is_frame else _paths(files)
        if format == "r6a":
            outer, arms = options.get("context") != "arm", []
            reader: Any = _without_columns(functools.partial(R6AReader, sources, outer))
        else:
            arms = [_arms(options.get("arms"), source, format) for source in sources]
            columns, control = _columns(format, options), options.get("control")
            tables = [_headed(source, options.get("columns")) for source in sources]
            reader = functools.partial(table.TableReader, tables, arms, columns, control)
        self._open(format, reader, sources, arms)

    @classmethod
    def from_arrays(
        cls,
        contexts: ArrayLike,
        arm: ArrayLike,
        reward: ArrayLike,
        *,
        propensity: ArrayLike,
        available: ArrayLike | None = None,
        user: ArrayLike | None = None,
        position: ArrayLike | None = None,
        user_id: ArrayLike | None = None,
    ) -> Self:
        """A log of n events.

        Args:
            contexts: (n, arms, dim), or (arms, dim) if they never change.
            arm: (n,), the arm that was shown, counted from 0. Arm 0 is the control arm.
            reward: (n,).
            propensity: (n,), the probability that the arm shown had; or (n, arms), every arm's; or
                "uniform".
            available: (n, arms) of bool, the arms on offer.
            user: (n, features). Policies then see the outer product of this and `contexts`.
            position: (n,), the place on the page, for `evaluate`.
            user_id: (n,), who the user was, as whole numbers or names.

        Example:
            >>> sx.Log.from_arrays(np.eye(2), [0, 1, 1], [0, 1, 0], propensity="uniform").events
            3
        """
        optional = {"available": available, "user": user, "position": position}
        if propensity is None or isinstance(propensity, str):
            checks.choice("propensity, if not an array,", propensity, [table.UNIFORM])
        else:
            optional = {"propensity": propensity, **optional}
        return cls._of(ArrayReader(contexts, arm, reward, user_id, **optional))

    @classmethod
    def simulated(cls, key: Key, policy: Policy, env: Environment, horizon: int) -> Self:
        """The log that one run leaves. Its `probs` has every arm's probability in every event.

        The run is the one that `simulate` plays with the same arguments. The log names its users,
        and leaves out the rounds in which they were absent.

        Args:
            key: any JAX key.
            policy: the logging policy.
            env: what draws the contexts and the rewards.
            horizon: the number of rounds.

        Example:
            >>> log = sx.Log.simulated(jax.random.key(0), sx.Uniform(), sx.kim_paik(), horizon=50)
            >>> log.events, log.probs.shape
            (50, (50, 2))
        """
        return cls._of(simulated_reader(key, policy, env, horizon))

    @classmethod
    def _of(cls, reader: ArrayReader) -> Self:
        log = cls.__new__(cls)
        log._open("arrays", _without_columns(lambda: reader), [], [])
        return log

    def _open(
        self,
        format: str,
        reader: Callable[[list[str]], Reader],
        sources: list[Tabular],
        arms: list["Tabular | None"],
    ) -> None:
        self.format, self._reader = format, reader
        self.files = [source for source in sources if isinstance(source, Path)]
        self.inputs = self.files + [source for source in arms if isinstance(source, Path)]
        self._stamps: Any = None
        self._extra: list[str] = []
        self._recording: Recording
        if not self.files:  # data in memory can change unseen, so take it as it is now
            self.read()

    def read(self, extra: Sequence[str] | None = None) -> Recording:
        """Parse and check the files, unless that was done since they last changed.

        The events then hold the `extra` columns too, if any are named.
        """
        stats = [_existing(path).stat() for path in self.inputs]
        stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
        extra, has_changed = list(extra or self._extra), stamps != self._stamps
        if has_changed or extra != self._extra:
            name = ", ".join(map(str, self.files)) or "the log"
            recording = Recording(self._reader(extra), name)
            if not has_changed and recording.digest != self._recording.digest:
                raise InputError(
                    "the DataFrame has changed since this Log was made; make a new one"
                )
            self._recording, self._stamps, self._extra = recording, stamps, extra
        if has_changed:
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
        """How many there are."""
        return self.read().events

    @property
    def probs(self) -> np.ndarray | None:
        """(events, arms), the probability of every arm, if the log states them."""
        if not (recording := self.read()).reader.has_probs:
            return None
        count = len(recording.reader.codes)
        return np.concatenate(
            [by_arm(x.probs, x.members[x.pool], count) for x in recording.batches()]
        )

    @property
    def arms(self) -> list[str]:
        """Their names, in the order that an array of (events, arms) must have."""
        return list(self.read().reader.codes)

    @property
    def dropped(self) -> dict[str, int]:
        """How much was left out, by reason."""
        return {reason: count for reason, count in self.read().reader.dropped.items() if count}

    def describe(self) -> Json:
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


def check_log(log: object) -> None:
    if not isinstance(log, Log):
        raise InputError(f"log must be an sptsjax.Log, not {type(log).__name__}")


def _option(key: str, value: object) -> Any:
    if key == "context":
        checks.choice(key, value, ["arm", "outer"])
    elif key == "control":
        if not np.isscalar(value):
            raise InputError(f"control must be the name of one arm, not {value!r}")
        return plain_name(str(value))
    elif key in _LISTS:
        return list(dict.fromkeys(column_names(key, value)))
    elif key == "columns":
        return column_names(key, value)
    elif key != "arms" and not (isinstance(value, str) and (value or key in ("position", "pool"))):
        raise InputError(f"{key} must be the name of a column, not {value!r}")
    return value


def _without_columns(reader: Callable[[], Reader]) -> Callable[[list[str]], Reader]:
    def open_with(extra: list[str]) -> Reader:
        if extra:
            raise NoColumn(
                f"this log has no column {extra[0]!r}, since only a table's have names; give an "
                "array with a row for each event",
                extra[0],
            )
        return reader()

    return open_with


def _headed(source: Tabular, columns: list[str] | None) -> Tabular:
    if columns is None:
        return source
    if not isinstance(source, Path) or source.suffix.lower() in PARQUET:
        raise InputError("columns is for text files; a DataFrame or a Parquet file names its own")
    return Headerless(source, columns)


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


def _arms(given: object, source: Any, format: str) -> Any:
    if given is None and format == "obd":
        beside = source.with_name(table.OBD_ARMS)
        return _existing(beside, "; it lists the items, so put it there or name another with arms")
    return given if given is None or hasattr(given, "iloc") else _existing(_path("arms", given))


def _paths(files: Files) -> list[Path]:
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


def _path(key: str, name: object) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"{key} takes file names or a DataFrame, not {type(name).__name__}")
    return Path(name).expanduser()


def _existing(path: Path, remedy: str = "") -> Path:
    if not path.is_file():
        raise InputError(f"there is no file {path}{remedy}")
    return path
