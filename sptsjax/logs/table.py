"""Logs with one row for each event: the user's own tables, and the Open Bandit Dataset."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sptsjax.core import checks
from sptsjax.core.checks import MAX_USERS
from sptsjax.core.errors import InputError
from sptsjax.logs.chances import ChanceColumns
from sptsjax.logs.events import EMPTY, Events, FeatureNames, Reader, find_slots, padded
from sptsjax.logs.features import Encoder, contrasts, indicators
from sptsjax.logs.headers import column_key
from sptsjax.logs.names import check_one_spelling, ranks, unknown_arm
from sptsjax.logs.rows import MISSING, PROBABILITY, Rows
from sptsjax.logs.sheets import Sheet, Tabular
from sptsjax.logs.slots import Slots

UNIFORM = "uniform"


class Columns(NamedTuple):
    """Where a table keeps what. `Log` describes each field."""

    arm: str = "arm"
    reward: str = "reward"
    propensity: str = "propensity"
    position: str | None = None
    pool: str | None = None
    user_features: Sequence[str] = ()
    arm_features: Sequence[str] | None = None
    categories: Sequence[str] = ()
    user_id: str | None = None
    probs: str | None = None


OBD = Columns("item_id", "click", "propensity_score", "position")
OBD_USER_FEATURES = [f"user_feature_{i}" for i in range(4)]
OBD_ARMS = "item_context.csv"


class Catalogue(NamedTuple):
    """The arms that a table of arms lists, and their features."""

    name: str
    features: dict[int, np.ndarray]  # by code


class TableReader(Reader):
    """`arms` has, for each source, the table of its arms, or None if the log alone names them."""

    def __init__(
        self,
        sources: list[Tabular],
        arms: list["Tabular | None"],
        columns: Columns,
        control: str | None,
        extra: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.control, self.lists_arms = control, arms[0] is not None
        self.is_uniform = columns.propensity == UNIFORM and columns.probs is None
        self.sources, self.arms, self.columns = sources, arms, columns
        self.of_user = Encoder(columns.user_features, columns.categories)
        self.of_arm = Encoder(columns.arm_features or (), columns.categories)
        for name in extra:
            if column_key(name) in map(column_key, columns[:2]):
                raise InputError(f"{name} was not known before the arm was drawn; leave it out")
        self.of_extra = Encoder(extra, columns.categories)
        self.has_probs = columns.probs is not None
        self._user_codes: dict[str, int] = {}  # in the order in which they first appear
        self._users_as_typed: dict[str, int] = {}

    def read(self) -> Iterator[Events]:
        self._find_columns()
        self._find_features()
        arm, reward, propensity, position, pool, user_features, *_, user_id, probs = self.columns
        self.has_positions, self.has_pools = bool(position), bool(pool)
        logged = None if self.is_uniform or probs else propensity
        wanted = [x for x in (arm, reward, logged, position, pool, user_id, *user_features) if x]
        wanted += self.of_extra.columns
        if probs:
            self._chances = ChanceColumns(probs, Sheet(self.sources[0], self.columns[:2]))
            wanted += self._chances.names
        remedy = f'. If every arm was equally likely, set propensity to "{UNIFORM}"'
        for source in self.sources:  # so that only a lack of propensities gets that remedy
            Sheet(source, [x for x in wanted if x != logged])
        sheets = [Sheet(source, wanted, remedy) for source in self.sources]
        for sheet, catalogue in zip(sheets, self._catalogues()):
            for rows in sheet.rows(wanted):
                yield self._events(rows, catalogue)
        for encoder in self.of_user, self.of_arm, self.of_extra:
            encoder.check_spelling()
        if self.codes and self.control is not None and self.control not in self.codes:
            cause = unknown_arm(self.control, self.codes, ": name one of the log's arms")
            raise InputError(f"control: {cause}")
        self._slots = Slots(self.codes, self.control)
        self.codes = self._slots.codes
        if user_id:
            check_one_spelling(user_id, self._user_codes)
            self.users, self._user_numbers = len(self._user_codes), ranks(list(self._user_codes))

    def place(self, event: int) -> str:
        """Lines are not kept. Only a refusal needs one, and it can afford to read again."""
        rest = event
        for source in self.sources:
            for rows in Sheet(source, self.columns[:2]).rows(self.columns[:2]):
                if rest < len(rows.lines):
                    return f"{rows.place} {rows.lines[rest]}"
                rest -= len(rows.lines)
        return super().place(event)

    def _find_columns(self) -> None:
        """Use `position` and `pool` if any file has them: to ignore them would bias the results."""
        is_obd = all(map(Sheet(self.sources[0], []).has, OBD[:3]))
        remedy = '. It looks like the Open Bandit Dataset, so set format to "obd"' * is_obd
        sheets = [Sheet(source, self.columns[:2], remedy) for source in self.sources]
        for name in "position", "pool":
            having = [sheet for sheet in sheets if sheet.has(name)]
            if getattr(self.columns, name) is not None or not having:
                continue
            if lacking := [sheet for sheet in sheets if not sheet.has(name)]:
                raise InputError(
                    f"{lacking[0].name} has no column {name!r}, but {having[0].name} has; "
                    f'add it, or set {name} to "" to ignore it in every file'
                )
            self.columns = self.columns._replace(**{name: name})  # type: ignore[arg-type]

    def _find_features(self) -> None:
        arm = self.columns.arm
        if self.columns.arm_features is None and self.arms[0] is not None:
            self.of_arm.columns = Sheet(self.arms[0], [arm]).other_columns(arm)
        features = [*self.of_user.columns, *self.of_arm.columns, *self.of_extra.columns]
        for name in self.columns.categories:
            if column_key(name) not in map(column_key, features):
                remedy = checks.hint(name, features) or "; add it to user_features or arm_features"
                raise InputError(f"categories lists {name!r}, which is not a feature{remedy}")

    def _catalogues(self) -> list[Catalogue | None]:
        if self.arms[0] is not None:
            return [self._catalogue([table]) for table in self.arms]
        in_the_log = self._catalogue(self.sources) if self.columns.arm_features else None
        return [in_the_log] * len(self.sources)

    def _catalogue(self, tables: list[Tabular]) -> Catalogue:
        arm, features = self.columns.arm, dict[int, np.ndarray]()
        for table in tables:
            sheet = Sheet(table, [arm, *self.of_arm.columns])
            for rows in sheet.rows([arm, *self.of_arm.columns]):
                self._add_arms(rows, features)
        if not features:
            raise InputError(f"{sheet.name} lists no arms")
        return Catalogue(sheet.name, features)

    def _add_arms(self, rows: Rows, features: dict[int, np.ndarray]) -> None:
        (names, which), values = rows.names(self.columns.arm), self.of_arm.read(rows)
        self._codes(rows, [[name] for name in names], which, None)
        firsts = values[np.unique(which, return_index=True)[1]]
        known = np.array([features.setdefault(self.code(n), x) for n, x in zip(names, firsts)])
        rows.refuse(
            (known[which] != values).any(1),
            lambda row: f"arm {names[which[row]]} had other features before; an arm has one set",
        )

    def _events(self, rows: Rows, catalogue: Catalogue | None) -> Events:
        columns, count = self.columns, len(rows.lines)
        names, which = rows.names(columns.arm)
        arms = self._codes(rows, [[name] for name in names], which, catalogue)[which, 0]
        pool = np.zeros(count, np.int32)
        if columns.pool:
            lists, pool = rows.pools(columns.pool, set(names))
            members = self._codes(rows, lists, pool, catalogue)
        else:  # with no catalogue, this is every arm so far; `complete` adds the rest
            members = np.array([list(catalogue.features if catalogue else self.codes.values())])
        shown = find_slots(members, pool, arms)
        rows.refuse(
            shown == EMPTY,
            lambda row: unknown_arm(
                names[which[row]], lists[pool[row]], ": it is not in this row's pool"
            ),
        )

        features = np.zeros((*members.shape, len(self.of_arm.columns)))
        if catalogue:
            used, places = np.unique(members[members != EMPTY], return_inverse=True)
            features[members != EMPTY] = np.array([catalogue.features[x] for x in used])[places]
        reward = rows.numbers(columns.reward, "reward")
        propensity = position = np.ones(count)
        probs = np.empty((count, 0))
        if not self.is_uniform:
            if columns.probs:
                probs, propensity = self._chances.read(rows, names, which)
            else:
                propensity = rows.numbers(columns.propensity, "propensity")
            rows.refuse(
                (propensity <= 0) | (propensity > 1),
                lambda row: (
                    f"the propensity {PROBABILITY}, not {propensity[row]:g}"
                    + "; if these are percentages, divide them by 100" * bool(propensity[row] > 1)
                ),
            )
        if columns.position:
            position = rows.numbers(columns.position, "position")
        logged = pool, shown, reward, propensity, position, self._user_ids(rows), probs
        return Events(self.of_user.read(rows), *logged, self.of_extra.read(rows), members, features)

    def _user_ids(self, rows: Rows) -> np.ndarray:
        if not self.columns.user_id:
            return np.zeros(len(rows.lines), np.int32)
        column, codes, as_typed = self.columns.user_id, self._user_codes, self._users_as_typed
        texts, which = rows.distinct(column)
        if not all(map(as_typed.__contains__, texts)):
            names, places = rows.given_names(column)
            for text, at in zip(texts, places[np.unique(which, return_index=True)[1]].tolist()):
                as_typed[text] = codes.setdefault(names[at], len(codes))
            checks.number(f"the number of users in {column}", len(codes), 1, MAX_USERS)
        return np.array(list(map(as_typed.__getitem__, texts)), np.int32)[which]

    def _codes(
        self, rows: Rows, lists: list[list[str]], which: np.ndarray, catalogue: Catalogue | None
    ) -> np.ndarray:
        """The codes of each list of arms, padded. Row i holds `lists[which[i]]`."""
        self._refuse_missing(rows, lists, which)
        codes = [np.array([self.code(name) for name in names], np.int32) for names in lists]
        checks.number("the number of arms", len(self.codes), 1, checks.MAX_ARMS)
        if len(self.first_named) < len(self.codes):
            for names, place in zip(lists, rows.first_places(which)):
                self.first_named.update({x: place for x in names if x not in self.first_named})
        if catalogue:
            unknown = [[x for x in xs if self.codes[x] not in catalogue.features] for xs in lists]
            rows.refuse(
                np.array(list(map(bool, unknown)))[which],
                lambda row: unknown_arm(
                    unknown[which[row]][0],
                    (name for name, code in self.codes.items() if code in catalogue.features),
                    f": it is not in {catalogue.name}",
                ),
            )
        return padded(codes, EMPTY)

    def _refuse_missing(self, rows: Rows, lists: list[list[str]], which: np.ndarray) -> None:
        """R's NA and its like are arms only where a table of arms says so."""
        if not self.lists_arms:
            words = set(MISSING.tolist())
            found = [words.intersection(names) for names in lists]
            rows.refuse(
                np.array(list(map(bool, found)))[which],
                lambda row: (
                    f"an arm is missing ({min(found[which[row]])!r}); fill it in or drop the row, "
                    "or, if that is an arm's name, list it in a table of arms"
                ),
            )

    def complete(self, events: Events) -> Events:
        if not (self.columns.pool or self.columns.arm_features or self.lists_arms):
            members = np.arange(len(self.codes))[None]
            events = events._replace(members=members, features=np.zeros((*members.shape, 0)))
        if self.users:
            events = events._replace(user_id=self._user_numbers[events.user_id])
        if self.is_uniform:
            events = events._replace(propensity=1 / events.pool_sizes())
        events = self._slots.arrange(events)
        if self.has_probs:
            events = events._replace(probs=self._chances.by_slot(events, self.codes))
        return events

    def encode(self, events: Events) -> Events:
        user = self.encode_user(events)
        if self.of_arm.columns:
            return events._replace(user=user, features=self.of_arm.expand(events.features))
        return events._replace(
            user=user, features=indicators(events.members[..., None], self.codes)
        )

    def encode_user(self, events: Events) -> np.ndarray:
        # The constant gives each arm feature an effect of its own, beside those that vary by user.
        return np.pad(self.of_user.expand(events.user), [(0, 0), (1, 0)], constant_values=1)

    def extra_levels(self) -> dict[str, dict[str, int] | None]:
        return self.of_extra.levels

    def extra_names(self) -> list[str]:
        return list(self.of_extra.names().values())

    def encode_extra(self, events: Events) -> np.ndarray:
        return self.of_extra.expand(events.extra)[:, list(self.of_extra.names())]

    def user_feature_names(self, count: int) -> FeatureNames:
        return {0: ""} | {1 + at: name for at, name in self.of_user.names().items()}

    def arm_feature_names(self, count: int) -> FeatureNames:
        if self.of_arm.columns:
            return self.of_arm.names()
        names = contrasts(self.columns.arm, self.codes, self.control)
        return {at: name for at, name in enumerate(names) if name}

    def has_one_feature_each(self, events: Events) -> bool:
        return len(self.of_arm.columns) <= 1

    def encoding(self) -> object:
        return list(self.of_user.levels.values()), list(self.of_arm.levels.values())
