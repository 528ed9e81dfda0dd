"""Where the store is. The settings import this, so it imports nothing of Django's."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ml_engine.errors import InputError
from qaplatform import home


def _bucket(location: str) -> dict[str, Any]:
    if not find_spec("storages"):
        raise InputError("An S3 store needs the package's s3 extra: see docs/installation.md.")
    # All stated, so that patients' files never go wherever the machine's own AWS settings point.
    names = {"endpoint_url": "ENDPOINT", "access_key": "ACCESS_KEY", "secret_key": "SECRET_KEY"}
    options = {option: home.configured(f"QAPLATFORM_S3_{name}") for option, name in names.items()}
    if missing := [f"QAPLATFORM_S3_{name}" for option, name in names.items() if not options[option]]:
        raise InputError(f"An S3 store needs {', '.join(missing)}.")
    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    return options | {
        "bucket_name": bucket,
        "location": prefix.strip("/"),
        "region_name": os.environ.get("QAPLATFORM_S3_REGION", "us-east-1"),
    }


def storage_settings() -> dict[str, Any]:
    location = os.environ.get("QAPLATFORM_FILES", "")
    if location.startswith("s3://"):
        return {"BACKEND": "apps.files.s3.BucketStorage", "OPTIONS": _bucket(location)}
    folder = Path(location).expanduser().resolve() if location else home.data_dir() / "files"
    return {"BACKEND": "apps.files.storage.DurableStorage", "OPTIONS": {"location": folder}}
