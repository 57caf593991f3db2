"""Saying where a gzip file breaks off."""

import contextlib
import gzip
import zlib
from pathlib import Path

from sptsjax.core.errors import InputError

ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)


def damaged(path: Path, error: Exception) -> InputError:
    """Readers unpack far ahead of the line that they are at, so find it with a second pass."""
    line = 1
    with contextlib.suppress(*ERRORS), gzip.open(path) as file:
        for _ in file:
            line += 1
    return InputError(
        f"{path}, line {line}: the gzip file is truncated or damaged ({error}); "
        "fetch or compress it again"
    )
