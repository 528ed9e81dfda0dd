"""The command, with this process in place of its workers."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from apps.deliveries.models import Field
from apps.intake import folders, services
from apps.intake.management.commands import ingest as command
from apps.intake.models import Folder, Run
from apps.jobs import runner
from apps.jobs.models import Job
from apps.jobs.selectors import unfinished
from ml_engine.simulation.log_files import save
from tests.simulated import a_plan, fraction_of, log_of

PLAN = a_plan()


@pytest.fixture
def ingest(db, tmp_path, monkeypatch, capsys):
    """Gives the exit status, the counts and the remarks. It can be killed as it starts a kind of job."""
    monkeypatch.setattr(folders, "SETTLE_S", 0)

    def ingest(*options, killed_in=None, machine="Linac 1"):
        def wait(group, progress):
            while job := unfinished(group).order_by("pk").first():
                if job.kind == killed_in:
                    Job.objects.filter(pk=job.pk).update(state="running", attempts=1)
                    raise SystemExit(137)
                runner.run(job.pk)

        monkeypatch.setattr(command, "workers", lambda *_: nullcontext(SimpleNamespace(wait=wait)))
        try:
            status = call_command("ingest", tmp_path, "--machine", machine, "--json", *options) or 0
        except SystemExit as ended:
            status = ended.code
        printed = capsys.readouterr()
        return status, json.loads(printed.out or "{}"), printed.err

    return ingest


@pytest.mark.parametrize("kind", ["intake.read_folder", "intake.process", "predictions.score_fields"])
def test_a_killed_ingest_is_finished_by_the_next(ingest, tmp_path, kind):
    save(tmp_path, fraction_of(PLAN))
    assert ingest(killed_in=kind)[0] == 137
    save(tmp_path, log_of(PLAN, day=1))
    status, counts, _ = ingest()
    assert (status, {key: count for key, count in counts.items() if count}) == (
        0,
        {"received": 3, "treatment_fields": 3, "predicted": 3},
    )
    assert Run.objects.get().outcome == "Finished"


def test_it_finishes_a_nightly_run_that_was_cut_short_and_tells_what_that_rejected(ingest, tmp_path, machine):
    save(tmp_path, log_of(PLAN) | {"bad.trf": b"?"})
    Folder.objects.create(path=str(tmp_path), machine=machine)
    services.start_if_due()
    runner.run(Job.objects.get().pk)
    status, _, remarks = ingest()
    assert (status, Field.objects.count(), "bad.trf: " in remarks) == (1, 1, True)


def test_it_names_what_it_skips_and_what_has_vanished(ingest, tmp_path):
    (path,) = save(tmp_path / "sub", {"notes.docx": b"PK"})
    save(tmp_path, {"more.docx": b"PK"})
    status, _, remarks = ingest()
    assert (status, "sub/notes.docx: skipped, since it is not a linac log" in remarks) == (0, True)
    path.unlink()
    status, _, remarks = ingest()
    assert (status, "sub/: all its files are gone" in remarks) == (1, True)
    assert ingest("--forget-missing")[0] == 0


def test_another_machine_does_not_silently_leave_the_logs_behind(ingest, tmp_path):
    save(tmp_path, log_of(PLAN))
    ingest()
    assert "1 earlier log(s) from here stay under Linac 1" in ingest(machine="Linac 2")[2]
