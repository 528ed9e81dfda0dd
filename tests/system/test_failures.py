"""One embedded installation, struck in mid-run. Each file ends stored and scored once, or visibly failed."""

import os
import signal

import psycopg
import pytest

from tests.system.installation import LOGS, Installation, get, until


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("failures")) as installation:
        installation.up()
        yield installation
        assert "All is sound" in installation.run("verify")


@pytest.fixture
def site(running):
    yield running
    running.release()


def held_in_mid_run(site, point):
    folder = site.new_night()
    site.hold(point)
    ingest = site.ingest(folder)
    return folder, ingest, site.held()


def kill_postgres(site):
    os.kill(int((site.data / "postgres/cluster/postmaster.pid").read_text().split()[0]), signal.SIGKILL)
    until(lambda: get(f"{site.url}/healthz").status_code == 200, "the site")


@pytest.mark.parametrize("point", ["storing", "analysed", "scored"])
def test_a_worker_is_killed(site, point):
    folder, ingest, pid = held_in_mid_run(site, point)
    os.kill(pid, signal.SIGKILL)
    counts = site.outcome(ingest)
    assert (counts["treatment_fields"], counts["predicted"], counts["duplicates"]) == (LOGS, LOGS, 0)
    site.assert_each_once(folder)


def test_the_scheduler_and_a_worker_are_killed_in_the_nightly_run(site):
    folder = site.new_night()
    (empty := folder.with_name("empty")).mkdir()
    site.run("ingest", empty, "--machine", folder.name)
    site.hold("analysed")
    site.sql("UPDATE intake_folder SET path = %s, watched = true WHERE path = %s", str(folder), str(empty))
    for pid in (site.held(), site.child("apps.jobs.scheduler")):
        os.kill(pid, signal.SIGKILL)
    nightly = "SELECT problems, counts -> 'predicted' FROM intake_run WHERE trigger = 'nightly'"
    until(lambda: site.sql(f"{nightly} AND finished_at IS NOT NULL"), "the run")
    assert site.sql(nightly) == [([], LOGS)]
    site.assert_each_once(folder)


def test_postgresql_is_killed_and_with_it_the_queue(site):
    folder, ingest, _ = held_in_mid_run(site, "analysed")
    kill_postgres(site)
    site.release()
    assert site.outcome(ingest)["predicted"] == LOGS
    site.assert_each_once(folder)


def test_the_disk_fills(site):
    folder, ingest, _ = held_in_mid_run(site, "storing")
    site.hold("full disk")
    next(site.faults.glob("held-*")).unlink()
    assert site.outcome(ingest, status=1)["treatment_fields"] == 0
    assert site.sql("SELECT problems FROM intake_run ORDER BY id DESC")[0] == (["No space left on device"],)
    assert "run" in get(f"{site.url}/healthz").json()["problems"]
    site.release()
    assert site.outcome(site.ingest(folder))["treatment_fields"] == LOGS
    site.assert_each_once(folder)


def test_the_folder_is_taken_away(site):
    folder, ingest, _ = held_in_mid_run(site, "storing")
    away = folder.rename(folder.with_name("away"))
    site.release()
    counts = site.outcome(ingest, status=1)
    assert (counts["treatment_fields"], counts["rejected"]) == (1, LOGS - 1)
    causes = site.sql("SELECT DISTINCT cause FROM intake_arrival WHERE state = 'rejected'")
    assert causes == [("it cannot be read (No such file or directory)",)]
    away.rename(folder)
    assert site.outcome(site.ingest(folder))["treatment_fields"] == LOGS - 1
    site.assert_each_once(folder)


def test_two_ingests_at_once(site):
    folder, first, _ = held_in_mid_run(site, "storing")
    second = site.ingest(folder)
    until(lambda: site.stored_and_scored(folder)[0], "the second to overtake")
    site.release()
    both = [site.outcome(first), site.outcome(second)]
    assert sum(counts["treatment_fields"] for counts in both) == LOGS
    site.assert_each_once(folder)


def test_gpu_memory_runs_out(site):
    folder = site.new_night()
    site.hold("full GPU")
    counts = site.outcome(site.ingest(folder), status=1)
    assert (counts["treatment_fields"], counts["predicted"]) == (LOGS, 0)
    (problems,) = site.sql("SELECT problems FROM intake_run ORDER BY id DESC")[0]
    assert "CUDA out of memory" in problems[0]
    assert get(f"{site.url}/healthz").json()["queues"]["ml"]["failed"] == 1
    site.release()
    site.run("shell", "-c", "from apps.jobs.services import retry_failed; retry_failed(User.objects.get())")
    site.assert_each_once(folder)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit_entry SET actor = 'someone else'",
        "TRUNCATE audit_link",
        "INSERT INTO audit_link VALUES (0, '', 0)",
        "ALTER TABLE audit_entry DISABLE TRIGGER USER",
        "SET session_replication_role = replica",
    ],
)
def test_the_application_cannot_alter_the_trail(site, statement):
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        site.sql(statement, owner=False)


def test_a_backup_taken_in_mid_run_restores_and_finishes_the_run(site, tmp_path):
    folder, ingest, _ = held_in_mid_run(site, "analysed")
    site.run("backup", backup := tmp_path / "backup.tar")
    assert backup.stat().st_mode & 0o777 == 0o600
    site.release()
    site.outcome(ingest)
    assert "never overwrites" in site.run("restore", backup, status=1)
    site.assert_each_once(folder)

    with Installation(tmp_path / "elsewhere") as restored:
        folder.rename(folder.with_name("gone"))  # all that it needs is in the backup
        assert "Restored and verified" in restored.run("restore", backup)
        key = "secrets/secret_key"
        assert (restored.data / key).read_text() == (site.data / key).read_text()
        assert (restored.data / key).stat().st_mode & 0o777 == 0o600
        restored.up()
        restored.assert_each_once(folder)
        assert restored.sql("SELECT has_function_privilege('audit_seal()', 'EXECUTE')", owner=False) == [
            (False,)
        ]
