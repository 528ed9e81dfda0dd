import pytest
from django.core.files.storage import default_storage
from django.urls import reverse

from apps.audit.models import Entry
from apps.files.services import storage_name
from apps.measurements import selectors, services
from apps.measurements.models import Attachment
from apps.measurements.services import attaching
from ml_engine.errors import InputError
from tests.apps.review.cases import measure
from tests.routes.site import uploads

PAGE = b"<script>alert(1)</script>\r\n\x00\xff"


@pytest.fixture
def result(arrive):
    return measure(arrive(), 98.0)


def test_a_file_comes_back_whole_as_a_download_after_a_correction(result, physicist, physicist_client):
    (file,) = attaching.attach(physicist, result, uploads({'<b>"Übersicht".html': PAGE}))
    corrected = services.correct(physicist, result, "Typo", pass_rate=97.0)
    assert "&lt;b&gt;&quot;Übersicht" in physicist_client.get(corrected.get_absolute_url()).text
    assert attaching.attach(physicist, corrected, uploads({"again.html": PAGE})) == [file]

    sent = physicist_client.get(reverse("measurements:attachment", args=[file.pk]))
    assert sent.content == PAGE
    assert (sent["Content-Type"], sent["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert sent["Content-Disposition"].startswith("attachment")
    assert Entry.objects.values_list("action", "patient").first() == ("data.exported", "007")

    default_storage.delete(storage_name(file.original_id))
    lost = physicist_client.get(reverse("measurements:attachment", args=[file.pk]), follow=True)
    assert "restore it from a backup" in lost.text


def test_past_a_limit_nothing_is_attached(result, physicist, monkeypatch):
    monkeypatch.setattr(attaching, "MAX_ATTACHMENT_BYTES", 4)
    too_many = {f"{number}.txt": str(number).encode() for number in range(attaching.MAX_ATTACHMENTS + 1)}
    for files in ({"a": b"1234", "b": b"12345"}, {"a": b"1", "b": b""}, too_many):
        with pytest.raises(InputError, match="Nothing was attached"):
            attaching.attach(physicist, result, uploads(files))
    assert not Attachment.objects.exists()


def test_a_withdrawn_file_stays_and_a_withdrawn_result_takes_none(result, physicist):
    (file,) = attaching.attach(physicist, result, uploads({"a.pdf": PAGE}))
    attaching.withdraw(physicist, file, "Another patient's")
    with pytest.raises(InputError, match="already"):
        attaching.withdraw(physicist, file, "Twice")
    assert selectors.attachments([result]).get().reason == "Another patient's"
    services.withdraw(physicist, result, "Wrong plan")
    with pytest.raises(InputError, match="withdrawn"):
        attaching.attach(physicist, result, uploads({"b.pdf": b"1"}))
