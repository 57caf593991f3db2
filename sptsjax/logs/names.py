"""Names of arms and of a category's levels: which spellings are one name, and which are slips."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError

RARER = 200  # a slip is at least this many times rarer than the name that was meant
_GAPS = re.compile(r"(?<=[^\W\d_])[ ._-]+")  # after a letter: red_coat, red coat, hat.
_BOOLEANS = {"false": "0", "true": "1"}


@functools.lru_cache(2**17)
def plain_name(name: str) -> str:
    """A name without what programs change as they save it, or what a reader cannot see."""
    if not name.isascii():
        visible = (letter for letter in name if unicodedata.category(letter) != "Cf")
        name = unicodedata.normalize("NFKC", "".join(visible))
    name = " ".join(name.split())
    if whole := re.fullmatch(r"(-?\d+)\.0*", name):
        return whole[1]
    return _BOOLEANS.get(name.lower(), name)


def level_name(name: str) -> str:
    """`Phone` and `phone.` are one level of a category. `a` and `A` may be two."""
    return name.removesuffix(".").casefold() if len(name) > 1 else name


def natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts clicks-2 before clicks-10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", name))], name


def ranks(names: list[str]) -> np.ndarray:
    """Each name's place in sorted order. Whole numbers are sorted as numbers."""
    are_numbers = all(re.fullmatch(r"-?\d{1,100}", name) for name in names)
    keys = [(int(name) if are_numbers else 0, name) for name in names]
    return np.argsort(sorted(range(len(names)), key=keys.__getitem__)).astype(np.int32)


def unknown_arm(name: str, known: Iterable[str], reason: str) -> str:
    return f"{name!r} is an unknown arm{reason}{checks.hint(name, known)}"


def is_word(name: str) -> bool:
    """Whether letter case is only style. In `a` or `xQ7b` it may be what tells two ids apart."""
    is_styled = name in (name.lower(), name.upper(), name.title(), name.capitalize())
    return is_styled and re.search(r"[^\W\d_]{3}", name) is not None


def check_one_spelling(column: str, names: Iterable[str]) -> None:
    """`Ann` and `ann.` may be one user or two, and nothing shows which."""
    first: dict[str, str] = {}
    for name in filter(is_word, names):
        if (other := first.setdefault(level_name(name), name)) != name:
            raise InputError(
                f"{column} has both {other!r} and {name!r}; spell them one way, or, if they are "
                "two users, number the users"
            )


def is_slip(typed: str, meant: str, wrong_letter: bool) -> bool:
    """Whether `typed` is `meant` with a letter of one word swapped, added or left out.

    Digits and short codes never count: item_1 and item_11, or XL and XXL, are different things.
    A `wrong_letter` is how many real words differ (Iran, Iraq), so it needs other evidence.
    """
    if len({_GAPS.sub("", name).casefold() for name in (typed, meant)}) == 1:
        return len(meant) > 2
    if abs(len(typed) - len(meant)) > 1 or (typed.isupper() and len(typed) < 5):
        return False
    typed, meant = typed.casefold(), meant.casefold()
    start = _shared_start(typed, meant)
    end = _shared_start(typed[start:][::-1], meant[start:][::-1])
    written, right = typed[start : len(typed) - end], meant[start : len(meant) - end]
    words = (word.span() for word in re.finditer(r"[^\W\d_]{3,}", meant))
    first = next((first for first, last in words if first <= start <= last), None)
    if first is None or not (written + right).isalpha():
        return False
    if len(written) == len(right) == 1:
        return wrong_letter and start > first  # hat and cat are both meant
    return len(written + right) == 1 or (len(written) == 2 and written == right[::-1])


def _shared_start(one: str, other: str) -> int:
    differing = (i for i, (x, y) in enumerate(zip(one, other)) if x != y)
    return next(differing, min(len(one), len(other)))


def find_slip(
    counts: Mapping[str, float], suspects: Iterable[str], wrong_letter: bool = False
) -> tuple[str, str] | None:
    """The first of `suspects` that is a slip for a far more common name, and that name."""
    common = sorted(counts, key=counts.__getitem__, reverse=True)[:100]  # bounds the search
    for typed in suspects:
        for meant in common:
            if counts[meant] < RARER * max(counts[typed], 1):
                break
            if is_slip(typed, meant, wrong_letter):
                return typed, meant
    return None
