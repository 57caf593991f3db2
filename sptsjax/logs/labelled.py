"""A table of labelled rows, for `Classification`. It is read as a log's table is."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.logs.features import Encoder
from sptsjax.logs.names import is_word, level_name, ranks
from sptsjax.logs.sheets import Sheet

MAX_NUMBERS = 10**8


def read_labelled(table: Any, label: str) -> tuple[np.ndarray, np.ndarray]:
    """All the other columns as features, and each row's class by its place in sorted order."""
    if isinstance(table, str | os.PathLike):
        if not (table := Path(table).expanduser()).is_file():
            raise InputError(f"there is no file {table}")
    elif not hasattr(table, "iloc"):
        raise InputError("labels names a column, so features must be a file or a DataFrame")
    sheet, classes = Sheet(table, [label]), dict[str, int]()
    encoder, values, codes = Encoder(sheet.other_columns(label), ()), [], []
    if not encoder.columns:
        raise InputError(f"{sheet.name} has no column of features beside {label!r}")
    for rows in sheet.rows([label, *encoder.columns]):
        names, which = rows.given_names(label)
        names = [level_name(name) if is_word(name) else name for name in names]
        codes.append(np.array([classes.setdefault(name, len(classes)) for name in names])[which])
        values.append(encoder.read(rows))
        width = encoder.expand(values[0][:0]).shape[1]
        checks.number(f"the size of {sheet.name}", sum(map(len, values)) * width, 1, MAX_NUMBERS)
    if not values:
        raise InputError(f"{sheet.name} has no rows")
    encoder.check_spelling()
    if fractions := [name for name in classes if re.fullmatch(r"-?\d*[.,]\d+", name)]:
        raise InputError(f"{label} must hold whole numbers or names, not {fractions[0]}")
    return encoder.expand(np.concatenate(values)), ranks(list(classes))[np.concatenate(codes)]
