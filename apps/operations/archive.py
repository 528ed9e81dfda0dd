"""The backup format: a plain tar file, followed by one line with the SHA-256 of all of it.

It holds ``backup.json`` and then, in any order, ``originals/ab/HASH.zst``, ``database.dump`` and
``secrets/NAME``. An encrypted backup is that same file inside age's format.
"""

import hashlib
import io
import json
import os
import re
import tarfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from apps.files.storage import require_free_space
from apps.operations import encryption
from apps.operations.drafts import draft_in
from apps.operations.encryption import PrivateKey, PublicKey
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
    """What a backup holds and what made it, as ``backup.json`` states it."""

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
        self.file, self.digest, self._written = file, hashlib.sha256(), 0

    def tell(self) -> int:
        return self._written

    def write(self, data: bytes) -> int:
        self._written += len(data)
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
        require_free_space(self.path.parent, member.size)
        self._tar.addfile(member, file)
        _forget_members(self._tar)


def _forget_members(tar: Any) -> None:
    tar.members.clear()  # a million of them would fill the memory


@contextmanager
def writing(path: Path, manifest: Manifest, key: PublicKey | None = None) -> Iterator[Writer]:
    """Write a backup. The file appears whole, on disk and readable by its owner alone, or not at all."""
    with draft_in(path.parent) as draft:
        with encryption.encrypting(draft.file, key) if key else nullcontext(draft.file) as file:
            hashing: Any = _Hashing(file)
            with tarfile.open(fileobj=hashing, mode="w") as tar:
                writer = Writer(tar, path)
                writer.add(MANIFEST, json.dumps(asdict(manifest), indent=1).encode())
                yield writer
            file.write(SEAL.format(hashing.digest.hexdigest()).encode())
        draft.publish(writer.path)


@contextmanager
def _reading(path: Path, key: PrivateKey | None) -> Iterator[IO[bytes]]:
    if not key and encryption.is_encrypted(path):
        raise InputError("it is encrypted; name the private key's file with --private-key")
    with path.open("rb") as file, encryption.decrypting(file, key) if key else nullcontext(file) as clear:
        yield clear


def _check_seal(path: Path, progress: Progress, key: PrivateKey | None) -> None:
    digest, seal, done, size = hashlib.sha256(), b"", 0, max(path.stat().st_size, 1)
    with _reading(path, key) as file:
        while chunk := file.read(CHUNK_BYTES):
            progress(done / size, "Checking the backup")
            done, unhashed = done + len(chunk), seal + chunk
            digest.update(unhashed[:-SEAL_BYTES])
            seal = unhashed[-SEAL_BYTES:]
    if done <= SEAL_BYTES or not seal.startswith(b"\nsha256:"):
        raise InputError(NOT_A_BACKUP)
    if seal != SEAL.format(digest.hexdigest()).encode():
        raise InputError("it is damaged: it does not match its checksum")


def _members(path: Path, key: PrivateKey | None) -> Generator[tuple[tarfile.TarInfo, IO[bytes]]]:
    try:
        # As a stream, which can never be made to read more than the file holds.
        with _reading(path, key) as file, tarfile.open(fileobj=file, mode="r|") as tar:
            while member := tar.next():
                _forget_members(tar)
                fits = 0 <= member.size <= path.stat().st_size
                if member.type != tarfile.REGTYPE or member.issparse() or not fits:
                    raise InputError(NOT_A_BACKUP)
                yield member, tar.fileobject(tar, member)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise InputError(NOT_A_BACKUP) from error


def read_manifest(path: Path, progress: Progress = silent, key: PrivateKey | None = None) -> Manifest:
    """Check the whole file and return its manifest, so that damage is found before anything is restored."""
    _check_seal(path, progress, key)
    try:
        with closing(_members(path, key)) as members:
            member, file = next(members)
            found = json.loads(file.read(MAX_MANIFEST_BYTES)) if member.name == MANIFEST else {}
        is_newer = found["format_version"] > FORMAT_VERSION
        manifest = None if is_newer else Manifest(**found)
        if manifest and not all(re.fullmatch("[0-9a-f]{64}", sha256) for sha256 in manifest.beside):
            raise ValueError
    except (StopIteration, ValueError, KeyError, TypeError, RecursionError, tarfile.TarError) as error:
        raise InputError(NOT_A_BACKUP) from error
    if not manifest:
        raise InputError("it was made by a later release; install that one to restore it")
    return manifest


def contents(path: Path, key: PrivateKey | None = None) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield each member after the manifest. Only known names are allowed, so none leads out of its folder."""
    for member, file in _members(path, key):
        if MEMBER.fullmatch(member.name):
            yield member.name, file
        elif member.name != MANIFEST:
            raise InputError("it holds a file that no backup has")
