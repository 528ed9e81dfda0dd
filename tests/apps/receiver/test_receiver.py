"""The receiver on loopback, with DCMTK's storescu and echoscu as the planning system."""

import io
import os
import shutil
import socket
import subprocess
import sys
import time
from datetime import timedelta

import pydicom
import pytest
from django.core.files.storage import default_storage
from django.db.models import F
from django.db.models.functions import Now

from apps.audit.models import Entry
from apps.dashboard.completeness import Completeness
from apps.dose.models import Case
from apps.files.services import read, storage_name, store
from apps.intake.models import Arrival, Run
from apps.jobs import runner
from apps.jobs.models import Job
from apps.plans.models import Plan
from apps.receiver import scp, selectors, services
from apps.receiver.daemon import Daemon
from apps.receiver.models import Incoming, Listener, Pulse, Sender
from ml_engine.simulation.case_files import case_files
from ml_engine.simulation.phantoms import small_phantom
from ml_engine.simulation.plan_file import plan_bytes
from tests.pages import open_form
from tests.servers import free_port
from tests.simulated import a_plan

# Not from PATH, where pynetdicom's programs of the same names may come first.
STORESCU, ECHOSCU = (shutil.which(name, path=os.defpath) for name in ("storescu", "echoscu"))
pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(not (STORESCU or os.environ.get("CI")), reason="DCMTK is not installed"),
]
PLAN = {"plan.dcm": plan_bytes(a_plan())}


@pytest.fixture
def listener():
    Sender.objects.create(name="Planning", ae_title="TPS", address="127.0.0.1")
    return Listener.objects.create(enabled=True, address="127.0.0.1", port=free_port())


@pytest.fixture
def daemon(listener):
    daemon = Daemon()
    daemon.step()
    yield daemon
    daemon.close()


@pytest.fixture
def storescu(listener, tmp_path):
    """Returns what it printed. With no files, it sends an echo."""

    def storescu(files, *options, calling="TPS", called="QAPLATFORM"):
        for name, data in files.items():
            (tmp_path / name).write_bytes(data)
        command = [STORESCU if files else ECHOSCU, "-v", "-aet", calling, "-aec", called, *options]
        done = subprocess.run(
            [*command, "127.0.0.1", str(listener.port), *files],
            cwd=tmp_path,
            env={**os.environ, "TCP_NODELAY": "1"},
            capture_output=True,
            text=True,
            timeout=60,
        )
        return done.stdout + done.stderr

    return storescu


def pause():
    Incoming.objects.update(received_at=F("received_at") - services.QUIET)


def changed(data, **elements):
    dataset, written = pydicom.dcmread(io.BytesIO(data)), io.BytesIO()
    dataset.update(elements)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.save_as(written)
    return written.getvalue()


def test_a_plan_that_is_sent_reaches_the_worklist_once(daemon, storescu, run_jobs):
    for state in ("stored", "duplicate"):
        assert "Store Response (Success)" in storescu(PLAN)
        pause()
        daemon.step()
        run_jobs()
        assert Arrival.objects.first().state == state
    assert Plan.objects.get().review.status
    assert Entry.objects.filter(action="run.started").first().details["ae_title"] == "TPS"


def test_an_export_is_one_run_even_with_an_association_for_each_slice(daemon, storescu):
    files = list(case_files(small_phantom()).items())
    for some in ([one] for one in files[:3]):
        storescu(dict(some))
    assert storescu(dict(files[3:])).count("(Success)") == len(files) - 3
    pause()
    Incoming.objects.filter(pk=Incoming.objects.last().pk).update(received_at=Now() + services.QUIET)
    assert services.queue_received_files() == []  # it is still sending
    Incoming.objects.update(received_at=Now() - services.QUIET)
    daemon.step()
    stored = {name: sha256 for one in Run.objects.get().arrivals.all() for name, sha256 in one.files.items()}
    assert len(stored) == len(files)
    for _, data in files:
        sent = pydicom.dcmread(io.BytesIO(data))
        kept = pydicom.dcmread(io.BytesIO(read(stored[f"{sent.SOPInstanceUID}.dcm"])))
        assert (kept.Modality, kept.get("PixelData")) == (sent.Modality, sent.get("PixelData"))
    for job in Job.objects.filter(kind="intake.process").order_by("pk"):
        runner.run(job.pk)
    assert Case.objects.count() == 1
    assert not Arrival.objects.filter(state="rejected").exists()


@pytest.mark.parametrize(
    ("sop_class", "is_taken"),
    [
        (scp.VARIAN_RT_PLAN, True),
        (pydicom.uid.RTBeamsTreatmentRecordStorage, True),
        (pydicom.uid.RTTreatmentSummaryRecordStorage, True),
        (pydicom.uid.RTImageStorage, True),
        (pydicom.uid.MRImageStorage, False),
    ],
)
def test_only_the_kinds_that_the_platform_uses_are_taken(daemon, listener, tmp_path, sop_class, is_taken):
    (path := tmp_path / "file.dcm").write_bytes(changed(PLAN["plan.dcm"], SOPClassUID=sop_class))
    titles = ["-aet", "TPS", "-aec", "QAPLATFORM"]
    # storescu will not send a private class.
    subprocess.run(["dcmsend", "--no-uid-checks", *titles, "127.0.0.1", str(listener.port), path], timeout=60)
    assert Incoming.objects.exists() == is_taken


def test_a_compressed_ct_is_kept_as_it_was_sent(daemon, storescu, tmp_path):
    (plain := tmp_path / "plain.dcm").write_bytes(case_files(small_phantom())["CT.000.dcm"])
    subprocess.run(["dcmcjpeg", plain, packed := tmp_path / "packed.dcm"], check=True, timeout=60)
    assert "Store Response (Success)" in storescu({"ct.dcm": packed.read_bytes()}, "--propose-lossless")
    kept = pydicom.dcmread(io.BytesIO(read(Incoming.objects.get().file_id)))
    assert kept.file_meta.TransferSyntaxUID == pydicom.uid.JPEGLosslessSV1
    assert kept.PixelData == pydicom.dcmread(packed).PixelData


def test_a_confirmed_file_outlives_the_receiver(daemon, storescu):
    storescu(PLAN)
    daemon.close()
    Listener.objects.update(enabled=False)
    pause()
    runner.tick()
    assert (Arrival.objects.count(), Incoming.objects.count()) == (1, 0)


def test_a_file_that_cannot_be_stored_is_not_confirmed(daemon, storescu, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("apps.files.storage.DurableStorage._save", full)
        assert "Refused: OutOfResources" in storescu(PLAN)
    assert not Incoming.objects.exists()
    assert "(Success)" in storescu(PLAN)


def test_a_file_is_not_confirmed_on_the_strength_of_a_damaged_copy(daemon, storescu):
    storescu(PLAN)
    sha256 = Incoming.objects.get().file_id
    default_storage.delete(storage_name(sha256))
    assert "(Success)" not in storescu(PLAN) or read(sha256)


def test_the_size_limit_is_for_each_file(daemon, storescu, monkeypatch):
    size = len(PLAN["plan.dcm"])
    monkeypatch.setattr(scp, "MAX_FILE_BYTES", size + 30_000)
    assert storescu(PLAN, "--repeat", "4", "--required").count("(Success)") == 4
    large = changed(PLAN["plan.dcm"], EncapsulatedDocument=bytes(100_000))
    assert "(Success)" not in storescu({"large.dcm": large})
    daemon.step()
    assert "larger than" in Pulse.objects.get().refusal


@pytest.mark.parametrize(
    ("titles", "address", "words"),
    [
        ({"calling": "OTHER"}, "127.0.0.1", "OTHER at 127.0.0.1: that AE title is not listed"),
        ({"calling": "ELSEWHERE"}, "127.0.0.1", "that AE title is not listed for that address"),
        ({"called": "ARCHIVE"}, "127.0.0.1", "it called ARCHIVE, not QAPLATFORM"),
        ({}, "127.0.0.2", "127.0.0.1: no sender is listed at that address"),
    ],
)
def test_others_are_refused_and_audited_once(daemon, storescu, titles, address, words):
    Sender.objects.update(address=address)
    Sender.objects.create(name="Other", ae_title="ELSEWHERE", address="127.0.0.3")
    daemon.step()
    for _ in range(2):
        assert "Association Accepted" not in storescu(PLAN, **titles)
        daemon.step()
    assert words in Entry.objects.get(action="dicom.refused").summary
    assert not Incoming.objects.exists()


def test_a_sender_that_was_just_barred_stores_nothing(daemon, storescu):
    Sender.objects.update(allowed=False)
    assert "(Success)" not in storescu(PLAN)
    assert not Incoming.objects.exists()


def test_bytes_that_are_not_dicom_do_not_stop_it(daemon, listener, storescu):
    for junk in (b"", b"GET / HTTP/1.1\r\n\r\n", b"\x01\x00\xff\xff\xff\xff", b"\x01\x00\x00\x00\x00\x02ab"):
        with socket.create_connection(("127.0.0.1", listener.port)) as wire:
            wire.sendall(junk)
    assert "(Success)" in storescu({})


def test_it_is_off_until_configured_and_in_the_demo(settings):
    assert selectors.why_off() == "It is switched off."
    Listener.objects.create(enabled=True, address="127.0.0.1", port=free_port())
    assert selectors.why_off() == "No sender is listed."
    Sender.objects.create(name="Planning", ae_title="TPS", address="127.0.0.1")
    settings.DEMO = True
    Daemon().step()
    socket.create_server(("127.0.0.1", Listener.objects.get().port)).close()  # it is still free


def test_today_says_when_it_should_listen_and_does_not(listener):
    def notices():
        return [notice.text for notice in Completeness().notices if "DICOM" in notice.text and notice.is_gap]

    assert notices() == ["The DICOM receiver is not listening. Its process is not running."]
    daemon = Daemon()
    with socket.create_server(("127.0.0.1", listener.port)):
        daemon.step()
        assert "already in use" in notices()[0]
    daemon.step()
    daemon.close()
    assert notices() == []


def test_the_command_follows_the_settings_page(listener, storescu, client, make_user):
    def soon(called, answers):
        deadline_s = time.monotonic() + 60
        while ("(Success)" in storescu({}, called=called)) != answers:
            assert time.monotonic() < deadline_s
            time.sleep(0.3)

    client.force_login(make_user("admin", "administrator"))
    form = {"ae_title": "PHYSICS", "address": "127.0.0.1", "port": listener.port}
    command = [sys.executable, "-m", "django", "receive_dicom", "--settings=qaplatform.settings"]
    with subprocess.Popen(command) as process:
        try:
            soon("QAPLATFORM", True)
            assert "Listening" in client.post("/dicom/change/", form | {"enabled": "on"}, follow=True).text
            soon("PHYSICS", True)
            client.post("/dicom/change/", form)
            soon("PHYSICS", False)
        finally:
            process.terminate()


@pytest.mark.parametrize("wrong", [{"ae_title": "A\\B"}, {"ae_title": "Ä"}, {"address": "tps.example"}, {}])
def test_a_sender_that_is_wrong_or_listed_is_not_added(listener, client, make_user, wrong):
    client.force_login(make_user("admin", "administrator"))
    form = {"name": "Planning", "ae_title": "TPS", "address": "127.0.0.1"}
    assert client.post("/dicom/senders/add/", form | wrong).context["form"].errors


def test_the_buttons_switch_it_on_and_off(client, make_user):
    client.force_login(make_user("admin", "administrator"))
    for label, enabled in (("Switch on", True), ("Switch off", False)):
        button = open_form(client, "/dicom/", label)
        button.submit(), button.submit()
        assert selectors.listener().enabled is enabled


def test_a_clock_that_was_ahead_holds_up_no_file_and_hides_no_dead_receiver(daemon):
    Incoming.objects.create(sender=Sender.objects.get(), file=store(b"?"), name="1.dcm")
    next_year = Now() + timedelta(days=365)
    Incoming.objects.update(received_at=next_year), Pulse.objects.update(at=next_year)
    assert (len(services.queue_received_files()), selectors.problem()) == (1, "Its process is not running.")
