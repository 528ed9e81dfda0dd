import errno
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import zstandard
from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import Storage, default_storage

from apps.files.models import StoredFile
from apps.files.storage import DurableStorage, require_folder
from ml_engine.errors import InputError

MAX_STORED_BYTES = 4 * 2**30  # above anything that can be sent to us


def storage_name(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}.zst"


def require_store() -> None:
    """Raise OSError if a store outside the data folder has vanished, as an unmounted share does."""
    location = settings.STORAGES["default"]["OPTIONS"]["location"]
    is_elsewhere = isinstance(location, Path) and not location.is_relative_to(settings.DATA_DIR)
    if is_elsewhere and StoredFile.objects.exists():
        require_folder(location)


def store(data: bytes) -> StoredFile:
    """Keep these bytes, on disk before their row exists. Storing twice keeps one copy, and mends a bad one."""
    sha256 = hashlib.sha256(data).hexdigest()
    if (known := StoredFile.objects.filter(pk=sha256).first()) and intact_copy(sha256):
        return known
    stored = _write(sha256, data)
    StoredFile.objects.bulk_create([stored], ignore_conflicts=True)
    return stored


def _write(sha256: str, data: bytes) -> StoredFile:
    require_store()
    packed = zstandard.compress(data, 2)
    put(sha256, packed)
    return StoredFile(sha256, len(data), len(packed))


@contextmanager
def storing() -> Iterator[Callable[[bytes], str]]:
    """Gives a function that stores bytes and returns their hash. Their rows are added together on leaving."""
    rows: dict[str, StoredFile] = {}

    def keep(data: bytes) -> str:
        if (sha256 := hashlib.sha256(data).hexdigest()) not in rows:
            # A disk says at once whether it is new. Asking a bucket costs more than asking the database.
            is_disk = isinstance(default_storage, DurableStorage)
            is_new = is_disk and not default_storage.exists(storage_name(sha256))
            rows[sha256] = _write(sha256, data) if is_new else store(data)
        return sha256

    yield keep
    # In one order, so that two runs with the same files cannot deadlock.
    StoredFile.objects.bulk_create([rows[sha256] for sha256 in sorted(rows)], ignore_conflicts=True)


def unpack(packed: bytes, sha256: str) -> bytes:
    """A stored file's bytes, checked against their hash."""
    with suppress(zstandard.ZstdError):
        if 0 <= zstandard.frame_content_size(packed) <= MAX_STORED_BYTES:
            data = zstandard.decompress(packed)
            if hashlib.sha256(data).hexdigest() == sha256:
                return data
    raise InputError(f"stored file {sha256[:12]} no longer matches its hash; restore it from a backup")


def _packed(sha256: str, storage: Storage) -> bytes:
    try:
        with storage.open(storage_name(sha256)) as file:
            return file.read()
    except FileNotFoundError as error:
        raise InputError(f"stored file {sha256[:12]} is missing; restore it from a backup") from error


def read(sha256: str) -> bytes:
    """A stored file's bytes. Raises InputError if it is missing or damaged."""
    return unpack(_packed(sha256, default_storage), sha256)


def intact_copy(sha256: str, storage: Storage = default_storage) -> bytes | None:
    """The compressed file as it is stored, or None if it is missing or damaged."""
    try:
        unpack(packed := _packed(sha256, storage), sha256)
    except InputError:
        return None
    except OSError as error:
        if error.errno == errno.EIO:  # a bad sector must not stop every backup
            return None
        raise
    return packed


def put(sha256: str, packed: bytes, storage: Storage = default_storage) -> None:
    """Write a compressed file to the storage, without adding a row."""
    storage.save(storage_name(sha256), ContentFile(packed))


def store_all(files: Mapping[str, bytes]) -> dict[str, str]:
    """Store each file, and return their hashes by name."""
    return {name: store(data).sha256 for name, data in files.items()}


def read_all(hashes: Mapping[str, str]) -> dict[str, bytes]:
    return {name: read(sha256) for name, sha256 in hashes.items()}
