import errno
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from django.core.files import File
from django.core.files.storage import FileSystemStorage

RESERVE_BYTES = 128 * 2**20


def require_free_space(folder: Path, size_bytes: int) -> None:
    """Raise OSError before the disk is full. PostgreSQL may share it, and must be able to record that."""
    if shutil.disk_usage(folder).free - size_bytes < RESERVE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def require_folder(folder: Path) -> None:
    """Raise OSError if a folder that was in use is gone.

    It is not made again: if it lay on a share, its new files would vanish when that is mounted.
    """
    if not folder.is_dir():
        raise OSError(errno.ENODEV, "The folder is gone; see that it is mounted, or create it", str(folder))


def sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, so that a new or renamed file survives a power cut."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


class DurableStorage(FileSystemStorage):
    """A folder in which a file is either whole and on disk, or absent."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_overwrite=True, **options)  # a name is a hash, so the content is the same

    def _save(self, name: str, content: File) -> str:
        root, path = Path(self.location), Path(self.path(name))
        if not path.parent.is_dir():
            root.mkdir(mode=0o700, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            sync_folder(root)
        require_free_space(root, content.size)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
            draft = Path(folder, "file")
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                file.writelines(content.chunks())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        sync_folder(path.parent)
        return name
