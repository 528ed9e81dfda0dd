"""Encrypts backups to a public key, in the age format. The platform never keeps the private key."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

import pyrage

from ml_engine.errors import InputError

PublicKey: TypeAlias = pyrage.x25519.Recipient
PrivateKey: TypeAlias = pyrage.x25519.Identity
SUFFIX = ".age"
MAGIC = b"age-encryption.org/v1\n"
MAX_KEY_FILE_BYTES = 2**16


def read_private_key(path: Path) -> PrivateKey:
    """Read the key from a file as ``age-keygen`` writes it, with one key and any comments."""
    with path.open(errors="replace") as file:
        lines = [line.strip() for line in file.read(MAX_KEY_FILE_BYTES).splitlines()]
    try:
        (key,) = (line for line in lines if line and not line.startswith("#"))
        return PrivateKey.from_str(key)
    except (ValueError, pyrage.IdentityError):  # its message could quote the key
        raise InputError(f"{path} must hold one private key, which begins with AGE-SECRET-KEY-1.") from None


def is_encrypted(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def encrypt(content: bytes, key: PublicKey) -> bytes:
    return pyrage.encrypt(content, [key])


def decrypt(content: bytes, key: PrivateKey) -> bytes | None:
    """The clear bytes, or None if they are damaged or were encrypted to another key."""
    try:
        return pyrage.decrypt(content, [key])
    except pyrage.DecryptError:
        return None


class _Output:
    """Keeps the error of a failed write, since pyrage says nothing when its last write fails."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.flush = file, file.flush
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self.error = error
            raise


def _pump(transform: Callable[..., None], source: IO[bytes], target: IO[bytes], key: object) -> None:
    output = _Output(target)
    try:
        transform(source, output, [key])
    finally:
        if output.error:
            raise output.error


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


@contextmanager
def _meanwhile(work: Callable[[], None], our_end: IO[bytes]) -> Iterator[IO[bytes]]:
    """pyrage only copies one stream to another, so it works in a thread at the far end of a pipe."""
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(work)
        try:
            with our_end:
                yield our_end
        finally:  # at our end its failure looks like a broken pipe or an early end, so its cause replaces that
            outcome.result()


def encrypting(target: IO[bytes], key: PublicKey) -> AbstractContextManager[IO[bytes]]:
    """A stream whose bytes reach the target encrypted, and no disk in the clear."""
    theirs, ours = _pipe()

    def work() -> None:
        with theirs:
            _pump(pyrage.encrypt_io, theirs, target, key)

    return _meanwhile(work, ours)


def decrypting(source: IO[bytes], key: PrivateKey) -> AbstractContextManager[IO[bytes]]:
    """A stream of the source's clear bytes."""
    ours, theirs = _pipe()

    def work() -> None:
        try:
            with suppress(BrokenPipeError), theirs:  # the reader need not read to the end
                _pump(pyrage.decrypt_io, source, theirs, key)
        except pyrage.DecryptError as error:
            raise InputError("it was encrypted to another key, or its beginning is damaged") from error
        except OSError as error:
            raise InputError(f"it is damaged or cut short ({error})") from error

    return _meanwhile(work, ours)
