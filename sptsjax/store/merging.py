"""Whether a sweep may be added to a store, and the schema of the two together."""

import contextlib
import difflib
import json
from collections.abc import Iterable, Iterator, Sequence

from sptsjax.core.types import Json, Label
from sptsjax.store.identity import Remake
from sptsjax.store.schema import Entry, Point, ResultSchema


class Conflict(Exception):
    """The message names the difference."""


class CodeConflict(Conflict):
    """A `stored` configuration is traced differently now, after an edit or by other versions."""

    def __init__(self, what: str, stored: Json) -> None:
        super().__init__(f"the code of {what} has changed, or has a Python callback")
        self.what, self.stored = what, stored


def merge(stored: ResultSchema, asked: ResultSchema, remake: Remake | None = None) -> ResultSchema:
    """More runs, more values and more policies extend a store. Any other change conflicts."""
    for key, old in stored.configurations.items():
        # Release 0.1 kept only a digest of the whole round, so nothing less can vouch for it.
        new = asked.configurations.get(key, {})
        if "environment_code" not in old and old["code"] != new.get("code"):
            raise CodeConflict("the stored rounds", old)
    for name in stored.settings | asked.settings:
        _require_equal(name, stored.settings.get(name), asked.settings.get(name))
    _require_equal("keep_states", bool(stored.states), bool(asked.states))
    _require_equal("the list of observers", sorted(stored.observers), sorted(asked.observers))
    for name, fields in asked.observers.items():
        _require_equal(f"observer {name!r}", stored.observers[name], fields)
    both = stored.configurations, asked.configurations
    is_swept_alike = stored.environment_fields == asked.environment_fields
    values, was = next(iter(_worlds(stored).items()))
    with _unless_built_alike("environment", was, None, values, remake if is_swept_alike else None):
        _require_same_fixed("environment", "environment", asked.environment_fields, *both)
    if is_swept_alike:
        _require_same_environment(stored, asked, remake)

    policies = dict(stored.policies)
    for name, entry in asked.policies.items():
        policies[name] = _merge_entry(name, stored, asked, remake) if name in policies else entry
        _require_same_policy(name, stored, asked, remake)
    if asked.observers:
        _require_same_observers(stored, asked)
    if asked.observers and not _is_observed_alike(stored, asked, remake):
        raise Conflict(
            "nothing shows that the observers have the same code as there; to extend the sweep, "
            "keep one of the stored policies in it"
        )
    if policies != asked.policies:  # some older entry stays, and is labelled by the older fields
        lists = stored.environment_fields, asked.environment_fields
        _require_equal("the list of the environment's swept fields", *lists)
    return asked._replace(
        runs=range(min(stored.runs[0], asked.runs[0]), max(stored.runs.stop, asked.runs.stop)),
        variables=stored.variables | asked.variables,
        states=stored.states | asked.states,
        policies=policies,
        configurations=both[0] | both[1],
    )


def changed_lines(before: str | None, after: str | None) -> str:
    """The edits to a spec, in the user's own words, if they are few."""
    if before is None or after is None:
        return ""
    old, new = ([x.strip() for x in text.splitlines() if x.strip()] for text in (before, after))
    edits = [
        f"`{' '.join(old[a:b])}` is now `{' '.join(new[c:d])}`"
        for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if kind == "replace"
    ]
    listed = ", ".join(edits)
    return f" (in the spec, {listed})" if 0 < len(listed) < 300 else ""


def _require_same_environment(
    stored: ResultSchema, asked: ResultSchema, remake: Remake | None
) -> None:
    """Whichever policies play in it, each point of the environment's grid has one meaning."""
    old, new = _worlds(stored), _worlds(asked)
    pairs = [(was, new[values]) for values, was in old.items() if values in new]
    if not pairs:
        values, was = next(iter(old.items()))
        now = remake(None, list(values)) if remake else None
        codes = ({x.get("environment_code") for x in side.values()} for side in (old, new))
        if now is not None:
            pairs = [(was, now)]
        elif set.isdisjoint(*codes):
            raise _nothing_to_compare("the environment")
    for was, now in pairs:
        _require_same_fixed("environment", "the environment", [], {"": was}, {"": now})
        if was.get("environment_code", now["environment_code"]) != now["environment_code"]:
            raise CodeConflict("the environment", was)
        if was.get("observer_code") != now.get("observer_code"):
            raise CodeConflict("an observer", was)


@contextlib.contextmanager
def _unless_built_alike(
    part: str, was: Json, name: str | None, values: Sequence[Label], remake: Remake | None
) -> Iterator[None]:
    """A field that seems fixed may only follow the swept ones, as in a grid of one value."""
    try:
        yield
    except Conflict:
        now = remake(name, list(values)) if remake else None
        if now is None or now[part] != was[part]:
            raise


def _require_same_observers(stored: ResultSchema, asked: ResultSchema) -> None:
    """Under any policy's name, one round must always be observed in one way."""
    known = {x["unobserved_code"]: x for x in stored.configurations.values()}
    for now in asked.configurations.values():
        if (was := known.get(now["unobserved_code"], now))["code"] != now["code"]:
            raise CodeConflict("an observer", was)


def _is_observed_alike(stored: ResultSchema, asked: ResultSchema, remake: Remake | None) -> bool:
    """Whether some round with the observers in it is traced now as it was then."""
    old, new = (
        {x[kind] for x in side.configurations.values() for kind in ("code", "observer_code")}
        for side in (stored, asked)
    )
    if old & new - {None}:
        return True
    for name in stored.policies.keys() & asked.policies.keys():
        key, values = stored.policies[name].points[0]
        if remake and (remade := remake(name, values)):
            return remade["code"] == stored.configurations[key]["code"]
    return False


def _worlds(schema: ResultSchema) -> dict[tuple[Label, ...], Json]:
    """A configuration for each point of the environment's grid."""
    return {
        tuple(values[: len(schema.environment_fields)]): schema.configurations[key]
        for entry in schema.policies.values()
        for key, values in entry.points
    }


def _require_same_policy(
    name: str, stored: ResultSchema, asked: ResultSchema, remake: Remake | None
) -> None:
    before, after, what = stored.configurations, asked.configurations, f"policy {name!r}"
    new = asked.policies[name]
    if asked.observers and not after[new.points[0].key]["observer_code"]:
        what += " or of an observer"
    for key, _ in new.points:
        if key in before and before[key]["code"] != after[key]["code"]:
            same_world = before[key]["environment_code"] == after[key]["environment_code"]
            raise CodeConflict(what if same_world else "the environment", before[key])
    if (old := stored.policies.get(name)) is None:
        return
    # New values must not join old ones that other code computed.
    was, now = _codes(old.points, before), _codes(new.points, after)
    key, values = old.points[0]
    if any(was[kind].isdisjoint(now[kind]) for kind in was.keys() & now.keys()):
        raise CodeConflict(what, before[key])
    if set().union(*was.values()).isdisjoint(set().union(*now.values())):
        if (remade := remake(name, values) if remake else None) is None:
            raise _nothing_to_compare(what)
        if remade["code"] != before[key]["code"]:
            raise CodeConflict(what, before[key])


def _nothing_to_compare(what: str) -> Conflict:
    return Conflict(
        f"nothing shows that {what} has the same code as there; to extend the sweep, keep one of "
        "the stored values in each list"
    )


def _codes(points: list[Point], configurations: Json) -> dict[str, set[str]]:
    """The digests of code, for each set of configurations that differ only in their floats."""
    codes: dict[str, set[str]] = {}
    for key, _ in points:
        configuration = configurations[key]
        fields = [*configuration["policy"].items(), *configuration["environment"].items()]
        kind = repr([item for item in fields if not isinstance(item[1], float)])
        codes.setdefault(kind, set()).add(configuration["code"])
    return codes


def _merge_entry(
    name: str, stored: ResultSchema, asked: ResultSchema, remake: Remake | None
) -> Entry:
    old, new = stored.policies[name], asked.policies[name]
    old_keys, new_keys = ({key for key, _ in entry.points} for entry in (old, new))
    if old_keys <= new_keys:
        return new
    if new_keys <= old_keys:
        return old
    before = {key: stored.configurations[key] for key, _ in old.points}
    after = {key: asked.configurations[key] for key, _ in new.points}
    key, values = old.points[0]
    rebuild = remake if old.fields == new.fields else None
    with _unless_built_alike("policy", before[key], name, values, rebuild):
        _require_same_fixed("policy", f"policy {name!r}", new.fields, before, after)
    if added := [field for field in new.fields if field not in old.fields]:
        was = fixed_fields(each["policy"] for each in before.values()).get(added[0], "one value")
        raise Conflict(
            f"{added[0]} of policy {name!r} is {was} there, and swept now; to extend the sweep, "
            "keep the old values in the lists"
        )
    _require_equal(f"the list of swept fields of policy {name!r}", old.fields, new.fields)

    points = {tuple(point.values): point for point in old.points}
    for point in new.points:
        known = points.setdefault(tuple(point.values), point)
        for part in ("policy", "environment"):
            pair = ({"": before[known.key]} if known.key in before else {}), {"": after[point.key]}
            _require_same_fixed(part, f"the {part} of {name!r}", [], *pair)
    return Entry(old.fields, list(points.values()))


def _require_same_fixed(part: str, where: str, swept: list[str], before: Json, after: Json) -> None:
    old, new = (fixed_fields(each[part] for each in side.values()) for side in (before, after))
    for field in old:
        if field in new and field not in swept:
            _require_equal(f"{field} of {where}", old[field], new[field])


def fixed_fields(descriptions: Iterable[Json]) -> Json:
    """The fields that have one value throughout."""
    seen: dict[str, Json] = {}
    for description in descriptions:
        for field, value in description.items():
            seen.setdefault(field, {})[json.dumps(value)] = value
    return {field: values.popitem()[1] for field, values in seen.items() if len(values) == 1}


def _require_equal(what: str, stored: object, asked: object) -> None:
    if stored != asked:
        raise Conflict(f"{what} is {stored!r} there, and {asked!r} now")
