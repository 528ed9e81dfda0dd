"""The store of originals in an S3 bucket."""

import base64
import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.core.files.base import ContentFile, File
from storages.backends.s3 import S3Storage

CLIENT = Config(
    # By default boto3 adds CRC trailers, which many stores other than Amazon's reject.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    defaults_mode="legacy",  # "auto" would ask the cloud's metadata address
)
# For each of botocore's variables: its key in a file, its environment variable, its default and its type.
WITHOUT_AWS_FILES = {
    "profile": (None, None, None, None),
    "config_file": (None, None, os.devnull, None),
    "credentials_file": (None, None, os.devnull, None),
}


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise ConnectionError(errno.ECONNABORTED, f"The S3 store failed: {error}") from error


class BucketStorage(S3Storage):
    """Fails as a disk does, so that an outage is tried again and not blamed on the file."""

    def __init__(self, **options: Any) -> None:
        super().__init__(client_config=CLIENT, session_profile=None, **options)

    def _create_session(self) -> boto3.Session:
        """Make a session with our keys alone. The base class would add the machine's token and profile."""
        session = botocore.session.Session(WITHOUT_AWS_FILES)
        session.set_credentials(self.access_key, self.secret_key)
        return boto3.Session(botocore_session=session)

    def _open(self, name: str, mode: str = "rb") -> File:
        with _as_os_errors():  # one request, where the base class makes three
            try:
                return ContentFile(self.bucket.Object(self._normalize_name(name)).get()["Body"].read(), name)
            except self.bucket.meta.client.exceptions.NoSuchKey as error:
                raise FileNotFoundError(name) from error

    def _save(self, name: str, content: File) -> str:
        body = b"".join(content.chunks())
        # The one checksum that every store knows, so that it refuses an upload which was damaged on the way.
        md5 = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
        with _as_os_errors():
            self.bucket.Object(self._normalize_name(name)).put(Body=body, ContentMD5=md5)
        return name
