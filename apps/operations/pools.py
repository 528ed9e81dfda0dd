"""The folder of originals that the backups in one folder share, so that each original is copied once."""

import hashlib
from contextlib import suppress
from pathlib import Path

from django.core.files.base import ContentFile

from apps.files import services as files
from apps.files.storage import DurableStorage
from apps.operations import encryption
from apps.operations.archive import ORIGINALS
from apps.operations.encryption import PrivateKey, PublicKey
from ml_engine.errors import InputError


class Pool:
    """Originals as the store keeps them: compressed, and named by hash."""

    SUFFIX = ".zst"

    def __init__(self, folder: Path) -> None:
        self.folder, self._storage = folder, DurableStorage(location=folder)

    def hashes(self) -> set[str]:
        return {path.name.removesuffix(self.SUFFIX) for path in self.folder.glob(f"??/*{self.SUFFIX}")}

    def put(self, sha256: str, packed: bytes) -> None:
        files.put(sha256, packed, self._storage)

    def intact_copy(self, sha256: str) -> bytes | None:
        """The compressed original, or None if it is missing or damaged, or cannot be decrypted here."""
        return files.intact_copy(sha256, self._storage)

    def is_sound(self, sha256: str) -> bool:
        return self.intact_copy(sha256) is not None


class EncryptedPool(Pool):
    """Each original has its encrypted file's checksum beside it, so rot shows without the private key."""

    SUFFIX = Pool.SUFFIX + encryption.SUFFIX

    def __init__(self, folder: Path, public_key: PublicKey, private_key: PrivateKey | None) -> None:
        super().__init__(folder)
        self._public_key, self._private_key = public_key, private_key

    def _names(self, sha256: str) -> tuple[str, str]:
        name = files.storage_name(sha256) + encryption.SUFFIX
        return name, f"{name}.sha256"

    def _read(self, name: str) -> bytes:
        with suppress(OSError):
            return (self.folder / name).read_bytes()
        return b""

    def put(self, sha256: str, packed: bytes) -> None:
        name, checksum_name = self._names(sha256)
        encrypted = encryption.encrypt(packed, self._public_key)
        self._storage.save(checksum_name, ContentFile(hashlib.sha256(encrypted).hexdigest().encode()))
        self._storage.save(name, ContentFile(encrypted))

    def intact_copy(self, sha256: str) -> bytes | None:
        name, _ = self._names(sha256)
        if self._private_key and (packed := encryption.decrypt(self._read(name), self._private_key)):
            with suppress(InputError):
                files.unpack(packed, sha256)
                return packed
        return None

    def is_sound(self, sha256: str) -> bool:
        if self._private_key:
            return super().is_sound(sha256)
        encrypted, checksum = map(self._read, self._names(sha256))
        return hashlib.sha256(encrypted).hexdigest().encode() == checksum


def pool_in(folder: Path, public_key: PublicKey | None = None, private_key: PrivateKey | None = None) -> Pool:
    """The pool of originals in a backup folder. Each key has its own, so that no backup ever needs two."""
    public_key = private_key.to_public() if private_key else public_key
    if public_key is None:
        return Pool(folder / ORIGINALS)
    return EncryptedPool(folder / f"{ORIGINALS}-{str(public_key)[-8:]}", public_key, private_key)
