from datetime import timedelta
from uuid import uuid4

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.deliveries.models import Field
from apps.intake.models import Run
from apps.machines.models import Clinic, Machine
from apps.measurements.models import Measurement
from apps.measurements.services import importing
from apps.plans.models import Plan
from apps.review.models import Review
from apps.scans.demo import scan_file
from ml_engine.formats.results import open_table
from ml_engine.simulation.scans import SimulatedLinac
from tests.simulated import MONDAY, a_plan, log_of, plan_file


def uploads(*files):
    return [SimpleUploadedFile(name, data) for some in files for name, data in some.items()]


def post(api, path, body):
    return api.post(path, body, content_type="application/json")


def every(api, address):
    while address:
        page = api.get(address).json()
        yield from page["items"]
        address = page["next"]


def test_from_an_upload_to_the_report(api, machine, run_jobs):
    plan = a_plan(beams=1)
    files = plan_file(plan) | log_of(plan, mu_scale=0.9) | {"notes.doc": b"x"}
    answer = api.post("/api/uploads", {"files": uploads(files), "machine": "linac 1"})
    assert (answer.status_code, answer.json()["finished_at"]) == (202, None)
    run_jobs()
    run = api.get(f"/api/runs/{answer.json()['id']}").json()
    assert [run["counts"][key] for key in ("treatment_fields", "predicted", "rejected")] == [1, 1, 1]

    (rejected,) = every(api, f"/api/files?run={run['id']}&state=rejected")
    assert api.get(f"/api/files/{rejected['id']}/{rejected['sha256']['notes.doc']}").content == b"x"
    (field,) = every(
        api, f"/api/fields?verdict=action&machine={machine.pk}&since=2026-03-02&until=2026-03-02"
    )
    assert field["mu_error_percent"] == pytest.approx(-10, abs=0.3)
    assert api.get(f"/api/fields/{field['id']}").json()["findings"][0]["message"] == field["reason"]

    worklist = api.get("/api/worklist").json()
    (waiting,) = worklist["items"]
    assert (waiting["id"], waiting["status_text"]) == (field["plan_id"], "Delivery fault")
    assert worklist["is_complete"] is False
    assert any("rejected" in notice["text"] for notice in api.get("/api/today").json()["notices"])
    in_full = api.get(f"/api/plans/{waiting['id']}").json()
    assert (in_full["reason"], in_full["open_points"][0]["is_failure"]) == (waiting["reason"], True)
    assert (in_full["label"], in_full["beams"][0]["id"]) == (plan.label, field["beam_id"])
    assert in_full["triage"]["simulated"] and in_full["triage"]["outcome"] != "low_risk"

    predictions = list(every(api, f"/api/predictions?plan={waiting['id']}"))
    assert {(one["beam_id"], one["field_id"]) for one in predictions} == {
        (field["beam_id"], None),
        (None, field["id"]),
    }
    assert all(one["simulated"] and 0 < one["rates"]["3%/2mm"] <= 100 for one in predictions)
    assert all(one["ranges"]["3%/2mm"][0] < one["rates"]["3%/2mm"] for one in predictions)
    assert api.get(f"/api/plans/{waiting['id']}/report").content.startswith(b"%PDF")
    assert api.get(f"/api/machines/{machine.pk}/report?month=2026-03").content.startswith(b"%PDF")
    assert api.get(f"/api/machines/{machine.pk}/report?month=2026-13").status_code == 422


def test_an_upload_lists_its_own_fields_even_if_they_were_stored_before(api, plan, machine, run_jobs):
    earlier, files = list(Field.objects.values_list("pk", flat=True)), log_of(a_plan(2))
    for _ in range(2):
        run = api.post("/api/uploads", {"files": uploads(files), "machine": machine.pk}).json()
        run_jobs()
        listed = [one["id"] for one in every(api, f"/api/fields?run={run['id']}")]
        assert earlier and listed == [Field.objects.exclude(pk__in=earlier).get().pk]


def test_a_machines_own_name_comes_before_anothers_name_in_plans(api, machine):
    Machine.objects.create(name="Linac 2", plan_name=machine.name)
    run = api.post("/api/uploads", {"files": uploads({"a.dcm": b"x"}), "machine": "linac 1"}).json()
    assert [one["machine_id"] for one in every(api, f"/api/files?run={run['id']}")] == [machine.pk]


def test_a_scan_file_becomes_a_set_with_a_report(api, machine, run_jobs):
    api.post(
        "/api/uploads",
        {"files": uploads({"tank.mcc": scan_file(SimulatedLinac(), MONDAY, 0)}), "machine": machine.pk},
    )
    run_jobs()
    (found,) = every(api, f"/api/scan-sets?machine={machine.pk}")
    assert api.get(f"/api/scan-sets/{found['id']}/report").content.startswith(b"%PDF")


def test_every_kind_of_model_has_its_validation_report(api):
    models = {one["task"]: one["id"] for one in every(api, "/api/models")}
    assert models.keys() == {"gpr", "deconvolution", "dose"}
    for pk in models.values():
        assert api.get(f"/api/models/{pk}/report").content.startswith(b"%PDF")


def test_uploads_that_cannot_be_taken_store_nothing(api, machine, settings, monkeypatch):
    def refusal(files, **more):
        answer = api.post("/api/uploads", {"files": uploads(files), **more})
        return f"{answer.status_code} {answer.json()['detail']}"

    assert "Choose the machine" in refusal(log_of(a_plan()))
    assert "valid choice" in refusal({"a.dcm": b"x"}, machine="Linac 2")
    monkeypatch.setattr("apps.intake.forms.MAX_FILE_BYTES", 3)
    assert "larger than" in refusal({"a.dcm": b"four"})
    settings.DATA_UPLOAD_MAX_NUMBER_FILES = 1
    assert refusal({"a.dcm": b"x", "b.dcm": b"x"}).startswith("413")
    assert post(api, "/api/results", {"comment": "x" * 3_000_000}).status_code == 413
    assert post(api, "/api/results", "[" * 100_000).status_code == 400
    assert not Run.objects.exists()


def test_paging_misses_and_repeats_nothing_through_ties_and_new_rows(api, plan):
    field, now = plan.fields.first(), timezone.now()
    for number in range(11):
        field.pk, field.index, field.delivered_at = None, number + 5, now - timedelta(microseconds=number % 3)
        field.save()
        other = Plan.objects.create(label="Other", key=str(number))
        since = now - timedelta(microseconds=number % 2)
        Review.objects.create(plan=other, status=10 + number % 2 * 20, urgency=number % 3 * 0.1, since=since)
    assert [one["id"] for one in every(api, "/api/worklist?limit=2")] == [
        one.pk for one in Review.objects.all()
    ]
    expected, pages = [one.pk for one in Field.objects.all()], every(api, "/api/fields?limit=2")
    first = next(pages)
    field.pk, field.index, field.delivered_at = None, 99, now + timedelta(days=1)
    field.save()
    assert [one["id"] for one in (first, *pages)] == expected


@pytest.mark.parametrize("path", ["fields", "predictions", "files"])
def test_a_list_takes_no_more_queries_for_more_rows_and_never_counts(api, plan, path):
    def queries(limit):
        with CaptureQueriesContext(connection) as made:
            assert len(api.get(f"/api/{path}?limit={limit}").json()["items"]) == limit
        assert not any("COUNT(" in one["sql"] or "OFFSET" in one["sql"] for one in made)
        return len(made)

    assert queries(1) >= queries(1) == queries(2)


@pytest.mark.parametrize(
    "query",
    [
        "verdikt=action",
        "verdict=bad",
        "verdict=action&verdict=clean",
        "machine=9",
        "limit=1001",
        "cursor=x",
        "q=%00",
    ],
)
def test_a_mistaken_filter_is_refused_by_name(api, query):
    assert api.get(f"/api/fields?{query}").json()["detail"][0]["loc"] == ["query", query.partition("=")[0]]


def test_a_result_is_judged_moves_the_worklist_and_can_be_withdrawn(api, result):
    Clinic.objects.create(time_zone="Europe/Paris")
    row = post(api, "/api/results", result | {"pass_rate": 85}).json()
    assert (row["verdict"], row["measured_at"]) == ("action", "2026-03-02T17:30:00Z")
    assert [one["status_text"] for one in every(api, "/api/worklist")] == ["Failed measurement"]
    assert [one["id"] for one in every(api, "/api/results?verdict=action&search=p-17")] == [row["id"]]
    withdrawal = post(api, f"/api/results/{row['id']}/withdraw", {"reason": "Wrong phantom."}).json()
    assert list(every(api, "/api/results")) == []
    assert api.get(f"/api/results/{row['id']}").json()["superseded_by_id"] == withdrawal["id"]


@pytest.mark.parametrize("lenience", ["relative", "with_uncertainty"])
def test_a_lenient_analysis_is_kept_apart(api, result, lenience):
    assert post(api, "/api/results", result).json()["verdict"] == "passed"
    row = post(api, "/api/results", result | {lenience: True}).json()
    assert row[lenience] and row["verdict"] != "passed"


def test_a_result_finds_its_beam_by_name(api, plan, result):
    beam = plan.beams.last()
    names = {"beam_id": None, "patient_identifier": "p-17", "plan_name": plan.label, "field_name": beam.name}
    answer = post(api, "/api/results", result | names | {"measured_at": "2026-03-02T18:30:00+23:00"})
    assert (answer.status_code, answer.json()["beam_id"]) == (201, beam.pk)


def test_a_key_makes_sending_again_harmless_and_never_hides_another_result(api, result):
    result["key"] = str(uuid4())
    assert post(api, "/api/results", result).json()["id"] == post(api, "/api/results", result).json()["id"]
    for other in ({"pass_rate": 70}, {"measured_at": "2026-03-03T18:30:00"}):
        assert "Another result" in post(api, "/api/results", result | other).text
    assert Measurement.objects.count() == 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"beam_id": None, "patient_identifier": "P-17"},
        {"beam_id": None, "whole_plan": True},
        {"beam_id": 999999},
        {"whole_plan": True},
        {"patient_identifier": "Another"},
        {"feild_name": "A"},
        {"pass_rate": True},
        {"pass_rate": float("nan")},
        {"normalisation": ""},
        {"device": "\ud800"},
        {"measured_at": "2199-01-01T00:00:00"},
        {"measured_at": "0001-01-01T00:00:00+10:00"},
    ],
)
def test_a_doubtful_result_is_refused(api, result, wrong):
    assert post(api, "/api/results", result | wrong).status_code == 422
    assert not Measurement.objects.exists()


def test_a_clinics_own_sheet_is_taken_once_its_columns_are_confirmed(api, plan):
    def sheet(rate):
        header = "Patient ID,Plan,Field,Date,Pass rate,DD (%),DTA (mm),Threshold (%),Normalisation,Device"
        return f"{header}\nP-17,{plan.label},{plan.beams.first().name},2026-03-02,{rate},3,2,10,global,EPID".encode()

    def send(**more):
        return api.post("/api/result-sheets", {"file": SimpleUploadedFile("qa.csv", sheet(97.5)), **more})

    assert "on the page first" in send().text
    layout = importing.layout_for(open_table(sheet(99)))
    importing.store(None, importing.upload(None, "first.csv", sheet(99)), layout, remember=True)
    assert send(dry_run="true").json()["rows"][0]["pass_rate"] == 97.5
    assert send().json()["counts"]["refused"] == 1  # it may be the stored result with a typo put right
    assert send(replace_because="A typo", keep_both="true").status_code == 422
    assert send(replace_because="A\0typo").status_code == 422
    assert [send(replace_because="A typo").json()["counts"]["replaced"] for _ in range(2)] == [1, 0]
    assert [one["pass_rate"] for one in every(api, "/api/results")] == [97.5]
