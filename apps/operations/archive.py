"""The backup format: a plain tar file, followed by one line with the SHA-256 of all of it.

In order it holds ``backup.json``, ``secrets/NAME``, ``database.dump`` and ``originals/ab/HASH.zst``.
"""

import hashlib
import io
import json
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from apps.files.storage import need_room, sync_folder
from ml_engine.errors import InputError
from ml_engine.progress import Progress, silent

FORMAT_VERSION = 1
MANIFEST = "backup.json"
DUMP = "database.dump"
SECRETS = "secrets"
ORIGINALS = "originals"
MEMBER = re.compile(r"database\.dump|secrets/\w{1,100}|originals/[0-9a-f]{2}/[0-9a-f]{64}\.zst")
SEAL = "\nsha256:{}\n"
SEAL_BYTES = len(SEAL.format("0" * 64))
CHUNK_BYTES = 2**20
MAX_MANIFEST_BYTES = 2**30  # fifteen million originals
NOT_A_BACKUP = "it is not a backup of this platform, or it was cut short"


@dataclass(frozen=True)
class Manifest:
    release: str
    made_at: str
    postgres_major: int
    audit_head: str
    migrations: list[str]
    rows: dict[str, int]  # by table
    beside: list[str] = field(default_factory=list)  # originals kept in a folder beside the file, not in it
    format_version: int = FORMAT_VERSION


class _Hashing:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.digest, self.tell = file, hashlib.sha256(), file.tell

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self.file.write(data)


class Writer:
    def __init__(self, tar: tarfile.TarFile, path: Path) -> None:
        self._tar = tar
        self.path = path  # its name can change until the end

    def add(self, name: str, content: bytes | IO[bytes]) -> None:
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        member = tarfile.TarInfo(name)
        member.mode, member.size = 0o600, file.seek(0, os.SEEK_END)
        file.seek(0)
        need_room(self.path.parent, member.size)
        self._tar.addfile(member, file)
        _forget_members(self._tar)


def _forget_members(tar: Any) -> None:
    tar.members.clear()  # a million of them would fill the memory


@contextmanager
def writing(path: Path, manifest: Manifest) -> Iterator[Writer]:
    """The file appears whole and on disk, for its owner alone, or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            hashing: Any = _Hashing(draft)
            with tarfile.open(fileobj=hashing, mode="w") as tar:
                writer = Writer(tar, path)
                writer.add(MANIFEST, json.dumps(asdict(manifest), indent=1).encode())
                yield writer
            draft.write(SEAL.format(hashing.digest.hexdigest()).encode())
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(writer.path)
    sync_folder(path.parent)


def _check_seal(path: Path, progress: Progress) -> None:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END) - SEAL_BYTES
        file.seek(max(size, 0))
        seal = file.read()
        if size <= 0 or not seal.startswith(b"\nsha256:"):
            raise InputError(NOT_A_BACKUP)
        file.seek(0)
        digest = hashlib.sha256()
        for done in range(0, size, CHUNK_BYTES):
            progress(done / size, "Checking the backup")
            digest.update(file.read(min(CHUNK_BYTES, size - done)))
    if seal != SEAL.format(digest.hexdigest()).encode():
        raise InputError("it is damaged: it does not match its checksum")


def _members(path: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    try:
        # As a stream, which can never be made to read more than the file holds.
        with tarfile.open(path, "r|") as tar:
            while member := tar.next():
                _forget_members(tar)
                fits = 0 <= member.size <= path.stat().st_size
                if member.type != tarfile.REGTYPE or member.issparse() or not fits:
                    raise InputError(NOT_A_BACKUP)
                yield member, tar.fileobject(tar, member)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise InputError(NOT_A_BACKUP) from error


def read_manifest(path: Path, progress: Progress = silent) -> Manifest:
    """Reads the whole file, so that a damaged backup is refused before anything is written."""
    _check_seal(path, progress)
    try:
        member, file = next(members := _members(path))
        found = json.loads(file.read(MAX_MANIFEST_BYTES)) if member.name == MANIFEST else {}
        members.close()  # type: ignore[attr-defined]
        is_newer = found["format_version"] > FORMAT_VERSION
        manifest = None if is_newer else Manifest(**found)
        if manifest and not all(re.fullmatch("[0-9a-f]{64}", sha256) for sha256 in manifest.beside):
            raise ValueError
    except (StopIteration, ValueError, KeyError, TypeError, RecursionError, tarfile.TarError) as error:
        raise InputError(NOT_A_BACKUP) from error
    if not manifest:
        raise InputError("it was made by a later release; install that one to restore it")
    return manifest


def contents(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each member after the manifest. A name is one of ours, so it leads nowhere outside."""
    for member, file in _members(path):
        if MEMBER.fullmatch(member.name):
            yield member.name, file
        elif member.name != MANIFEST:
            raise InputError("it holds a file that no backup has")
