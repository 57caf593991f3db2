"""Writing a file so that it is whole or absent, whenever the process dies."""

import os
import uuid
from pathlib import Path

TEMPORARY = ".partial"


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{TEMPORARY}")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
