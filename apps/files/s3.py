import errno
from collections.abc import Iterator
from contextlib import contextmanager

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError
from django.core.files.base import ContentFile, File
from storages.backends.s3 import S3Storage


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise ConnectionError(errno.ECONNABORTED, f"The S3 store failed: {error}") from error


class BucketStorage(S3Storage):
    """Fails as a disk does, so that an outage is tried again and not blamed on the file."""

    def _open(self, name: str, mode: str = "rb") -> File:
        with _as_os_errors():  # one request, where the base class makes three
            try:
                return ContentFile(self.bucket.Object(self._normalize_name(name)).get()["Body"].read(), name)
            except self.bucket.meta.client.exceptions.NoSuchKey as error:
                raise FileNotFoundError(name) from error

    def _save(self, name: str, content: File) -> str:
        with _as_os_errors():
            return super()._save(name, content)
