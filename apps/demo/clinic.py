"""Fills the demo installation through the same services, queues and workers as real data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from datetime import time as clock
from pathlib import Path
from uuid import NAMESPACE_OID, uuid5

import numpy as np
from django.conf import settings
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services import save_user
from apps.audit.services import save_and_record
from apps.beams import demo as beams
from apps.beams.selectors import beam_in_force
from apps.core.access import Role
from apps.demo import machine_tests, story
from apps.dose import demo as dose
from apps.dose_checks import backlog
from apps.dose_checks.selectors import goals_in_force
from apps.dose_checks.services import set_goals
from apps.intake import selectors as intake
from apps.intake.models import Folder, Run
from apps.intake.services import read_folders, upload
from apps.jobs.services import in_group
from apps.machines.models import Clinic, Machine, ServiceEvent
from apps.machines.services import record_service
from apps.measurements import services as measurements
from apps.plans.models import Plan
from apps.plans.services import import_plan
from apps.policy import services as policy
from apps.policy.rules import OFFERED
from apps.policy.selectors import first_treatments, in_force
from apps.review.evidence import Evidence
from apps.review.models import Kind, Review
from apps.review.services import decide, refresh
from apps.review.standing import Standing
from apps.scans import demo as scans
from ml_engine.criteria import TG218
from ml_engine.delivery import model
from ml_engine.formats.results import Result
from ml_engine.planning.dvh_goals import parse_goals
from ml_engine.progress import Progress
from ml_engine.simulation.linac import deliver
from ml_engine.simulation.log_files import save
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.portal import TYPICAL, Portal, measure

SECOND_PHYSICIST = "physicist"
GROUP = "demo"
GENERIC_BEAM = (
    "Simulated: this linac's beam model is not commissioned yet, so the MU were checked another way."
)


class Demo:
    """Builds the simulated clinic. Every step can be repeated, so the next start finishes an interrupted one."""

    def __init__(self, wait: Callable[[str], None], progress: Progress) -> None:
        if not settings.DEMO:
            raise RuntimeError("Simulated data never goes into a real installation.")
        self.wait, self.progress = wait, progress
        self.folder: Path = settings.DATA_DIR / "linacs"
        self.runs: list[Run] = []

    def _set_up(self, password: str) -> None:
        self.user = User.objects.filter(username=SECOND_PHYSICIST).first() or User(
            username=SECOND_PHYSICIST, full_name="Demo physicist", roles=[Role.PHYSICIST]
        )
        save_user(None, self.user, password)
        if not Clinic.objects.exists():
            save_and_record(None, Clinic(name="Simulated clinic"))
        self.machines = {}
        for name, mlc in story.LINACS.items():
            self.machines[name], _ = Machine.objects.get_or_create(name=name, defaults={"mlc": mlc})
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            Folder.objects.get_or_create(
                path=str(self.folder / name), defaults={"machine": self.machines[name]}
            )
        anchor = self.folder / "day-zero"
        if not anchor.exists():
            anchor.write_text(story.working_day(timezone.localdate() - timedelta(days=1), 0).isoformat())
        self.day_zero = date.fromisoformat(anchor.read_text())

    def _at(self, day: int, hour: int) -> datetime:
        return timezone.make_aware(datetime.combine(story.working_day(self.day_zero, day), clock(hour)))

    def _wait(self) -> None:
        while self.runs:
            self.wait(self.runs.pop().group)
        self.wait(GROUP)

    def _calculate_dose(self) -> None:
        backlog.dispatch(everything=True)
        self._wait()

    def _sign_policy(self) -> None:
        if not goals_in_force():
            set_goals(self.user, parse_goals(story.GOALS), "Simulated goals.")
        if not in_force():
            rules = replace(OFFERED, go_live_on=story.working_day(self.day_zero, story.GO_LIVE_DAY))
            draft = policy.propose(self.user, rules, follows=0)
            self._wait()
            draft.refresh_from_db()
            reason = "Simulated: the offered policy, with our go-live date."
            policy.sign_draft(self.user, draft, reason, seen=policy.fingerprint(draft))

    def _stored(self, plan: model.RTPlan) -> Plan:
        return Plan.objects.exclude(original=None).get(uid=plan.uid)

    def _book(self, row: Plan, received_day: int, first_day: int | None) -> None:
        Plan.objects.filter(pk=row.pk).update(received_at=self._at(received_day, 11))
        if first_day is not None and not first_treatments(row).exists():
            policy.set_first_treatment(self.user, row, story.working_day(self.day_zero, first_day))

    def _measure(self, plan: model.RTPlan, day: int, portal: Portal) -> None:
        rng, hour = np.random.default_rng(int(plan.uid[-8:])), 18
        for beam, stored in zip(plan.beams, self._stored(plan).beams.all(), strict=True):
            delivered = deliver(beam, rng, story.faults_of(beam.machine_name, day, hour)).delivered
            result = Result(
                pass_rate=round(measure(beam.delivery, delivered, rng, portal)[TG218.label], 1),
                dose_percent=TG218.dose_percent,
                distance_mm=TG218.distance_mm,
                cutoff_percent=TG218.cutoff_percent,
                normalisation="global",
                device="Simulated portal imager",
                measured_at=self._at(day, hour),
            )
            key = uuid5(NAMESPACE_OID, f"{plan.uid}.{beam.number}")
            measurements.add(self.user, result, beam=stored, key=key)

    def _upload_logs(self, days: range) -> None:
        for start in range(0, len(days), 5):
            self.progress(start / len(days), "Simulating the clinic's deliveries")
            for name, machine in self.machines.items():
                logs = (story.logs_of(self.day_zero, day, name) for day in days[start : start + 5])
                self.runs.append(upload((item for files in logs for item in files.items()), machine, None))

    def _history(self) -> None:
        """All from before the clinic went live. The workers read its logs while the rest is simulated."""
        self._sign_policy()
        if not ServiceEvent.objects.exists():
            machine, served_on = self.machines["Linac A"], story.working_day(self.day_zero, -32)
            record_service(
                self.user, machine, ServiceEvent.Kind.MLC, served_on, "Simulated leaf motor change."
            )
        studied = Plan.objects.get(structure_set=dose.populate(self.user).structure_set_id)
        self._book(studied, story.FIRST_DAY, story.FIRST_DAY + 1)
        self._upload_logs(range(story.FIRST_DAY, story.GO_LIVE_DAY))
        for day, plan in story.measured_only():
            self.progress(1 - day / story.FIRST_DAY, "Simulating measured plans")
            self._book(import_plan(plan_bytes(plan))[0], day, day + 1)
            self._measure(plan, day, TYPICAL)
        self._book(import_plan(plan_bytes(story.machine_test()))[0], story.GO_LIVE_DAY - 1, None)
        scans.populate(list(self.machines.values()), self.user)
        machine = self.machines[story.COMMISSIONED_LINAC]
        if not beam_in_force(machine.pk, "6X", machine.mlc).version:
            beams.commission(machine, self.user)

    def _check(self, patients: Sequence[story.Patient]) -> None:
        """Receive their plans, CTs and planned doses, measure what is modulated, and check the doses."""
        for done, patient in enumerate(patients):
            self.progress(done / len(patients), "Simulating patients")
            self.runs.append(upload(story.case_of(patient).files.items(), self.machines[patient.linac], None))
        self._wait()
        backlog.dispatch(everything=True)
        for patient in patients:
            plan = story.case_of(patient).plan
            self._book(
                self._stored(plan),
                patient.received_day,
                patient.first_day if patient in story.NEW_PATIENTS else None,
            )
            if patient.measured_day is not None:
                self._measure(plan, patient.measured_day, story.TUNED_PORTAL)
        self._calculate_dose()

    def _accept(self, patient: story.Patient) -> None:
        plan = self._stored(story.case_of(patient).plan)
        standing = Standing(Evidence(plan))
        if standing.is_clean:
            decide(self.user, plan, Kind.ACCEPT, "", seen=standing.fingerprint)
        elif standing.open_points and patient.linac != story.COMMISSIONED_LINAC:
            decide(self.user, plan, Kind.ACCEPT_WITH_REASON, GENERIC_BEAM, seen=standing.fingerprint)

    def _count_as_checked_in_time(self, patient: story.Patient) -> None:
        """Checks and signatures bear the real time, which is later than the simulated first fraction."""
        plan = self._stored(story.case_of(patient).plan)
        Review.objects.filter(plan=plan).update(checked_at=self._at(patient.first_day - 1, 19))
        refresh([plan.pk])

    def _treat(self, days: range, new: Sequence[story.Patient]) -> None:
        """The last day goes into the linacs' folders, for the nightly run; earlier ones are uploaded."""
        starting = [one for one in story.treated_on(days) if not self._has_begun(one)]
        self._check([*starting, *new])
        for patient in starting:
            self._accept(patient)
        self._upload_logs(days[:-1])
        for name in self.machines:
            save(self.folder / name, story.logs_of(self.day_zero, days[-1], name))
        self._wait()
        self._read_folders()
        for patient in story.treated_on(days):
            self._count_as_checked_in_time(patient)

    def _has_begun(self, patient: story.Patient) -> bool:
        return Plan.objects.filter(uid=story.case_of(patient).plan.uid, fields__isnull=False).exists()

    def _test_machines(self, days: range) -> None:
        runs = (machine_tests.populate(self.user, one, self.day_zero, days) for one in self.machines.values())
        self.runs += filter(None, runs)

    def _read_folders(self) -> None:
        self.wait(read_folders(Run.Trigger.NIGHTLY, intake.watched()).group)

    def populate(self, password: str) -> None:
        self._set_up(password)
        done = self.folder / "simulated-until"
        last = int(np.busday_count(self.day_zero, timezone.localdate())) - 1
        with in_group(GROUP):
            if not done.exists():
                self._history()
                self._test_machines(range(story.FIRST_DAY, last + 1))
                self._treat(range(story.GO_LIVE_DAY, last + 1), story.NEW_PATIENTS)
                self._calculate_dose()
            elif days := range(max(int(done.read_text()) + 1, last + story.FIRST_DAY), last + 1):
                self._test_machines(days)
                self._treat(days, ())  # their delivered doses, perhaps hundreds, follow once the site is up
            else:
                self._read_folders()
        done.write_text(str(last))
