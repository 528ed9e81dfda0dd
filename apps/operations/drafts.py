"""Writes a backup's file so that a process which is killed leaves none of it behind."""

import errno
import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from apps.files.storage import sync_folder

NAME = ".qaplatform-draft-{}"


class Draft:
    """A file for its owner alone, which has no name until it is whole.

    Shares cannot hold a file without a name. There it has a hidden one, and is locked while its writer lives.
    """

    def __init__(self, folder: Path) -> None:
        self.hidden = folder / NAME.format(secrets.token_hex(8))
        try:
            handle = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
                raise
            handle = os.open(self.hidden, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        self.file: IO[bytes] = os.fdopen(handle, "wb")
        with suppress(OSError):  # where nothing can be locked, nothing is taken for abandoned either
            fcntl.flock(handle, fcntl.LOCK_EX)

    def publish(self, path: Path) -> None:
        self.file.flush()
        os.fsync(handle := self.file.fileno())
        if not self.hidden.exists():
            # Given a folder's handle, which an absolute path overrides, Python links what the path points to.
            os.link(f"/proc/self/fd/{handle}", self.hidden, src_dir_fd=handle)
        self.hidden.replace(path)
        sync_folder(path.parent)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(NAME.format("*")):
        with suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


@contextmanager
def draft_in(folder: Path) -> Iterator[Draft]:
    """A draft that vanishes unless it is published. Those that killed writers left on a share go first."""
    _remove_abandoned(folder)
    draft = Draft(folder)
    try:
        with draft.file:
            yield draft
    finally:
        draft.hidden.unlink(missing_ok=True)
