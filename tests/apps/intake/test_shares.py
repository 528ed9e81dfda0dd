"""Shares that vanish or hang."""

import shutil
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from django.db.models import F
from django.utils import timezone

from apps.dashboard.completeness import Completeness
from apps.intake import selectors, services
from apps.intake.models import Arrival, Folder, Run
from apps.jobs import runner
from apps.jobs.models import Job
from ml_engine.simulation.log_files import save
from tests.pages import open_form

# Any files will do, and these need no analysis.
FILES = {"a.docx": b"1", "b.docx": b"22"}


@pytest.fixture
def share(night, tmp_path):
    """A subfolder, named as patients' are, that has been read."""
    save(share := tmp_path / "linacs" / "Doe", FILES)
    night({"other.docx": b"3"})
    return share


def empty(folder):
    for path in folder.iterdir():
        path.unlink()
    (folder / ".mountpoint").touch()


def unlink(folder):
    shutil.rmtree(folder)
    folder.symlink_to(folder.with_name("unmounted"))


def notices():
    return " ".join(notice.text for notice in Completeness().notices if notice.is_gap)


@pytest.mark.parametrize("vanish", [empty, shutil.rmtree, unlink])
def test_a_share_that_vanishes_below_the_folder_fails_every_run_and_is_not_forgotten(
    night, share, tmp_path_factory, vanish
):
    copy = shutil.copytree(share, tmp_path_factory.mktemp("away") / "copy")
    vanish(share)
    assert [night().outcome for _ in range(2)] == ["Failed"] * 2
    assert "Is the share mounted?" in notices() and "Doe" not in notices()
    share.unlink() if share.is_symlink() else shutil.rmtree(share, ignore_errors=True)
    copy.rename(share)
    run = night()
    assert (run.outcome, run.counts["unchanged_files"], run.counts["ignored_files"]) == ("Finished", 3, 0)


def test_time_alone_does_not_end_the_alarm(night, tmp_path):
    save(tmp_path / "share", FILES)
    night({"other.docx": b"3"})
    shutil.rmtree(tmp_path / "share")
    night()
    Arrival.objects.update(received_at=F("received_at") - timedelta(days=90))
    assert night().outcome == "Failed"


def test_tidying_up_raises_no_alarm(night, share, tmp_path):
    (share / "a.docx").unlink()
    assert night().outcome == "Finished"
    archive = share.rename(tmp_path / "archive")
    assert night().outcome == "Finished"
    Arrival.objects.update(received_at=F("received_at") - timedelta(days=31))
    shutil.rmtree(archive)
    assert night().outcome == "Finished"


def test_an_administrator_confirms_that_files_were_taken_away(night, share, admin_client, run_jobs):
    empty(share)
    night()
    url = f"/intake/folders/{Folder.objects.get().pk}/missing/"
    assert "/linacs/</li>" in admin_client.get(url).text
    open_form(admin_client, url).submit(reason="Archived")
    run_jobs()
    assert (Run.objects.first().outcome, Folder.objects.get().problem) == ("Finished", "")


@pytest.fixture
def hanging(night, tmp_path, monkeypatch):
    """Reading a file's content never returns, as on a share whose server is gone."""
    save(tmp_path, {"a.trf": b"?"})
    answer, read_bytes = threading.Event(), Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: answer.wait(20) if path.suffix == ".trf" else read_bytes(path)
    )
    monkeypatch.setattr("apps.intake.shares.ANSWER_POLL_S", 0.01)
    yield
    answer.set()


def test_a_share_that_hangs_fails_the_run_and_frees_the_worker(night, hanging, monkeypatch):
    monkeypatch.setattr("apps.intake.shares.ANSWER_TIMEOUT_S", 0.5)
    assert night().outcome == "Failed"
    assert "gave no answer" in notices()


def test_a_reading_that_waits_for_its_share_can_be_cancelled(night, hanging, physicist, monkeypatch):
    from apps.jobs.handlers import Context
    from apps.jobs.services import cancel

    def report(context, fraction, message, report=Context.report):
        if message.startswith("Waiting") and not Job.objects.get().cancel_asked:
            cancel(physicist, context.job)
        report(context, fraction, message)

    monkeypatch.setattr(Context, "report", report)
    assert night().problems == ["Cancelled: Read a folder"]


def test_a_reading_whose_worker_is_frozen_shows_and_can_be_cancelled(
    night, physicist_client, django_capture_on_commit_callbacks
):
    run, long_ago = services.run_now(None), timezone.now() - timedelta(hours=3)
    Job.objects.update(state="running", attempts=1, started_at=timezone.now())
    assert "stopped making progress" not in notices() and not selectors.is_behind()
    Job.objects.update(started_at=long_ago)
    Run.objects.update(started_at=long_ago)
    assert "stopped making progress: Read a folder" in notices() and selectors.is_behind()
    job = Job.objects.get()
    assert job.get_absolute_url() in physicist_client.get(run.get_absolute_url()).text
    with django_capture_on_commit_callbacks(execute=True):
        open_form(physicist_client, job.get_absolute_url(), "Cancel").submit()
    assert Run.objects.get().outcome == "Failed"
    assert services.run_now(None) != run


def test_a_paused_installation_reads_no_folder_until_it_is_resumed(night, physicist_client):
    from apps.jobs.models import Standby

    services.run_now(None)
    Standby.objects.create()
    runner.run(Job.objects.get().pk)
    assert (Job.objects.get().state, services.start_if_due()) == ("queued", None)
    assert "is paused" in physicist_client.post("/intake/runs/now/", follow=True).text
    Standby.objects.all().delete()
    assert night().outcome == "Finished"
