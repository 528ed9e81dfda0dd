import hashlib
from collections.abc import Mapping

import zstandard
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from apps.files.models import StoredFile
from ml_engine.errors import InputError


def storage_name(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}.zst"


def store(data: bytes) -> StoredFile:
    """Keep these bytes. The file is on disk before its row exists, and storing twice keeps one copy."""
    sha256 = hashlib.sha256(data).hexdigest()
    if known := StoredFile.objects.filter(pk=sha256).first():
        return known
    packed = zstandard.compress(data, 3)
    default_storage.save(storage_name(sha256), ContentFile(packed))
    stored = StoredFile(sha256, len(data), len(packed))
    StoredFile.objects.bulk_create([stored], ignore_conflicts=True)
    return stored


def read(sha256: str) -> bytes:
    """The bytes that were stored, checked against their hash."""
    try:
        with default_storage.open(storage_name(sha256)) as file:
            data = zstandard.decompress(file.read())
    except (FileNotFoundError, zstandard.ZstdError) as error:
        raise InputError(
            f"stored file {sha256[:12]} is missing or damaged; restore it from a backup"
        ) from error
    if hashlib.sha256(data).hexdigest() != sha256:
        raise InputError(f"stored file {sha256[:12]} no longer matches its hash; restore it from a backup")
    return data


def store_all(files: Mapping[str, bytes]) -> dict[str, str]:
    """Hashes by name, to keep in a JSON column."""
    return {name: store(data).sha256 for name, data in files.items()}


def read_all(hashes: Mapping[str, str]) -> dict[str, bytes]:
    return {name: read(sha256) for name, sha256 in hashes.items()}
