"""Compressed files and archives, and files that no importer takes."""

from importlib import import_module

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection

from apps.deliveries.models import Field, Log
from apps.files.services import read
from apps.intake import selectors, services
from apps.intake.models import Arrival, Folder, SeenFile
from tests.packed import gzipped, zipped
from tests.simulated import a_plan, fraction_of, log_of, plan_file

PLAN = a_plan()


def named(state):
    return dict(Arrival.objects.filter(state=state).values_list("name", "cause"))


@pytest.mark.parametrize("plain", ["", ".txt", ".bin"])
def test_a_gzipped_log_is_read_with_its_sidecar(night, plain):
    files = log_of(PLAN)
    kept = {name: data for name, data in files.items() if name[-4:] == plain}
    counts = night(kept, gzipped({name: files[name] for name in files.keys() - kept})).counts
    assert (counts["received"], counts["treatment_fields"], counts["predicted"]) == (1, 1, 1)
    assert {name: read(sha256) for name, sha256 in Log.objects.get().files.items()} == files
    assert night().counts["received"] == 0


def test_gzipped_dynalogs_pair_across_nights(night):
    a, b = ({name: data} for name, data in sorted(gzipped(log_of(PLAN, dynalog=True)).items()))
    assert night(b).counts["waiting"] == 1
    assert (night(a).counts["treatment_fields"], selectors.stuck().count()) == (1, 0)


def test_a_log_that_is_gzipped_later_is_a_duplicate(night, tmp_path):
    night(files := log_of(PLAN))
    for name in files:
        (tmp_path / name).unlink()
    assert (night(gzipped(files)).counts["duplicates"], Field.objects.count()) == (1, 1)


def test_a_zip_gives_its_plan_and_logs_and_names_the_rest(night, physicist_client):
    rest = {"notes.docx": b"PK", "__MACOSX/._a.dcm": b"\0", "cut.bin.gz": b"\x1f\x8b"}
    run = night({"week.zip": zipped(plan_file(PLAN) | fraction_of(PLAN) | rest)})
    expected = {"received": 4, "other_files": 1, "treatment_fields": 2, "rejected": 1, "ignored_files": 2}
    assert run.counts.items() >= expected.items()
    assert set(Field.objects.values_list("link", flat=True)) == {"linked"}
    assert set(named("skipped")) == {"week.zip/notes.docx", "week.zip/__MACOSX/._a.dcm"}
    assert list(named("rejected")) == ["week.zip/cut.bin.gz"]
    assert ">week.zip</a>" in physicist_client.get(selectors.stuck().get().get_absolute_url()).text


def test_a_half_copied_zip_is_rejected_until_it_is_whole(night):
    whole = zipped(log_of(PLAN))
    night({"logs.zip": whole[:-30]})
    assert "damaged or incomplete" in named("rejected")["logs.zip"]
    assert (night({"logs.zip": whole}).counts["treatment_fields"], named("rejected")) == (1, {})


def test_retrying_a_member_without_a_copy_unpacks_its_archive_again(send, physicist, run_jobs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("ml_engine.formats.packing.MAX_NESTING", 1)
        send({"logs.zip": zipped(gzipped(log_of(PLAN)))})
    services.retry(physicist, selectors.stuck().first())
    run_jobs()
    assert (Field.objects.count(), selectors.stuck().count()) == (1, 0)


def test_a_zip_sent_without_its_machine_is_made_good_by_sending_it_again(physicist_client, machine, run_jobs):
    for chosen, stuck in (("", 1), (machine.pk, 0)):
        upload = SimpleUploadedFile("logs.zip", zipped(log_of(PLAN)))
        physicist_client.post("/intake/upload/", {"uploads": upload, "machine": chosen})
        run_jobs()
        assert selectors.stuck().count() == stuck
    assert Field.objects.count() == 1


def test_whatever_a_folder_skips_is_listed_by_name(night, tmp_path, physicist_client):
    (tmp_path / ".snapshot").mkdir()
    run = night({"a.bin.bak": b"?", ".draft.bin": b"?", "old.7z": b"7z"})
    assert named("skipped") == {
        "a.bin.bak": "it is not a linac log, a DICOM file, a Machine Performance Check or a water-tank scan",
        ".draft.bin": "its name starts with a dot",
        ".snapshot": "its name starts with a dot",
    }
    assert list(named("rejected")) == ["old.7z"]
    link = f"{run.get_absolute_url()}?state=skipped"
    assert f'{link}">3 skipped' in physicist_client.get("/").text
    assert "a.bin.bak" in physicist_client.get(link).text
    assert night().counts["ignored_files"] == 0


def test_a_log_that_the_first_release_passed_over_is_read_after_the_upgrade(night, tmp_path):
    night(log_of(PLAN))
    for name, data in gzipped(log_of(PLAN, beam=1)).items():
        (path := tmp_path / name).write_bytes(data)
        stamp = {"size_bytes": len(data), "modified_ns": path.stat().st_mtime_ns}
        SeenFile.objects.create(folder=Folder.objects.get(), name=name, **stamp)
    with connection.cursor() as cursor:
        cursor.execute(import_module("apps.intake.migrations.0003_read_passed_over_files").FORGET)
    counts = night().counts
    assert (counts["treatment_fields"], counts["unchanged_files"]) == (1, 2)


def test_a_new_kind_of_file_needs_only_its_importer(night, physicist_client, request):
    from apps.intake.importers import IMPORTERS
    from apps.intake.importers.base import FileImporter

    class Outputs(FileImporter):
        kind, label, description = "daily_output", "Daily output", "an output reading"

        def takes(self, candidate):
            return candidate.start.startswith(b"OUTPUT")

        def store(self, arrival, data):
            return f"/outputs/{data.split()[1].decode()}/", True

    IMPORTERS.append(Outputs())
    request.addfinalizer(IMPORTERS.pop)
    assert night({"monday": b"OUTPUT 1", "week.zip": zipped({"a": b"OUTPUT 2"})}).counts["other_files"] == 2
    assert set(Arrival.objects.filter(state="stored").values_list("page", flat=True)) == {
        "/outputs/1/",
        "/outputs/2/",
    }
    assert physicist_client.get("/intake/files/?kind=daily_output").text.count("Daily output") == 3
