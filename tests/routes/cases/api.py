from django.test import Client
from django.urls import reverse

from apps.api.models import Token
from apps.api.services import create_token
from apps.intake.models import Arrival, Run
from apps.measurements.models import Measurement
from tests.routes.rows import RESULT, sheet_file
from tests.routes.site import opens, submits, uploads
from tests.simulated import a_plan, plan_file

opens("api_pages:docs", shows="swagger-ui")
opens("api_pages:tokens", shows="Nightly export")
opens("api:api-root", shows="swagger-ui")
opens("api:openapi", shows="/api/worklist")
opens("api:me", shows="chief")
opens("api:today", shows="Linac 1")
opens("api:list_machines", shows="Linac 1")
opens("api:worklist", shows="P-17")
opens("api:list_plans", shows="P-17")
opens("api:get_plan", "plan", shows="P-17")
opens("api:list_fields", shows="P-17")
opens("api:get_field", "field", shows="P-17")
opens("api:list_incidents", shows="Couch")
opens("api:get_incident", "incident", shows="It jerks")
opens("api:download_incident_report", "incident", shows="%PDF")
opens("api:list_predictions", shows="3%/2mm")
opens("api:list_models", shows="deconvolution")
opens("api:list_results", shows="98.7")
opens("api:get_result", "result", shows="98.7")
opens("api:list_runs", shows="upload")
opens("api:get_run", "run", shows="upload")
opens("api:list_files", shows="broken.dcm")
opens("api:download_original", "rejected", "rejected_sha256", shows="not DICOM")
opens("api:list_scan_sets", shows="Commissioning")
opens("api:download_plan_report", "plan", shows="%PDF")
opens("api:download_scan_set_report", "scan_set", shows="%PDF")
opens("api:download_validation_report", "rate_model", shows="%PDF")
opens("api:download_month_report", "machine", shows="%PDF", query={"month": "2026-03"})


@submits("api_pages:token_add")
def make_token(site):
    secret = site.submit(site.open("api_pages:token_add"), name="A script").context["secret"]
    assert Client(headers={"Authorization": f"Bearer {secret}"}).get("/api/me").json()["username"] == "chief"


@submits("api_pages:token_revoke")
def revoke_token(site):
    site.submit(site.open("api_pages:tokens"), "Revoke")
    assert Token.objects.get().state == "Revoked"


def post(site, route, *arguments, **request):
    script = Client(
        headers={"Authorization": f"Bearer {create_token(site.user, 'A script', may_write=True)}"}
    )
    answer = script.post(reverse(route, args=arguments), **request)
    assert answer.status_code in (200, 201, 202), answer.text
    site.submitted.add(route)
    return answer.json()


@submits("api:upload")
def upload(site):
    run = post(site, "api:upload", data={"files": uploads(files := plan_file(a_plan(9)))})
    assert Arrival.objects.get(run=run["id"]).name in files


@submits("api:run_now")
def run_now(site):
    assert Run.objects.get(pk=post(site, "api:run_now")["id"]).trigger == Run.Trigger.MANUAL


@submits("api:add_result")
def add_result(site):
    result = RESULT | {"pass_rate": 96.1, "plan_id": site.rows.plan, "whole_plan": True}
    post(
        site,
        "api:add_result",
        data=result | {"measured_at": "2026-03-02T18:30"},
        content_type="application/json",
    )
    assert Measurement.objects.get(pass_rate=96.1).plan_id == site.rows.plan


@submits("api:withdraw_result")
def withdraw_result(site):
    request = {"data": {"reason": "Wrong phantom"}, "content_type": "application/json"}
    post(site, "api:withdraw_result", site.rows.result, **request)
    assert Measurement.objects.get(supersedes=site.rows.result).withdrawn


@submits("api:import_sheet")
def import_sheet(site):
    post(site, "api:import_sheet", data={"file": uploads({"export.csv": sheet_file(97.3, "04")})})
    assert Measurement.objects.filter(pass_rate=97.3).exists()
