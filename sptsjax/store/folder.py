"""A sweep on disk. Every file is data, and is written whole or not at all.

manifest.json       the format version, the schema and the provenance
blocks/*.npz        one finished task each
checkpoints/*.npz   tasks that are under way
"""

import contextlib
import io
import json
import zipfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import filelock
import numpy as np

from sptsjax.core.errors import InputError
from sptsjax.core.files import remove_leftovers, write_atomically
from sptsjax.core.types import Json, PathLike, Table
from sptsjax.runtime.tasks import Task
from sptsjax.store.identity import Remake, in_words, seal, versions
from sptsjax.store.merging import CodeConflict, Conflict, changed_lines, merge
from sptsjax.store.migrations import FORMAT_VERSION, migrated
from sptsjax.store.schema import ResultSchema

OBSERVED = "observed/"  # in a block, so that no name of the user's can be one of ours


class Manifest(NamedTuple):
    schema: ResultSchema
    provenance: list[Json]  # one entry for each command that added something


class StoredBlock(NamedTuple):
    task: Task
    request: str  # a digest of what the command that computed it was asked for
    table: Table


class Store:
    def __init__(self, folder: PathLike, remake: Remake | None = None) -> None:
        self.folder, self._remake = Path(folder), remake
        self._schema: ResultSchema | None = None  # the manifest's, once it is known
        self._manifest = self.folder / "manifest.json"
        self._manifest_lock = filelock.FileLock(self.folder / ".manifest.lock")
        self._blocks, self._checkpoints = self.folder / "blocks", self.folder / "checkpoints"

    def read_manifest(self) -> Manifest:
        if not self._manifest.is_file():
            raise InputError(f"{self.folder} holds no sweep: it has no {self._manifest.name}")
        try:
            data = migrated(json.loads(self._manifest.read_bytes()))
            if (version := data["format_version"]) == FORMAT_VERSION:
                self._schema = ResultSchema.from_json(data["layout"])
                return Manifest(self._schema, data["provenance"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self._manifest} is not a sweep's manifest ({error!r})") from None
        raise InputError(f"{self.folder} has format version {version}; upgrade sptsjax to open it")

    def merged_with(self, schema: ResultSchema, spec: str | None = None) -> Manifest:
        """What the manifest becomes when `schema` is added. This writes nothing."""
        for place in (self.folder, *self.folder.parents, self._blocks, self._checkpoints):
            if place.is_file():
                raise InputError(f"{place} is a file; name a folder for the results")
        # In this order, because another command writes its manifest before anything else.
        has_results = any(self._blocks.glob("*.npz")) or any(self._checkpoints.glob("*.npz"))
        if not self._manifest.exists():
            if has_results:
                raise InputError(
                    f"{self.folder} has blocks or checkpoints, but no {self._manifest.name} to say "
                    "what they are of; use another folder"
                )
            return Manifest(schema, [])
        stored = self.read_manifest()
        try:
            return stored._replace(schema=merge(stored.schema, schema, self._remake))
        except Conflict as conflict:
            raise InputError(f"{self.folder} {_refusal(conflict, stored, spec)}") from None

    @contextlib.contextmanager
    def writing(self, schema: ResultSchema, provenance: Json, process: int) -> Iterator[None]:
        """Hold the store, as process number `process` of one command, and add `schema` to it."""
        self.merged_with(schema, provenance.get("spec"))
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / f".process{process}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"another command is running a sweep in {self.folder}; wait for it, or stop it"
            ) from None
        try:
            with self._manifest_lock:
                self._extend(schema, provenance)
            yield
            if process == 0:
                with self._manifest_lock:  # a host with nothing to compute may only now be arriving
                    self._tidy()
        finally:
            lock.release()

    def _extend(self, schema: ResultSchema, provenance: Json) -> None:
        merged, history = self.merged_with(schema, provenance.get("spec"))
        varying = {"date": None, "forms": None}
        if not history or provenance | varying != history[-1] | varying:
            history = [*history, provenance]
        self._write_manifest(Manifest(merged, history))
        self._blocks.mkdir(exist_ok=True)
        self._checkpoints.mkdir(exist_ok=True)

    def add_form(self, form: str) -> None:
        """Note in the latest command's provenance that this form has run."""
        with self._manifest_lock:
            manifest = self.read_manifest()
            latest = manifest.provenance[-1]
            latest["forms"] = sorted({*latest["forms"], form})
            self._write_manifest(manifest)

    def _write_manifest(self, manifest: Manifest) -> None:
        about = {"format_version": FORMAT_VERSION, "provenance": manifest.provenance}
        content = json.dumps(about | {"layout": manifest.schema.to_json()}).encode()
        if not self._manifest.exists() or self._manifest.read_bytes() != content:
            write_atomically(self._manifest, content)
        self._schema = manifest.schema

    def _tidy(self) -> None:
        """Every task is done by now, so these files were left by commands that were killed."""
        for folder in (self.folder, self._blocks, self._checkpoints):
            remove_leftovers(folder)
        for checkpoint in self._checkpoints.glob("*.npz"):
            if (self._blocks / checkpoint.name).exists():
                checkpoint.unlink(missing_ok=True)

    def blocks(self, skip: Container[str] = ()) -> Iterator[StoredBlock]:
        """Every sound block, except those of the tasks named in `skip`."""
        for path in sorted(self._blocks.glob("*.npz")):
            if path.stem not in skip and (block := self._read_block(path)):
                yield block

    def block(self, task: Task) -> StoredBlock | None:
        return self._read_block(self._blocks / f"{task.name}.npz")

    def _read_block(self, path: Path) -> StoredBlock | None:
        if (arrays := _read(path)) is None or "request" not in arrays:
            return None
        task = Task(tuple(arrays.pop("configurations").tolist()), range(*arrays.pop("runs")))
        if self._is_foreign(task, arrays):
            return None
        request = str(arrays.pop("request"))
        table = {unquote(name.removeprefix(OBSERVED)): x for name, x in arrays.items()}
        return StoredBlock(task, request, table)

    def _seal(self, task: Task) -> dict[str, str]:
        return {"seal": seal(self._schema, task.configurations)} if self._schema else {}

    def _is_foreign(self, task: Task, arrays: Table) -> bool:
        """Whether a file came from another experiment's store, where it has the same name."""
        found, expected = arrays.pop("seal", None), self._seal(task).get("seal")
        return found is not None and expected is not None and str(found) != expected

    def save_block(self, block: StoredBlock) -> None:
        (configurations, runs), name = block.task, f"{block.task.name}.npz"
        header = {"configurations": configurations, "runs": [runs.start, runs.stop]}
        about = {"request": block.request} | self._seal(block.task)
        observers = self._schema.observers if self._schema else {}
        table = {OBSERVED + quote(x) if x in observers else x: y for x, y in block.table.items()}
        _write(self._blocks / name, table | header | about)
        (self._checkpoints / name).unlink(missing_ok=True)

    def checkpoint(self, task: Task) -> Table | None:
        arrays = _read(self._checkpoints / f"{task.name}.npz")
        return None if arrays is None or self._is_foreign(task, arrays) else arrays

    def save_checkpoint(self, task: Task, arrays: Table) -> None:
        _write(self._checkpoints / f"{task.name}.npz", arrays | self._seal(task))


def _refusal(conflict: Conflict, stored: Manifest, spec: str | None) -> str:
    """Where the versions differ they are named, since they may be the whole cause."""
    then, now = in_words(stored.provenance[-1]["versions"]), in_words(versions())
    if isinstance(conflict, CodeConflict):
        then = conflict.stored.get("by", then)
        if then != now or "by" not in conflict.stored:
            return (
                f"was written by {then}, and this is {now}. The two cannot be shown to compute "
                f"{conflict.what} alike, so go on with the versions that wrote it, or use another "
                "folder; sptsjax.load still opens this one"
            )
    edits = changed_lines(stored.provenance[-1].get("spec"), spec)
    remedy = "Undo the change, or use another folder"
    if then != now:
        remedy = (
            f"It was written by {then}, and this is {now}, which may be the cause. Go back to the "
            "stored sweep and its versions, or use another folder"
        )
    return f"holds another sweep: {conflict}{edits}. {remedy}"


def _write(path: Path, arrays: Json) -> None:
    content, dtypes = io.BytesIO(), {k: np.asarray(x).dtype for k, x in arrays.items()}
    # NumPy's files do not know JAX's own dtypes, such as bfloat16, so the name has to say which.
    names = {k: f"{k}:{dtype}" if dtype.kind == "V" else k for k, dtype in dtypes.items()}
    np.savez(content, **{names[k]: x for k, x in arrays.items()})
    write_atomically(path, content.getvalue())  # a view of it can crash Python 3.12.1's buffer


def _read(path: Path) -> Table | None:
    """A file that is absent or damaged counts as not yet computed."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    # np.load trusts an array's header before it reaches the checksum; `read` checks that first.
    with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not any(member.comment for member in archive.infolist()):  # one can swallow others
            return dict(_member(archive, name) for name in archive.namelist())
    return None


def _member(archive: zipfile.ZipFile, file: str) -> tuple[str, np.ndarray]:
    name, _, dtype = file.removesuffix(".npy").partition(":")
    array = np.load(io.BytesIO(archive.read(file)), allow_pickle=False)
    return name, array.view(dtype) if dtype else array
