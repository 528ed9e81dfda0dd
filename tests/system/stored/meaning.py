"""What the rows of 0.1.0-clinic.tar must still mean. This runs inside it, after the upgrade."""

from collections import Counter
from datetime import date

import numpy as np
from django.urls import reverse
from pytest import approx

from apps.audit.services import digest
from apps.deliveries.models import Field
from apps.machines.limits import LimitBook
from apps.machines.models import Machine
from apps.measurements.models import ColumnMapping, Comparison, Sheet
from apps.plans.models import Plan
from apps.predictions import scoring
from apps.predictions.inputs import of_beam
from apps.predictions.models import Prediction
from apps.registry.models import ModelVersion
from apps.registry.scopes import Use
from apps.registry.selectors import Signatures, bundle_of
from apps.review.models import Kind, Status
from apps.review.standing import standings
from apps.scans import selectors as scans
from apps.scans.models import ScanSet
from apps.trends.models import SignedMonth
from apps.trends.month import Month
from apps.upgrades.models import Rereading
from ml_engine.deconvolution.model import Model
from ml_engine.deconvolution.predict import deconvolve
from ml_engine.profiles.detectors import find_detector
from tests.pages import open_form
from tests.system.stored.inside import logged_in, open_everything, run_jobs


def standing(label, **which):
    (found,) = standings([Plan.objects.filter(label=label, **which).latest("pk")])
    assert found.evidence.plan.review.status == found.headline.status, (label, found.headline)
    return found


def decisions():
    for label in ("Log only", "Interrupted", "Countersigned"):
        assert standing(label).headline.status == Status.ACCEPTED, standing(label).headline
    assert standing("Countersigned").decision.kind == Kind.COUNTERSIGN
    cleared = standing("Cleared", steps__isnull=False)
    assert cleared.headline.status == Status.ACCEPTED, cleared.headline
    assert f"cleared_by:{cleared.evidence.triage.version.pk}" in cleared.decision.covers

    # Release 0.1.0 left these behind on the log-only plan.
    moved = standing("Logs moved here", original__isnull=False)
    assert moved.headline.status == Status.FAILED_MEASUREMENT and not moved.is_clean, moved.headline
    page = logged_in().get(moved.evidence.plan.get_absolute_url()).text
    for words in ("78.0", "Simulated comment on the log-only plan.", "Sent for replanning"):
        assert words in page, words
    assert Field.objects.filter(link="doubtful").count() == 1


def settings_and_results():
    machine = Machine.objects.get()
    assert LimitBook().delivery(machine.pk, "vmat", "trajectory").leaf_rms_tolerance_mm == 0.4
    assert LimitBook().rates(machine.pk).rate_action_percent == 88
    assert Sheet.objects.get().layout == ColumnMapping.objects.get().layout
    assert Sheet.objects.get().layout.rates == ("passrate",)
    assert Comparison.objects.get().release == Prediction.objects.earliest("pk").release == "0.1.0"


def signed_month():
    """The completed interruption no longer counts as a fault, and the table that was signed stays beside that."""
    month = Month(Machine.objects.get(), date(2026, 3, 1))
    kept = [(one.heading, one.rows) for one in SignedMonth.objects.get().sections]
    assert digest([month.machine.pk, month.name, kept]) == month.signatures[0].evidence_sha256
    url, client = reverse("trends:month", args=[month.machine.pk]), logged_in()
    assert "Deliveries (as signed)" in client.get(url, {"month": month.name}).text
    assert client.get(url, {"month": month.name, "export": "pdf"}).getvalue().startswith(b"%PDF")


def files_that_read_differently():
    assert Counter(Rereading.objects.values_list("kind", flat=True)) == {
        "plan": 1,
        "scan file": 1,
        "dose case": 5,
    }
    assert Rereading.objects.get(kind="plan").plans.get().label == "Two groups"
    assert Rereading.objects.get(kind="scan file").title == "rfa300.asc"
    assert ScanSet.objects.get(name="rfa300.asc").status == "Changed since accepted"
    assert Plan.objects.get(is_verification=True).verifies.label == "Two groups"


def in_force(task, use):
    (version,) = Signatures(ModelVersion.objects.filter(task=task)).in_force(use)
    assert not version.shipped and version.runs.exists()
    return version


def passing_rate_models():
    version = in_force("gpr", Use(Machine.objects.get().pk, "step_and_shoot", "6X"))
    suspended = ModelVersion.objects.get(status="suspended")
    assert suspended.pk < version.pk and suspended.doubt.user.username == "physicist"
    stored = Prediction.objects.filter(version=version, beam__isnull=False).earliest("pk")
    (again,) = scoring._predicted(version, [({}, of_beam(stored.beam, stored.beam.plan.machine_id))])
    assert again.rate_3_2 == approx(stored.rate_3_2, abs=0.01)


def deconvolution_model():
    version = in_force("deconvolution", Use(machine=Machine.objects.get().pk))
    annual = ScanSet.objects.get(name="annual.mcc")
    assert annual.status == "Accepted"
    row = next(row for row in scans.scans_of(annual) if row.correction.model == version)
    detector = find_detector(row.facts.detector, scans.catalogue())
    again = deconvolve(row.measured, detector, Model.from_bundle(bundle_of(version)))
    assert np.allclose(again.scan.signal, row.corrected.signal, atol=1e-3 * row.corrected.signal.max())


def dose_model():
    version, client = in_force("dose", Use(site="Phantoms")), logged_in()
    before = client.get("/dose/4/").text
    assert "SIM-DOSE-3" in before and str(version) in before
    assert "Roles to confirm" in client.get("/dose/").text
    page = open_form(client, "/dose/4/", "Predict").submit("Predict", gantry="45, 135, 270", follow=True)
    assert page.status_code == 200
    run_jobs()
    after = client.get("/dose/4/").text
    assert "45°, 135°, 270°" in after and str(version) in after
    assert "Compare the best two" in after and "Not ranked" not in after


def check():
    decisions()
    settings_and_results()
    signed_month()
    files_that_read_differently()
    passing_rate_models()
    deconvolution_model()
    dose_model()
    reports = {"review:report", "registry:model_report", "scans:report"}
    assert (opened := open_everything()) >= reports, opened
