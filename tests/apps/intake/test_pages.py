from django.core.files.uploadedfile import SimpleUploadedFile

from apps.audit.models import Entry
from apps.deliveries.models import Field
from apps.intake.models import Arrival
from tests.simulated import a_plan, log_of


def upload(client, files, **data):
    uploads = [SimpleUploadedFile(name, content) for name, content in files.items()]
    return client.post("/intake/upload/", {"uploads": uploads, **data})


def test_logs_are_not_taken_without_their_machine(physicist_client, machine):
    assert "Choose the machine" in upload(physicist_client, log_of(a_plan())).text
    assert not Arrival.objects.exists()


def test_an_upload_takes_the_good_and_names_the_bad(physicist_client, machine, run_jobs):
    files = log_of(a_plan()) | {"holiday.jpg": b"\xff\xd8", "empty.bin": b""}
    page = upload(physicist_client, files, machine=machine.pk)["Location"]
    run_jobs()
    text = physicist_client.get(page).text
    assert Field.objects.count() == 1
    assert "it is not a linac log" in text
    assert "the file is empty" in text


def test_a_dismissed_file_leaves_today_and_enters_the_trail(physicist_client, send):
    send({"a.bin": b"nonsense", "b.bin": b"more nonsense"})
    assert "2 files rejected" in physicist_client.get("/").text
    arrival = Arrival.objects.first()
    physicist_client.post(f"/intake/files/{arrival.pk}/dismiss/", {"reason": "Service files", "alike": "on"})
    assert "files rejected" not in physicist_client.get("/").text
    assert (
        list(Entry.objects.filter(action="file.dismissed").values_list("reason", flat=True))
        == ["Service files"] * 2
    )
