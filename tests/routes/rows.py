"""A small simulated clinic with a row of every kind. Cases get the rows' ids, and may change what they like."""

import io
from dataclasses import replace
from datetime import UTC, timedelta
from types import SimpleNamespace

import numpy as np
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services import save_user
from apps.alerts.models import Mail
from apps.api.services import create_token
from apps.audit.models import Entry
from apps.beams.services import set_ct_table
from apps.deliveries.models import Field
from apps.dose import services as dose
from apps.dose.services import geometries, setups
from apps.dose_checks import fractions, updating
from apps.incidents import services as incidents
from apps.intake.models import Arrival, Folder
from apps.intake.services import upload
from apps.jobs import runner
from apps.jobs.models import Job
from apps.machine_qa.services import readings, results
from apps.machines.models import Machine, ServiceEvent
from apps.machines.services import record_service
from apps.measurements import services as measurements
from apps.measurements.models import Image
from apps.measurements.services import comparing, importing
from apps.plans.models import Plan
from apps.receiver.models import Sender
from apps.registry.models import ModelVersion
from apps.scans import selectors as scans
from apps.scans.demo import scan_file
from apps.scans.models import ScanSet
from apps.scans.services import import_scan_file, start_training
from ml_engine.delivery.faults import Part
from ml_engine.formats.results import Result, open_table
from ml_engine.patient.calibration import DEFAULT_CALIBRATION
from ml_engine.simulation.case_files import CaseExport
from ml_engine.simulation.machine_tests import performance_check, picket_fence
from ml_engine.simulation.phantoms import small_phantom
from ml_engine.simulation.portal import portal_images
from ml_engine.simulation.portal_file import portal_image_bytes
from ml_engine.simulation.scans import SimulatedLinac
from tests.apps.beams.signed import fitted_beam
from tests.apps.dose_checks import ward
from tests.apps.machine_qa.linac import OUTPUTS, Linac, imager, seen
from tests.apps.predictions.clinic import constant_model
from tests.simulated import MONDAY, a_plan, fraction_of, log_of, plan_file
from tests.support import PASSWORD

PLAN = a_plan(patient_id="P-17", machine_name="Linac 1")
RESULT = {
    "dose_percent": 3,
    "distance_mm": 2,
    "cutoff_percent": 10,
    "normalisation": "global",
    "device": "EPID",
}


def run_jobs():
    while job := Job.objects.filter(state="queued").order_by("id").first():
        runner.run(job.pk)
        assert Job.objects.get(pk=job.pk).state != "failed", job.kind


def sheet_file(rate, day):
    header = "Patient ID,Plan,Field,Date,Pass rate,DD (%),DTA (mm),Threshold (%),Normalisation,Device"
    return (
        f"{header}\nP-17,{PLAN.label},{PLAN.beams[0].name},2026-03-{day},{rate},3,2,10,global,EPID".encode()
    )


def portal_files(seed, **tags):
    """A predicted and a measured image of the plan's first beam."""
    delivery = PLAN.beams[0].delivery
    predicted, measured = portal_images(delivery, delivery, np.random.default_rng(seed))
    tags |= {"PatientID": "P-17", "plan_uid": PLAN.uid}
    taken_at = MONDAY + timedelta(hours=seed)
    return portal_image_bytes(predicted, **tags), portal_image_bytes(measured, taken_at=taken_at, **tags)


def case_files(patient_id):
    export = replace(CaseExport(small_phantom()), patient_id=patient_id)
    return export.files((0, 120), 20.0 * export.case.patient_mask + 40.0 * export.case.target_mask)


def predicted_case(user, patient_id):
    files = [(name, io.BytesIO(data)) for name, data in case_files(patient_id).items()]
    (case,) = dose.upload(user, files).cases.values()
    run_jobs()
    case.refresh_from_db()
    geometries.confirm(user, case, setups.suggested_wishes(case))
    run_jobs()
    case.refresh_from_db()
    return case


def _plan_rows(user, machine):
    files = plan_file(PLAN) | fraction_of(PLAN) | {"broken.dcm": b"not DICOM"}
    run = upload(files.items(), machine, user)
    twin = a_plan(2, beams=1, patient_id="P-18")
    twins = plan_file(twin) | plan_file(replace(twin, uid=f"{twin.uid}.1"))
    upload((twins | log_of(twin, minute=30, sidecar=False)).items(), machine, user)  # a doubtful link
    run_jobs()
    plan, rejected = Plan.objects.get(uid=PLAN.uid), Arrival.objects.get(name="broken.dcm")
    field = Field.objects.filter(plan=plan).earliest("pk")
    result = Result(pass_rate=98.7, measured_at=MONDAY.replace(tzinfo=UTC), **RESULT)
    sheet = importing.upload(user, "first.csv", data := sheet_file(99.1, "03"))
    importing.store(user, sheet, importing.layout_for(open_table(data)), remember=True)
    comparing.receive_image(portal_files(0)[0])
    comparing.receive_image(
        portal_files(5, ReferencedBeamNumber=1)[1]
    )  # the prediction names no beam, so it waits
    return {
        "run": run,
        "rejected": rejected,
        "rejected_sha256": rejected.files["broken.dcm"],
        "plan": plan,
        "field": field,
        "log_sha256": next(iter(field.log.files.values())),
        "result": measurements.add(user, result, plan=plan),
        "unlinked": measurements.add(user, replace(result, pass_rate=96.4, patient_identifier="P-17")),
        "sheet": sheet,
        "image": Image.objects.get(kind="measured"),
        "comparison": comparing.request_comparison(user, *portal_files(0), field.beam),
        "entry": Entry.objects.filter(patient="P-17").first(),
    }


def _scan_rows(user, machine):
    def add(name, data, **links):
        return import_scan_file(data, "tank.mcc", scan_set=ScanSet(name=name, machine=machine, **links))

    diamond = add("Diamond", scan_file(SimulatedLinac(), MONDAY, 0, diamond=True))
    chamber = add("Commissioning", scan_file(SimulatedLinac(), MONDAY, 1), reference=diamond.scan_set)
    run_jobs()
    return {
        "scan_set": chamber.scan_set,
        "scan_file": chamber.file,
        "scan": scans.scans_of(chamber.scan_set)[0],
    }


def _dose_rows(user):
    case = predicted_case(user, "P-40")
    return {
        "case": case,
        "prediction": case.setup.predictions.get(),
        "planned_dose": case.references.get(),
        "setup": case.setup,
        "volume_kind": "predicted",
    }


def _dose_check_rows(user, machine):
    upload((ward.case().files | ward.fraction()).items(), machine, user)
    run_jobs()
    plan = Plan.objects.get(uid=ward.case().plan.uid)
    updating.update(plan.pk)
    fractions.store_volumes((fraction := plan.delivered_doses.get()).pk)
    return {
        "dosed_plan": plan,
        "dose_check": plan.dose_checks.get(),
        "delivered_dose": fraction,
        "planned_volume": "planned",
    }


def _incident_rows(user):
    """On a linac of its own, so that it keeps no model from clearing the others' plans."""
    machine = Machine.objects.create(name="Old linac")
    incident = incidents.report(user, machine, Part("couch"), "Couch", timezone.now(), "It jerks")
    return {"incident": incident, "incident_note": incidents.add_note(user, incident, "Called the engineer")}


def _machine_test_rows(user):
    """On a linac of its own too."""
    linac = Linac(Machine.objects.create(name="Tested linac", mlc="millennium120"), user, None)
    linac.schedule(replace(OUTPUTS[0], interval="yearly"))
    folder, check = performance_check(taken_at=MONDAY)
    files = {"fence.dcm": picket_fence(imager(-1)), f"{folder}/Results.csv": check}
    upload(files.items(), linac.machine, user)
    run_jobs()
    reading = linac.read(100.4)
    (signed,) = readings.import_sheet(
        user, "output.csv", b"", [replace(readings.Reading.of(reading), value=99.1)]
    )
    results.sign_results(user, [signed], "", seen=seen(signed))
    mpc, fence = linac.results[:2]
    return {
        "tested_machine": linac.machine,
        "reading": reading,
        "signed_reading": signed,
        "reading_sheet": signed.sheet,
        "performance_check": mpc,
        "fence": fence,
        "fence_image": fence.images.get(),
    }


def make_rows():
    chief = save_user(None, User(username="chief", roles=["physicist", "administrator"]), PASSWORD)
    colleague = save_user(None, User(username="colleague", roles=["physicist"]), PASSWORD)
    create_token(colleague, "Nightly export")
    machine = Machine.objects.create(name="Linac 1", mlc="millennium120")
    record_service(chief, machine, ServiceEvent.Kind.OTHER, timezone.localdate(), "Replaced a fan")
    rows = _plan_rows(chief, machine) | _scan_rows(chief, machine) | _dose_rows(chief)
    rows |= {
        "chief": chief,
        "colleague": colleague,
        "machine": machine,
        "service": ServiceEvent.objects.get(),
        "job": Job.objects.first(),
        "rate_model": constant_model(machine),
        "training": start_training(chief, "IBA CC13", [rows["scan_set"]]),
        "folder": Folder.objects.create(path="/mnt/linac1", machine=machine),
        "sender": Sender.objects.create(name="Planning", ae_title="TPS", address="127.0.0.1"),
        "beam_model": fitted_beam(machine),
        "ct_table": set_ct_table(chief, "Big Bore", None, DEFAULT_CALIBRATION, "As delivered"),
        "mail": Mail.objects.create(kind=Mail.Kind.ALERT, subject="A run failed", body="See Today."),
    }
    Job.objects.filter(state="queued").update(state="cancelled")  # or the next rows would run the training
    rows |= _dose_check_rows(chief, machine)
    rows |= _incident_rows(chief)
    Job.objects.filter(state="queued").update(state="cancelled")
    rows |= _machine_test_rows(chief)
    rows |= {f"shipped_{one.task}": one for one in ModelVersion.objects.filter(shipped=True)}
    Job.objects.filter(state="queued").update(state="cancelled")  # so that a case runs its own jobs alone
    return SimpleNamespace(**{name: getattr(row, "pk", row) for name, row in rows.items()})
