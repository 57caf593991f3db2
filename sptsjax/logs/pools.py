"""The arms in one cell of a column of pools, as people type it or as pandas saves a collection."""

import ast
import re
from collections.abc import Container

from sptsjax.core import checks
from sptsjax.logs.names import plain_name

ITEM = "\x01"  # comes before each item of a real list, which needs no parsing

# A pandas Index does not escape its apostrophes, so a quote before a letter closes nothing.
_QUOTED = r"""'(?:[^'\\]|\\.|'(?=\w))*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_SCALAR = re.compile(rf"\bnp\.(?:\w+\(({_QUOTED}|[^()]*)\)|(True|False)_)")
_PANDAS_ARRAY = re.compile(r"^<\w+>\s*|\s*\n(?:Length:|Categories \().*", re.DOTALL)
_COLLECTION = re.compile(
    r"(?:\w+\()?[\[{](.*)[\]}](?:\)|,\s*\w+=.*\))?"  # [..], {..}, frozenset({..}), array([..], ..)
    r"|(?:c|set|frozenset)?\((.*)\)",  # a tuple, R's vector, or an empty set
    re.DOTALL,
)
_RANGE = re.compile(r"range\((-?\d+), (-?\d+)(?:, (-?[1-9]\d*))?\)")


def listed(text: str, arms: Container[str]) -> list[str]:
    """The arms in "3 7 9", "red shoe|blue hat", "['a' 'b']", "frozenset({3, 7})" and the like.

    A cell that is one of `arms` is a pool of one, whatever its name holds.
    """
    if text.startswith(ITEM):
        items = text.split(ITEM)
    elif text in arms:
        items = [text]
    elif numbers := _RANGE.fullmatch(text):
        items = list(map(str, range(*map(int, numbers.groups("1")))[: checks.MAX_ARMS + 1]))
    else:
        items = _items(_unwrapped(text))
    return list(dict.fromkeys(filter(None, map(plain_name, items))))


def _unwrapped(text: str) -> str:
    if "\n" in text:
        text = _PANDAS_ARRAY.sub("", text)
    if "np." in text:
        text = _NUMPY_SCALAR.sub(lambda scalar: scalar[1] or scalar[2] or "", text)
    collection = _COLLECTION.fullmatch(text)
    return (collection[1] or collection[2] or "") if collection else text


def _items(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return text.split(_separator(text))
    separator = _separator(re.sub(rf"(?<!\w)(?:{_QUOTED})", "", text)) or r"\s"
    items = re.findall(rf"\s*(?:b?({_QUOTED})|([^{separator}]+))", text)
    return [_unquoted(quoted) if quoted else bare for quoted, bare in items]


def _separator(text: str) -> str | None:
    """The rarest mark wins, so that "hat, red|hat, blue" is two arms."""
    return next((mark for mark in "|;," if mark in text), None)


def _unquoted(quoted: str) -> str:
    try:
        return ast.literal_eval(quoted) if "\\" in quoted else quoted[1:-1]
    except (SyntaxError, ValueError):  # the backslash was meant as one
        return quoted[1:-1]
