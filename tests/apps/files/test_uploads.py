import io
import os
import random
import zipfile
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from qaplatform import home


def open_files():
    with os.scandir("/proc/self/fd") as descriptors:
        return {os.readlink(one.path) for one in descriptors if Path(one.path).is_file()}  # noqa: PTH115


@pytest.fixture
def posted(rf, settings):
    settings.FILE_UPLOAD_HANDLERS = ["apps.files.uploads.SpoolingUploadHandler"]
    return lambda files: rf.post("/", {"uploads": [SimpleUploadedFile(*file) for file in files.items()]})


def test_800_files_share_one_nameless_file_in_the_data_folder(posted):
    draw = random.Random(1)
    files = {f"{number}.bin": draw.randbytes(draw.choice([0, 1, 4000, 70_000])) for number in range(800)}
    request, before = posted(files), open_files()
    uploads = request.FILES.getlist("uploads")
    (spool,) = open_files() - before
    assert spool.startswith(str(home.data_dir())) and spool.endswith("(deleted)")
    assert {file.name: file.read() for file in reversed(uploads)} == files
    assert [(file.size, b"".join(file.chunks())) for file in uploads] == [(len(d), d) for d in files.values()]
    request.close()
    assert spool not in open_files()


def test_a_zip_between_other_files_can_be_read_from_its_end(posted):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("inside", b"content")
    request = posted({"before": b"1" * 99, "case.zip": packed.getvalue(), "after": b"2" * 99})
    assert zipfile.ZipFile(request.FILES.getlist("uploads")[1]).read("inside") == b"content"
