import hashlib
import io
import json
import random
import shutil
import tarfile
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.utils import timezone

from apps.audit.services import record
from apps.files import services as files
from apps.jobs.models import Job, Worker
from apps.operations import archive, checker, restoring, selectors, services
from apps.operations.models import Chore
from ml_engine.errors import InputError
from ml_engine.progress import silent
from qaplatform import home
from qaplatform.commands import restore
from qaplatform.launcher import installation
from tests.apps.operations.helpers import MANIFEST, committed, stored
from tests.support import owner_connection


def problems():
    return dict(selectors.SystemStatus().problems)


@committed
def test_the_schedule_backs_up_then_checks_once_and_keeps_the_newest(settings, monkeypatch, run_jobs):
    settings.BACKUPS_KEPT = 2
    settings.BACKUP_DIR.mkdir()
    for name in (
        "nightly-20200101T04Z",
        "nightly-20200102T04Z",
        "nightly-20200102T09Z",
        "before-upgrade-2020",
        "mine",
    ):
        (settings.BACKUP_DIR / f"{name}.tar").touch()
        details = {"path": f"/where/it/was/{name}.tar"}
        Chore.objects.create(kind="backup", started_at=timezone.now(), details=details)
    sha256, _ = stored(b"a log")
    monkeypatch.setattr(selectors, "installed_at", timezone.now)
    services.start_if_due()
    assert not Job.objects.exists()

    monkeypatch.setattr(selectors, "installed_at", lambda: timezone.now() - timedelta(days=8))
    for _ in range(3):
        services.start_if_due()
        services.start_if_due()
        run_jobs()
    assert list(Chore.objects.values_list("kind", "problem"))[:-5] == [("check", ""), ("backup", "")]
    *kept, newest = sorted(settings.BACKUP_DIR.glob("*.tar"))
    assert [path.stem for path in kept] == ["before-upgrade-2020", "mine", "nightly-20200102T09Z"]
    assert sha256 in restoring.Backup(newest, silent).manifest.beside
    shutil.rmtree(settings.BACKUP_DIR / "originals")
    with pytest.raises(InputError, match="needs the folder 'originals'"):
        restoring.Backup(newest, silent)


@committed
def test_a_new_installation_leaves_the_backups_of_the_one_that_was_lost(settings):
    settings.BACKUPS_KEPT = 1
    settings.BACKUP_DIR.mkdir()
    theirs = [
        settings.BACKUP_DIR / f"nightly-{day}T00Z.tar" for day in ("20200101", f"{timezone.now():%Y%m%d}")
    ]
    for path in theirs:
        path.touch()
    assert not services.back_up(silent).problem
    assert all(path.exists() for path in theirs)


@committed
def test_a_backup_that_lacks_an_original_does_not_replace_one_that_has_it(tmp_path):
    _, original = stored(b"soon lost")
    call_command("backup", path := tmp_path / "qa.tar")
    good = path.read_bytes()
    original.unlink()
    with pytest.raises(InputError, match=r"all else is in .*qa\.incomplete\.tar"):
        call_command("backup", path, "--replace")
    assert path.read_bytes() == good
    assert archive.read_manifest(tmp_path / "qa.incomplete.tar")


@committed
def test_a_dry_run_notices_originals_missing_from_the_backup_folder(settings):
    sha256, _ = stored(b"left behind by a copy")
    arguments = SimpleNamespace(
        file=Path(services.back_up(silent).details["path"]), dry_run=True, private_key=None
    )
    assert restore.run(arguments) == 0
    (settings.BACKUP_DIR / "originals" / files.storage_name(sha256)).unlink()
    with pytest.raises(InputError, match="1 of its originals"):
        restore.run(arguments)


@committed
def test_backups_do_not_land_beneath_a_share_that_is_not_mounted(settings, monkeypatch):
    assert not services.back_up(silent).problem
    Chore.objects.update(details=Chore.objects.get().details | {"on_data_disk": False})
    shutil.rmtree(settings.BACKUP_DIR)
    monkeypatch.setattr(installation, "_migrations_pending", lambda: True)
    for _ in ("the folder is gone", "only its mount point is left"):
        assert "mounted" in services.back_up(silent).problem
        with pytest.raises(InputError, match=r"Nothing was upgraded.*mounted"):
            installation._prepare_upgrade()
        settings.BACKUP_DIR.mkdir(exist_ok=True)
    (settings.BACKUP_DIR / "here on purpose").touch()
    assert not services.back_up(silent).problem


@committed
def test_no_backup_is_made_of_a_store_that_is_not_mounted(settings, tmp_path):
    store_in(settings, tmp_path / "store")
    assert "mounted" in services.back_up(silent).problem


@committed
def test_status_says_that_a_folder_backup_is_more_than_its_file(settings, physicist_client, tmp_path):
    services.back_up(silent, tmp_path / "whole.tar")
    assert "alone does not restore" not in physicist_client.get("/status/").text
    services.back_up(silent)
    assert f"does not restore: copy all of {settings.BACKUP_DIR}" in physicist_client.get("/status/").text


@committed
def test_a_night_with_the_clock_a_year_ahead_stops_no_backup_and_pushes_none_out(
    settings, monkeypatch, run_jobs
):
    settings.BACKUPS_KEPT, next_year = 1, timezone.now() + timedelta(days=365)
    with monkeypatch.context() as patch:
        patch.setattr(timezone, "now", lambda: next_year)
        for _ in Chore.Kind:
            services.start_if_due()
            run_jobs()
    Job.objects.update(created_at=next_year)
    monkeypatch.setattr(selectors, "installed_at", lambda: next_year)
    assert "in the future" in problems()["backup"]
    for _ in Chore.Kind:
        services.start_if_due()
        run_jobs()
    assert Chore.objects.count() == 4 and not {"backup", "check"} & set(problems())
    (kept,) = settings.BACKUP_DIR.glob("*.tar")
    assert str(kept) == Chore.objects.filter(kind="backup").first().details["path"]


def test_a_paused_copy_leaves_the_backup_folder_alone(settings, monkeypatch, physicist_client):
    monkeypatch.setattr(selectors, "installed_at", lambda: timezone.now() - timedelta(days=8))
    services.start(Chore.Kind.BACKUP)  # as the backup that was restored holds it
    services.pause()
    services.start_if_due()
    assert "is paused" in physicist_client.post("/status/backup/", follow=True).text
    with pytest.raises(InputError, match="is paused"):
        call_command("backup")
    assert list(Job.objects.values_list("state", flat=True)) == ["cancelled"]
    assert not settings.BACKUP_DIR.exists()


def store_in(settings, folder):
    store = settings.STORAGES["default"] | {"OPTIONS": {"location": folder}}
    settings.STORAGES = settings.STORAGES | {"default": store}


def test_originals_do_not_land_beneath_a_share_that_is_not_mounted(db, settings, tmp_path):
    stored(b"on the share")
    store_in(settings, tmp_path / "store")
    with pytest.raises(OSError, match="mounted"):
        files.store(b"would vanish when it is mounted again")
    assert "mounted" in services.check(silent).problem
    assert not (tmp_path / "store").exists()


def test_originals_are_private_in_a_folder_that_others_can_read(db, settings, tmp_path):
    store_in(settings, tmp_path)
    _, path = stored(b"a patient's plan")
    assert [one.stat().st_mode & 0o077 for one in (path, path.parent)] == [0, 0]


@committed
def test_the_check_repairs_either_copy_from_the_other_and_reports_the_rest(settings):
    (ours, our_path), (theirs, _) = stored(b"rots here"), stored(b"rots there")
    assert not services.back_up(silent).problem
    lost, lost_path = stored(b"never backed up")
    our_path.write_bytes(our_path.read_bytes()[:-1] + b"!")
    (settings.BACKUP_DIR / "originals" / files.storage_name(theirs)).write_bytes(b"")
    lost_path.unlink()
    details = services.check(silent).details
    assert (details["damaged"], set(details["repaired"])) == ([lost], {ours, theirs})
    assert files.read(ours) == b"rots here"
    assert "1 stored file is missing or damaged" in problems()["check"]
    assert services.check(silent).details["repaired"] == []

    backup = services.back_up(silent)  # goes on past it, and says so
    assert "all else is in" in backup.problem and Path(backup.details["path"]).exists()


@committed
def test_a_trail_cut_short_shows_against_the_kept_head_until_that_is_accepted():
    newest = record(None, "test.made", "Something to hide")
    checker.keep_head()
    kept = home.kept_audit_head()
    with owner_connection() as owner:
        owner.execute("DELETE FROM audit_link WHERE entry_id = %s", [newest.pk])
        owner.execute("DELETE FROM audit_entry WHERE id = %s", [newest.pk])
    record(None, "test.made", "The trail goes on")
    checker.keep_head()
    assert home.kept_audit_head() == kept and "audit" in problems()
    with pytest.raises(InputError, match="the chain was rebuilt"):
        call_command("verify")
    call_command("verify", "--accept-head", "Put back to yesterday by the database team")
    assert not {"audit", "check"} & set(problems())


@committed
def test_a_failed_backup_leaves_no_file_and_shows_until_one_succeeds(settings, run_jobs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=2**20, total=2**40))
        services.start(Chore.Kind.BACKUP)
        run_jobs(allow_failure=True)
    assert "No space left on device" in problems()["backup"]
    assert list(settings.BACKUP_DIR.iterdir()) == []
    services.start(Chore.Kind.BACKUP)
    run_jobs()
    assert "backup" not in problems() and not Job.objects.filter(state="failed").exists()


def test_backup_does_not_overwrite_a_file(tmp_path):
    (path := tmp_path / "thesis.tar").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        call_command("backup", path)


def sealed(path, body):
    path.write_bytes(body + archive.SEAL.format(hashlib.sha256(body).hexdigest()).encode())
    return path


def tar_of(manifest, *members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        first = tarfile.TarInfo(archive.MANIFEST)
        first.size = len(text := json.dumps(asdict(MANIFEST) | manifest).encode())
        tar.addfile(first, io.BytesIO(text))
        for member in members:
            buffer.write(member.tobuf())
    return buffer.getvalue()


def test_any_changed_or_missing_byte_is_noticed(tmp_path):
    with archive.writing(path := tmp_path / "backup.tar", MANIFEST) as backup:
        backup.add(archive.DUMP, b"rows")
    assert archive.read_manifest(path) == MANIFEST
    assert [(name, file.read()) for name, file in archive.contents(path)] == [(archive.DUMP, b"rows")]
    good = path.read_bytes()
    for at in [0, len(good) - 1, *random.Random(0).sample(range(len(good)), 50)]:
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(InputError, match=r"damaged|cut short"):
                archive.read_manifest(path)


@pytest.mark.parametrize(
    "manifest", [{"format_version": 2, "more": 1}, {"release": "9.0", "migrations": ["plans.9999_later"]}]
)
def test_a_later_releases_backup_is_refused(tmp_path, manifest):
    with pytest.raises(InputError, match="later release"):
        restoring.Backup(sealed(tmp_path / "backup.tar", tar_of(manifest)), silent)


@pytest.mark.parametrize(
    "facts",
    [
        {"name": "secrets/../../escaped"},
        {"name": "/escaped"},
        {"name": "secrets/key", "type": tarfile.SYMTYPE, "linkname": "../escaped"},
        {"name": archive.DUMP, "size": 2**60},
    ],
)
def test_escaping_paths_and_huge_claims_are_refused(tmp_path, facts):
    member = tarfile.TarInfo()
    for name, value in facts.items():
        setattr(member, name, value)
    with pytest.raises(InputError):
        list(archive.contents(sealed(tmp_path / "backup.tar", tar_of({}, member))))


def test_an_original_that_claims_a_huge_size_is_damaged_and_not_unpacked():
    frame = b"\x28\xb5\x2f\xfd\xe0" + (2**50).to_bytes(8, "little") + b"\x01\x00\x00"
    with pytest.raises(InputError, match="no longer matches"):
        files.unpack(frame, "0" * 64)


@committed
def test_no_upgrade_begins_under_a_running_worker(settings, monkeypatch):
    monkeypatch.setattr(installation, "_migrations_pending", lambda: True)
    monkeypatch.setattr(installation, "time", SimpleNamespace(monotonic=iter([0, 60]).__next__))
    Worker.objects.create(name="old", queues=["cpu"], seen_at=timezone.now())
    with pytest.raises(InputError, match="still running"):
        installation._prepare_upgrade()
    assert not settings.BACKUP_DIR.exists()


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"rot")])
def test_sending_a_file_again_mends_its_stored_copy(db, harm):
    sha256, path = stored(b"a plan")
    harm(path)
    files.store(b"a plan")
    assert files.read(sha256) == b"a plan"
