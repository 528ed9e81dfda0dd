import os
import shutil
from datetime import UTC, datetime, time
from pathlib import Path

import pytest
from django.utils import timezone

from apps.deliveries.models import Field, Log
from apps.deliveries.selectors import fields
from apps.deliveries.services.storing import Batch
from apps.dose.models import Case
from apps.files.services import read
from apps.intake import folders, processing, selectors, services
from apps.intake.models import Arrival, Run
from apps.machines.models import Clinic
from apps.scans.demo import SimulatedLinac, scan_file
from apps.scans.models import ScanSet
from ml_engine.simulation.case_files import case_files
from ml_engine.simulation.log_files import imaging_files, save
from ml_engine.simulation.phantoms import small_phantom
from tests.simulated import MONDAY, a_plan, fraction_of, log_of, plan_file

PLAN = a_plan()


def brief(run):
    return {key: count for key, count in run.counts.items() if count and not key.endswith("_files")}


def test_a_night_stores_scores_and_leaves_the_folder_alone(night, tmp_path):
    files = fraction_of(PLAN) | imaging_files(PLAN, MONDAY) | {"notes.docx": b"PK"}
    run = night(files, plan_file(PLAN))
    assert brief(run) == {"received": 4, "treatment_fields": 2, "predicted": 2, "imaging_logs": 1}
    assert (run.outcome, run.counts["other_files"], run.counts["ignored_files"]) == ("Finished", 1, 1)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files | plan_file(PLAN)
    for log in Log.objects.all():
        assert all(read(sha256) == files[name] for name, sha256 in log.files.items())


def test_a_rerun_reads_nothing_and_a_copy_is_a_duplicate(night, monkeypatch):
    night(files := log_of(PLAN))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", lambda path: pytest.fail(f"read {path} again"))
        run = night()
    assert (brief(run), run.counts["unchanged_files"]) == ({}, 2)
    assert brief(night({f"copy {name}": data for name, data in files.items()})) == {
        "received": 1,
        "duplicates": 1,
    }
    assert Field.objects.count() == 1


def test_a_damaged_file_is_rejected_with_its_cause_and_taken_once_it_is_whole(night):
    ((name, data),) = log_of(PLAN, sidecar=False).items()
    run = night({name: data[:-100]}, log_of(PLAN, beam=1))
    assert brief(run) == {"received": 2, "treatment_fields": 1, "predicted": 1, "rejected": 1}
    assert "bytes" in selectors.stuck().get().cause
    assert brief(night()) == {"rejected_earlier": 1}
    assert night({name: data}).counts["treatment_fields"] == 1
    assert not selectors.stuck().exists()


def test_a_file_that_breaks_the_analysis_stops_no_other_and_can_be_retried(
    night, monkeypatch, physicist, run_jobs
):
    prepare = Batch.prepare

    def fragile(batch, machine, files, file_time):
        return 1 / 0 if "Field 1" in next(iter(files)) else prepare(batch, machine, files, file_time)

    with monkeypatch.context() as patch:
        patch.setattr(Batch, "prepare", fragile)
        assert brief(night(fraction_of(PLAN)))["rejected"] == 1
    services.retry(physicist, selectors.stuck().get())
    run_jobs()
    assert (Field.objects.count(), selectors.stuck().count()) == (2, 0)


def test_a_file_still_being_written_waits(night, tmp_path, monkeypatch):
    ((name, data),) = log_of(PLAN, sidecar=False).items()
    with monkeypatch.context() as patch:
        patch.setattr(folders, "SETTLE_S", 60)
        patch.setattr(folders.time, "sleep", lambda seconds: (tmp_path / name).write_bytes(data))
        assert brief(night({name: data[:5000]})) == {"received": 1, "waiting": 1}
    assert brief(night()) == {"received": 1, "treatment_fields": 1, "predicted": 1}
    assert not selectors.stuck().exists()


@pytest.mark.parametrize("first_is_archived", [False, True])
def test_dynalog_a_tonight_and_b_tomorrow_make_one_delivery(night, tmp_path, first_is_archived):
    (a, a_data), (b, b_data) = sorted(log_of(PLAN, dynalog=True).items())
    assert brief(night({a: a_data})) == {"received": 1, "waiting": 1}
    assert selectors.stuck().get().cause == "waiting for its partner"
    assert brief(night()) == {"waiting": 1}
    if first_is_archived:
        (tmp_path / a).unlink()
    assert brief(night({b: b_data})) == {"received": 1, "treatment_fields": 1, "predicted": 1}
    assert (Field.objects.count(), selectors.stuck().count()) == (1, 0)


def test_the_start_of_a_stalled_dynalog_gives_way_to_the_whole(night):
    whole = log_of(PLAN, dynalog=True)
    night({name: b"".join(data.splitlines(keepends=True)[:46]) for name, data in whole.items()})
    assert not fields().get().whole
    night(whole)
    assert fields().get().verdict == "clean"


def test_a_late_sidecar_links_its_log(night):
    files = {f"renamed_20260302090000{name[-4:]}": data for name, data in log_of(PLAN).items()}
    night({name: data for name, data in files.items() if name.endswith(".bin")}, plan_file(PLAN))
    assert Field.objects.get().detail.signature.plan_uid == ""
    night({name: data for name, data in files.items() if name.endswith(".txt")})
    field = Field.objects.get()
    assert (field.plan.uid, field.link, field.detail.signature.plan_uid) == (PLAN.uid, "linked", PLAN.uid)


@pytest.mark.parametrize(
    ("still_a_folder", "cause"), [(False, "No such file"), (True, "Is the share mounted")]
)
def test_an_unreachable_folder_fails_loudly(night, tmp_path, physicist_client, still_a_folder, cause):
    night(log_of(PLAN))
    shutil.rmtree(tmp_path)
    if still_a_folder:
        tmp_path.mkdir()
    run = night()
    assert run.outcome == "Failed"
    assert cause in run.problems[0]
    assert cause in physicist_client.get("/").text


def test_subfolders_links_and_odd_names_are_read(night, tmp_path):
    ((_, data),) = log_of(PLAN, sidecar=False).items()
    save(tmp_path / "2026" / "March", {os.fsdecode(b"M\xfcller.BIN"): data})
    (tmp_path / "2026" / "up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.bin")
    assert brief(night()) == {"received": 1, "treatment_fields": 1, "predicted": 1}
    assert not Log.objects.get().has_own_time


def test_files_of_a_job_that_keeps_failing_are_visibly_rejected(night, monkeypatch):
    def full(arrival_ids):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(processing, "process", full)
        run = night(fraction_of(PLAN))
    assert (run.outcome, run.counts["rejected"]) == ("Failed", 2)
    assert all("No space left" in arrival.cause for arrival in Arrival.objects.all())
    assert (night().counts["treatment_fields"], selectors.stuck().count()) == (2, 0)


def test_the_nightly_run_follows_the_clinics_clock_and_catches_up_once(night, monkeypatch):
    Clinic.objects.create(time_zone="Europe/Berlin", nightly_at=time(2, 30))

    def starts(*moment):
        now = datetime(*moment, tzinfo=UTC)
        monkeypatch.setattr(timezone, "now", lambda: now)
        if run := services.start_if_due():
            Run.objects.filter(pk=run.pk).update(started_at=now)
        return run is not None

    assert starts(2026, 3, 20, 12)
    assert [starts(2026, 3, 21, 1, minute) for minute in (29, 30, 31)] == [False, True, False]
    assert [starts(2026, 3, 28, 15, minute) for minute in (0, 1)] == [True, False]  # after a week's downtime
    assert [starts(2026, 3, 29, hour) for hour in range(4)].count(
        True
    ) == 1  # 02:30 does not exist that night
    assert starts(2026, 10, 24, 12)
    assert [starts(2026, 10, 25, hour, 45) for hour in range(4)].count(True) == 1  # and here comes twice


def test_a_logs_time_is_read_in_the_clinics_zone(night):
    Clinic.objects.create(time_zone="America/New_York")
    night(log_of(PLAN))
    assert Field.objects.get().delivered_at == datetime(2026, 3, 2, 14, tzinfo=UTC)


def test_scans_and_a_case_in_a_watched_folder_reach_their_apps(night):
    scan = scan_file(SimulatedLinac(), MONDAY, 1)
    run = night(case_files(small_phantom()), {"profiles_20260302090000.txt": scan, "broken.mcc": b"?"})
    assert (ScanSet.objects.count(), Case.objects.exclude(suggestions=()).count()) == (1, 1)
    assert run.arrivals.get(name="broken.mcc").state == "rejected"
