"""Where the files of a large upload wait until a view reads them."""

import io
import os
import tempfile
import weakref
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler

from qaplatform import home


class _Spool:
    """A nameless file in the data folder. It ends with its last user, or with the process, however that ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(dir=home.private_dir())  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class _Part(io.RawIOBase):
    """One uploaded file's stretch of a spool."""

    def __init__(self, spool: _Spool, start: int, size: int) -> None:
        self._spool: _Spool | None = spool
        self._start, self._size, self._position = start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if not self._spool:
            raise ValueError("The upload is closed.")
        wanted = memoryview(buffer)[: max(self._size - self._position, 0)]
        count = os.preadv(self._spool.file.fileno(), [wanted], self._start + self._position)
        self._position += count
        return count

    def close(self) -> None:
        self._spool = None
        super().close()


class SpoolingUploadHandler(FileUploadHandler):
    """Keeps all the files of a request in one spool.

    Django's own handler holds a descriptor for each file, under a name in the system's temporary folder.
    """

    _spool: _Spool | None = None

    def new_file(self, *args: Any, **kwargs: Any) -> None:
        super().new_file(*args, **kwargs)
        self._spool = self._spool or _Spool()

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        assert self._spool
        self._spool.file.write(raw_data)

    def file_complete(self, file_size: int) -> UploadedFile:
        assert self._spool
        self._spool.file.flush()
        part = io.BufferedReader(_Part(self._spool, self._spool.file.tell() - file_size, file_size))
        return UploadedFile(
            part, self.file_name, self.content_type, file_size, self.charset, self.content_type_extra
        )

    def upload_complete(self) -> None:
        self._spool = None
