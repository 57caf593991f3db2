"""Writing a file so that it is whole or absent whenever the process dies, and loses no other."""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from sptsjax.core.errors import InputError

TEMPORARY = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to. It becomes `path` only if the block ends well."""
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{TEMPORARY}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        # A full disk's own message names no file, and the others name the temporary one.
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files of writers that were killed, and nothing of the user's."""
    for leftover in folder.glob(f"*.{'[0-9a-f]' * 8}{TEMPORARY}"):
        leftover.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def check_folder(folder: Path) -> None:
    for place in (folder, *folder.parents):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file; name a folder for the results")


def refuse_overwriting(path: Path, others: Iterable[Path], what: str) -> None:
    """Refuse to write to `path` if it is one of `others`, under any name."""
    for other in others:
        exist = path.exists() and other.exists()
        if path.samefile(other) if exist else path.resolve() == other.resolve():
            raise InputError(f"writing {path} would overwrite {what}; write somewhere else")
