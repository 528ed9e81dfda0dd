"""How 0.1.0-clinic.tar was made. This runs only in a checkout of release 0.1.0, with the target folder as argument.

Everything is simulated. The models are trained for moments, so they are good for nothing but this test.
"""

import io
import json
import sys
import tempfile
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

from ml_engine.simulation.plans import simulate_plan
from tests.simulated import MONDAY, log_of, plan_file

REASON = "Simulated."


def small_plan(seed, label, complexity=0.05, **more):
    """Of few MU, so that its logs are short."""
    plan = simulate_plan(
        seed, "step_and_shoot", complexity=complexity, beams=1, size_mm=50, machine_name="Linac 1", **more
    )
    (beam,) = plan.beams
    delivery = replace(beam.delivery, mu=beam.delivery.mu * 15 / beam.delivery.total_mu)
    return replace(plan, label=label, beams=(replace(beam, delivery=delivery),))


def edited(plan, edit):
    import pydicom

    ((name, data),) = plan_file(plan).items()
    edit(dataset := pydicom.dcmread(io.BytesIO(data)))
    dataset.save_as(stream := io.BytesIO())
    return {name: stream.getvalue()}


class Clinic:
    def __init__(self):
        from apps.accounts.models import User
        from apps.accounts.services import save_user
        from apps.machines.services import machine_named

        self.user, self.second = (
            save_user(None, User(username=name, roles=["physicist", "administrator"]))
            for name in ("physicist", "second")
        )
        self.machine = machine_named("Linac 1")

    def work(self):
        from apps.jobs import runner
        from apps.jobs.models import Job

        while job := Job.objects.filter(state="queued").order_by("id").first():
            runner.run(job.pk)
            job.refresh_from_db()
            assert job.state != "failed", job.error

    def send(self, *files):
        """Gives the plan that was stored last."""
        from apps.intake.services import upload
        from apps.plans.models import Plan

        for some in files:
            upload(some.items(), self.machine, self.user)
            self.work()
        return Plan.objects.latest("pk")

    def measure(self, plan, rate, at=MONDAY):
        from apps.measurements.services import add
        from ml_engine.formats.results import Result

        criteria = {"dose_percent": 3, "distance_mm": 2, "cutoff_percent": 10, "normalisation": "global"}
        add(self.user, Result(pass_rate=rate, device="EPID", measured_at=at, **criteria), plan=plan)
        self.work()

    def decide(self, plan, kind, user=None):
        from apps.review.models import Kind
        from apps.review.services import decide
        from apps.review.standing import standings

        plan.refresh_from_db()
        decide(user or self.user, plan, Kind(kind), REASON, seen=standings([plan])[0].fingerprint)

    def passing_rate_models(self):
        """One that was suspended, and a later one that is commissioned and clears a plan."""
        from apps.predictions import services
        from apps.predictions.audit_sample import is_drawn
        from apps.registry.models import Status
        from apps.registry.selectors import evidence_of
        from apps.registry.services import move
        from ml_engine.gpr.recipes import RECIPES

        RECIPES["paper"] = replace(RECIPES["paper"], epochs=2, folds=2, width=2)
        for number in range(42):
            fails = number % 3 == 0
            plan = self.send(plan_file(small_plan(100 + number, "Trained on", 0.3 if fails else 0.05)))
            self.measure(plan, (90 if fails else 99) + number % 7 / 10, MONDAY - timedelta(days=100 - number))
        scope = {"machines": [str(self.machine.pk)], "techniques": ["step_and_shoot"], "energies": ["6X"]}
        for is_suspended in (True, False):
            run = services.start_training(self.user, "EPID", recipe="paper", sensitivity_percent=80)
            self.work()
            run.refresh_from_db()
            services.commission(self.user, run.version, scope, REASON, seen=evidence_of(run.version))
            if is_suspended:
                move(self.user, run.version, Status.SUSPENDED, REASON)
            self.work()
        plans = (self.send(plan_file(small_plan(seed, "Cleared"))) for seed in range(200, 206))
        self.decide(next(plan for plan in plans if not is_drawn(plan) and plan.review.is_clean), "accept")

    def deliveries(self):
        from apps.deliveries.models import Field
        from apps.machines.services import record_service, set_limits
        from apps.review.models import Kind
        from apps.review.services import note

        own = {"leaf_rms_tolerance_mm": 0.4, "rate_criteria": "3%/2mm", "rate_action_percent": 88.0}
        set_limits(self.user, self.machine, "", own, REASON)
        record_service(self.user, self.machine, "other", date(2026, 3, 20), REASON)

        moved = small_plan(1, "Logs moved here")
        self.send(plan_file(small_plan(2, "Same patient", patient_id=moved.patient_id)))
        log_only = self.send(log_of(moved, sidecar=False))
        self.measure(log_only, 78)
        note(self.user, log_only, Kind.COMMENT, "Simulated comment on the log-only plan.")
        self.decide(log_only, "replan")
        plan = self.send(plan_file(moved))
        assert plan.fields.exists() and not plan.steps.exists() and log_only.steps.count() == 2

        log_only = self.send(log_of(small_plan(3, "Log only"), day=1))
        self.measure(log_only, 99, MONDAY + timedelta(days=1))
        self.decide(log_only, "accept_with_reason")

        twin = small_plan(4, "Twin")
        self.send(*(plan_file(replace(twin, uid=uid)) for uid in ("1.2.3", "1.2.4")), log_of(twin, day=2))
        assert Field.objects.latest("pk").link == "doubtful"

        resumed = small_plan(5, "Interrupted")
        parts = log_of(resumed, day=3, stop_at=0.4), log_of(resumed, day=3, minute=2, start_at=0.4)
        self.measure(plan := self.send(plan_file(resumed), *parts), 99)
        self.decide(plan, "accept_with_reason")

        faulty = small_plan(6, "Countersigned")
        self.measure(plan := self.send(plan_file(faulty), log_of(faulty, day=4, mu_scale=1.05)), 85)
        self.decide(plan, "accept_with_reason")
        self.decide(plan, "countersign", self.second)

    def odd_plans(self):
        from copy import deepcopy

        from ml_engine.formats.rtdose import item

        def boost(dataset):
            dataset.FractionGroupSequence.append(group := deepcopy(dataset.FractionGroupSequence[0]))
            group.FractionGroupNumber, group.NumberOfFractionsPlanned = 2, 5
            group.ReferencedBeamSequence[0].BeamMeterset = 10

        def verify(dataset):
            dataset.PlanIntent = "VERIFICATION"
            dataset.ReferencedRTPlanSequence = [
                item(
                    ReferencedSOPClassUID=dataset.SOPClassUID,
                    ReferencedSOPInstanceUID=plan.uid,
                    RTPlanRelationship="VERIFIED_PLAN",
                )
            ]

        plan = small_plan(7, "Two groups")
        self.send(edited(plan, boost), log_of(plan, day=7))
        self.send(edited(replace(plan, uid="1.2.5", label="Verification"), verify))

    def results(self):
        from apps.measurements import importing
        from ml_engine.formats.results import open_table
        from ml_engine.simulation.portal_file import portal_image_bytes
        from tests.engine.results.test_portal_images import field

        plan = small_plan(8, "Sheet and portal")
        self.send(plan_file(plan))
        data = f"Plan UID,Date,Criteria,Pass rate\n{plan.uid},2026-03-01,3%/2mm,98.5\n".encode()
        sheet = importing.upload(self.user, "results.csv", data)
        importing.store(self.user, sheet, importing.layout_for(open_table(data)), remember=True)
        image = partial(
            portal_image_bytes, plan_uid=plan.uid, PatientID=plan.patient_id, ReferencedBeamNumber=1
        )
        self.send({"predicted.dcm": image(field()), "measured.dcm": image(field() * 1.01, taken_at=MONDAY)})

    def scans(self):
        from apps.registry.models import ModelVersion
        from apps.registry.selectors import evidence_of
        from apps.scans import demo, services, training
        from apps.scans.models import ScanSet
        from ml_engine.deconvolution import clinic
        from ml_engine.formats.scans import parse_scans, write_scans
        from ml_engine.simulation.scans import Linac

        def add(name, data, answers=None, **links):
            scan_set = ScanSet(name=name, machine=self.machine, **links)
            services.import_scan_file(data, name, user=self.user, scan_set=scan_set, answers=answers)
            self.work()
            return ScanSet.objects.get(pk=scan_set.pk)

        clinic.train_clinic = partial(clinic.train_clinic, linacs=40, steps=6)
        scan_file = partial(demo.scan_file, Linac(), datetime(2026, 3, 5, 9))  # noqa: DTZ001
        paired = add("chamber.mcc", scan_file(0), reference=add("diamond.mcc", scan_file(1, diamond=True)))
        training.start(self.user, "IBA CC13", [paired])
        self.work()
        version = ModelVersion.objects.first()
        training.commission(self.user, version, [self.machine], REASON, seen=evidence_of(version))
        rfa300 = write_scans(parse_scans(scan_file(3))[2:], "rfa300")
        rfa300 = rfa300.replace(b"# Axes: X is crossline, Y is inline", b"#")  # as a scanner writes it
        for scan_set in (
            add("annual.mcc", scan_file(2), baseline=paired),
            add("rfa300.asc", rfa300, {"detector": "IBA CC13"}),
        ):
            services.accept(self.user, scan_set, REASON, seen=scan_set.evidence)
        add("no unit.csv", b"Position,Dose\n-3,1\n-2,50\n-1,99\n0,100\n1,99\n2,50\n3,1\n")

    def doses(self):
        from apps.dose import geometries, selectors, services, training
        from apps.dose.models import choices_from_json
        from apps.registry.services import register
        from ml_engine.simulation.case_files import Export
        from ml_engine.simulation.phantoms import small_phantom
        from ml_engine.voltron.geometry import CONFIGURATIONS
        from ml_engine.voltron.model import DoseModel, shipped_model
        from ml_engine.voltron.presets import Preset

        def add(number):
            files = Export(phantom, f"SIM-DOSE-{number}").files(dose_gy=planned_gy)
            sent = services.upload(self.user, [(name, io.BytesIO(data)) for name, data in files.items()])
            self.work()
            (case,) = sent.cases.values()
            case.refresh_from_db()
            return case

        def confirm(case, version):
            geometries.confirm(self.user, case, choices_from_json(case.suggestions), version)
            self.work()

        tiny = Preset(residual=True, width=8, max_width=8, patch=16, group_norm=False)
        bundle = DoseModel.untrained("Tiny", shipped_model().beam, tiny).to_bundle()
        coarse = {name: values.round(1) for name, values in bundle.tensors.items()}  # these compress well
        base = register(replace(bundle, tensors=coarse), self.user)
        phantom = small_phantom()
        selectors.default_version = lambda: base  # the shipped one is left out, for its size
        planned_gy = 20.0 * phantom.patient_mask + 40.0 * phantom.target_mask
        for number in range(3):
            confirm(add(number), base)
        examples = [each for each in selectors.own_comparisons() if each.prediction.setup.confirmed_at]
        run = training.start(self.user, "Clinic dose", base, examples, 2, simulated=True)
        self.work()
        run.refresh_from_db()
        confirm(case := add(3), run.version)
        seen = selectors.validation_of(run.version).fingerprint
        training.commission(self.user, run.version, "Phantoms", REASON, seen=seen)
        geometries.add_geometry(self.user, case, CONFIGURATIONS["C3"])
        self.work()
        add(4)  # its roles are never confirmed

    def month(self):
        from apps.trends import services
        from apps.trends.month import Month

        while services.catch_up_a_little():
            pass
        day = MONDAY.date()
        services.sign_month(self.user, self.machine, day, REASON, seen=Month(self.machine, day).evidence)


def fill():
    clinic = Clinic()
    for step in ("deliveries", "odd_plans", "results", "scans", "doses", "passing_rate_models", "month"):
        getattr(clinic, step)()
        print(step, flush=True)
    clinic.work()


if __name__ == "__main__":
    from tests.system.installation import Installation
    from tests.system.stored import FACTS

    backup = Path(sys.argv[1], "0.1.0-clinic.tar")
    with tempfile.TemporaryDirectory() as folder, Installation(Path(folder)) as site, site.database_running():
        site.hold("small models only")
        site.run("upgrade")
        script = f"import runpy; runpy.run_path({__file__!r})['fill']()"
        assert site.start("shell", "-c", script, stdout=None).wait() == 0
        site.run("backup", backup)
        facts = {name: site.sql(query) for name, query in FACTS.items()}
    backup.with_suffix(".json").write_text(json.dumps(facts, indent=1) + "\n")
