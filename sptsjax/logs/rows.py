"""A batch of a table's rows, as checked numbers and names. A fault is reported with its line."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sptsjax.core.errors import InputError
from sptsjax.logs import pools
from sptsjax.logs.names import plain_name

MISSING = pa.array(["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"])
LARGEST = 3.4e38  # in float32
PROBABILITY = "must be above 0 and at most 1"

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# Also 1,5 and 1 234 and 5% and $5: these must be refused as numbers, not taken as categories.
_LIKE_A_NUMBER = r"(?i)^([-+\x{2212}(\p{Sc}\pZ]*[\d.,'\pZ]*\d(e[-+]?\d+)?[%)\p{Sc}\pZ]*|-?inf)$"


class Rows(NamedTuple):
    place: str  # such as "log.csv, line"
    lines: np.ndarray
    columns: dict[str, pa.Array]
    decimal_comma: bool = False

    def refuse(self, bad: np.ndarray, message: Callable[[int], str]) -> None:
        """Raise `message(row)` for the first row where `bad` holds."""
        if bad.any():
            row = int(bad.argmax())
            raise InputError(f"{self.place} {self.lines[row]}: {message(row)}")

    def text(self, column: str) -> pa.Array:
        values = self.columns[column]
        try:
            if isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
                items = pc.binary_join(values.cast(pa.list_(pa.string())), pools.ITEM)
                values = pc.binary_join_element_wise("", items, pools.ITEM)
            return pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            is_bytes = values.type == pa.binary()
            bad = [not is_bytes or "\ufffd" in x.decode(errors="replace") for x in values.tolist()]
            self.refuse(np.array(bad), lambda _: f"{column} is not UTF-8 text; save it as UTF-8")
            raise

    def names(self, column: str, required: bool = True) -> tuple[list[str], np.ndarray]:
        """The column's distinct values, and which of them each row has."""
        texts, which = self.distinct(column)
        places: dict[str, int] = {}
        spelt = (plain_name(text.replace(pools.ITEM, " ")) for text in texts)
        which = np.array([places.setdefault(name, len(places)) for name in spelt])[which]
        if required and "" in places:
            self.refuse(which == places[""], lambda _: f"{column} is missing")
        return list(places), which

    def given_names(self, column: str) -> tuple[list[str], np.ndarray]:
        """`names`, for a column in which R's NA and its like can only mean that one is missing."""
        missing = _mask(pc.is_in(self.text(column), MISSING))
        self.refuse(missing, lambda _: f"{column} is missing; fill it in or drop the row")
        return self.names(column)

    def pools(self, column: str, arms: Container[str]) -> tuple[list[list[str]], np.ndarray]:
        """The column's distinct lists of arms, and which of them each row has."""
        texts, which = self.distinct(column)
        lists = [pools.listed(text, arms) for text in texts]
        self.refuse(
            np.array([not names for names in lists])[which],
            lambda _: f"{column} is missing; list the arms on offer, or drop the row",
        )
        self.refuse(
            np.array(["..." in names for names in lists])[which],
            lambda _: f"{column} was cut short with '...' when saved; save lists, not arrays",
        )
        return lists, which

    def first_places(self, which: np.ndarray) -> list[str]:
        """Where each of the distinct values first appears."""
        firsts = np.unique(which, return_index=True)[1]
        return [f"{self.place} {line}" for line in self.lines[firsts]]

    def distinct(self, column: str) -> tuple[list[str], np.ndarray]:
        encoded = self.text(column).dictionary_encode()
        return encoded.dictionary.tolist(), encoded.indices.to_numpy()

    def numbers(
        self, column: str, role: str = "", remedy: str = "", blanks: bool = False
    ) -> np.ndarray:
        label = f"the {role} ({column})" if role and role != column else column
        values = self.columns[column]
        if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
            values = self._parse(self.text(column), label, remedy)
        numbers = values.to_numpy(zero_copy_only=False).astype(float)
        self.refuse(
            np.isnan(numbers) & (not blanks),
            lambda _: f"{label} is missing; fill it in or drop the row",
        )
        self.refuse(abs(numbers) > LARGEST, lambda row: f"{label} is too large: {numbers[row]}")
        return numbers

    def has_numbers(self, column: str) -> bool:
        """Whether any value is meant as a number, or none is given at all."""
        if pa.types.is_dictionary(self.columns[column].type):  # pandas' "category", or R's factor
            return False
        text = self.text(column)
        given = text.filter(pc.invert(pc.is_in(text, MISSING)))
        return not len(given) or pc.any(pc.match_substring_regex(given, _LIKE_A_NUMBER)).as_py()

    def _parse(self, typed: pa.Array, label: str, remedy: str) -> pa.Array:
        text = typed
        if self.decimal_comma and pc.any(pc.match_substring(text, ",")).as_py():
            self.refuse(
                _mask(pc.match_substring(text, ".")),
                lambda row: f"{label} is {typed[row]}, among decimal commas; use one decimal mark",
            )
            text = pc.replace_substring(text, ",", ".")
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            for word, digit in ("false", "0"), ("true", "1"):
                text = pc.if_else(pc.equal(pc.utf8_lower(text), word), digit, text)
        missing = pc.is_in(text, MISSING)
        self.refuse(
            ~_mask(pc.or_(missing, pc.match_substring_regex(text, _NUMBER))),
            lambda row: f"{label} must be a plain number like 0.25, not '{typed[row]}'{remedy}",
        )
        return pc.if_else(missing, "nan", text).cast(pa.float64())


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
