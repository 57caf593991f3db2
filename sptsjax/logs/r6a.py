"""Yahoo! R6A: `<time> <shown id> <click> |user F |<article id> F ...`, with F as `index:value`."""

import functools
import gzip
import io
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from sptsjax.core.errors import InputError
from sptsjax.logs import gzipped
from sptsjax.logs.events import EMPTY, Events, FeatureNames, Reader, find_slots, padded

FEATURES = 6
LINES_PER_BATCH = 16_384
BUFFER = 2**18
FORM = "<time> <shown id> <0|1> |user <features> |<article id> <features> ..."

_PAIRS = [f"{part}{i}" for i in range(FEATURES) for part in ("index", "value")]
_HEAD = ["time", "shown", "click", "user", *_PAIRS, "end"]
_HEAD_TYPES = dict.fromkeys(["time", "shown"], "int64") | dict.fromkeys(["click", *_PAIRS], "f8")


class Pool(NamedTuple):
    members: np.ndarray
    features: np.ndarray
    removed: tuple[str, ...]  # the articles that have a single feature


class Batch(NamedTuple):
    """Lines cut in two: the head, up to the end of the user's features, and the pool."""

    lines: list[int]
    heads: list[bytes]
    pool: list[int]
    pools: list[Pool]


def _memberships(whose: str) -> FeatureNames:
    """Feature 1 is the constant, and 2 to 6 sum to 1, so they are compared with 2."""
    return {number - 1: f"{whose}[{number} - 2]" for number in range(3, 7)}


class R6AReader(Reader):
    states_propensities = False
    how_to_name_control = "an R6A log has no such arm, so leave this policy out"

    def __init__(self, files: list[Path], outer: bool) -> None:
        super().__init__()
        self.files, self.outer = files, outer
        self._removed: set[str] = set()

    def read(self) -> Iterator[Events]:
        for path in self.files:
            for batch in self._batches(path):
                yield self._events(path, batch)

    def user_feature_names(self, count: int) -> FeatureNames:
        return {0: ""} | (_memberships("user") if self.outer else {})

    def arm_feature_names(self, count: int) -> FeatureNames:
        return _memberships("article")

    def _batches(self, path: Path) -> Iterator[Batch]:
        """The only work done line by line: cut, and compare the pool's text with the last one's."""
        parse_pool = functools.lru_cache(256)(self._pool)
        number, line, last, before = 0, b"\n", b"", b""
        with io.BufferedReader(io.FileIO(path), BUFFER) as raw:
            is_packed = raw.peek(2).startswith(b"\x1f\x8b")
            file = io.BufferedReader(gzip.GzipFile(fileobj=raw), BUFFER) if is_packed else raw
            numbered = enumerate(file, 1)
            while True:
                lines, heads, pool, pools = batch = Batch([], [], [], [])
                began, index = number, -1
                try:
                    for number, line in itertools.islice(numbered, LINES_PER_BATCH):
                        parts = line.split(b"|", 2)
                        if len(parts) < 3:
                            if line.strip():
                                raise ValueError(f"expected {FORM}")
                            continue
                        visit, user, text = parts
                        if text != last or index < 0:
                            pools.append(parse_pool(text))
                            before, last, index = last, text, index + 1
                        lines.append(number)
                        heads.append(visit + user)
                        pool.append(index)
                    if not line.endswith(b"\n") and _is_cut_short(last, before):
                        raise ValueError("the file ends in the middle of this line's pool")
                except gzipped.ERRORS as error:
                    raise gzipped.damaged(path, error) from None
                except ValueError as error:
                    raise InputError(f"{path}, line {number}: {error}") from None
                if number == began:
                    return
                if lines:
                    yield batch

    def _pool(self, text: bytes) -> Pool:
        articles = [_article(part.strip()) for part in text.split(b"|")]
        if len({name for name, _ in articles}) < len(articles):
            raise ValueError("the pool lists an article twice")
        kept = {self.code(name): features for name, features in articles if features}
        return Pool(
            np.array(list(kept), np.int32),
            np.array(list(kept.values())).reshape(-1, FEATURES),
            tuple(name for name, features in articles if not features),
        )

    def _events(self, path: Path, batch: Batch) -> Events:
        shown, click, user = _quick_heads(batch.heads) or _careful_heads(path, batch)
        ids, which = np.unique(shown, return_inverse=True)
        arms = np.array([self.codes.get(str(id), EMPTY) for id in ids])[which]
        # A spare slot keeps the arrays from being empty when no article of a batch is usable.
        members = padded([pool.members for pool in batch.pools] + [np.int32([EMPTY])], EMPTY)
        features = padded([pool.features for pool in batch.pools] + [np.zeros((1, FEATURES))], 0)
        pool = np.array(batch.pool)
        slots = find_slots(members, pool, arms)

        for row in np.flatnonzero(slots == EMPTY):
            if str(shown[row]) not in batch.pools[pool[row]].removed:
                raise InputError(
                    f"{path}, line {batch.lines[row]}: the shown article {shown[row]} is an "
                    "unknown arm: it is not in this line's pool"
                )
        self._removed.update(name for pool in batch.pools for name in pool.removed)
        keep = slots != EMPTY
        self.dropped["articles with a single feature"] = len(self._removed)
        self.dropped["lines that showed such an article"] += int((~keep).sum())

        ones = np.ones(keep.sum())
        user = user[keep] if self.outer else ones[:, None]
        columns = pool[keep], slots[keep], click[keep], ones, ones, np.zeros(len(ones), np.int32)
        none = np.empty((len(ones), 0))
        events = Events(user, *columns, none, none, members, features)
        return events._replace(propensity=1 / events.pool_sizes())


def _is_cut_short(text: bytes, before: bytes) -> bool:
    return before.startswith(text) and bool(before[len(text) :].strip())


@functools.lru_cache(4096)
def _article(text: bytes) -> tuple[str, list[float]]:
    name, *pairs = text.decode(errors="replace").split() or [""]
    if not name.isdecimal():
        raise ValueError(f"an article's id must be a whole number, not {name!r}")
    return str(int(name)), [] if len(pairs) == 1 else _features(f"article {name}", pairs)


def _features(owner: str, pairs: list[str]) -> list[float]:
    try:
        values = {int(index): float(value) for index, value in (x.split(":") for x in pairs)}
        features = [values[index] for index in range(1, FEATURES + 1)]
        if len(pairs) == FEATURES and all(map(math.isfinite, features)):
            return features
    except (ValueError, KeyError):
        pass
    raise ValueError(
        f"{owner} must have features 1 to {FEATURES} as index:value, not {' '.join(pairs)[:120]!r}"
    )


def _quick_heads(heads: list[bytes]) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The shown ids, clicks and users of heads that are all sound and spaced as Yahoo! did."""
    try:
        table = csv.read_csv(
            pa.py_buffer(b"\n".join(heads).replace(b":", b" ")),
            read_options=csv.ReadOptions(column_names=_HEAD, use_threads=False),
            parse_options=csv.ParseOptions(delimiter=" ", quote_char=False),
            convert_options=csv.ConvertOptions(column_types=_HEAD_TYPES | {"end": "null"}),
        )
    except pa.ArrowInvalid:
        return None
    shown, click = table["shown"].to_numpy(), table["click"].to_numpy()
    indices = np.array([table[name].to_numpy() for name in _PAIRS[::2]])
    order = np.argsort(indices[:, 0])
    user = np.array([table[_PAIRS[1::2][i]].to_numpy() for i in order]).T
    sound = (
        len(table) == len(heads)
        and shown.dtype.kind == "i"
        and (np.arange(1, FEATURES + 1) == indices[order].T).all()
        and ((click == 0) | (click == 1)).all()
        and np.isfinite(user).all()
        and table["user"].unique().to_pylist() == ["user"]
    )
    return (shown, click, user) if sound else None


def _careful_heads(path: Path, batch: Batch) -> tuple[np.ndarray, ...]:
    """The same, line by line, for any spacing and order, and with the line of any fault."""
    rows = []
    for number, head in zip(batch.lines, batch.heads):
        visit, _, user = head.decode("utf-8-sig", errors="replace").partition("user")
        fields = visit.split()
        try:
            if len(fields) != 3 or not fields[1].isdecimal():
                raise ValueError(f"the reward or another field is missing; expected {FORM}")
            if fields[2] not in ("0", "1"):
                raise ValueError(f"the reward must be 0 or 1, not {fields[2]!r}")
            rows.append((int(fields[1]), float(fields[2]), _features("the user", user.split())))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return tuple(map(np.array, zip(*rows)))
