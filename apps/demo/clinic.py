"""Fills the demo installation through the same services, queues and workers as real data."""

from collections.abc import Callable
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
from apps.core.access import Role
from apps.demo import story
from apps.dose import demo as dose
from apps.intake import selectors as intake
from apps.intake.models import Folder, Run
from apps.intake.services import read_folders, upload
from apps.jobs.services import in_group
from apps.machines.models import Clinic, Machine, ServiceEvent
from apps.machines.services import record_service
from apps.measurements import services as measurements
from apps.plans.models import Plan
from apps.plans.services import import_plan
from apps.review.evidence import Evidence
from apps.review.models import Kind
from apps.review.services import decide
from apps.review.standing import Standing
from apps.scans import demo as scans
from ml_engine.criteria import TG218
from ml_engine.delivery import model
from ml_engine.formats.results import Result
from ml_engine.progress import Progress
from ml_engine.simulation.linac import deliver
from ml_engine.simulation.log_files import save
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.portal import measure

SECOND_PHYSICIST = "physicist"


class Demo:
    """Builds the simulated clinic. Every step can be repeated, so the next start finishes an interrupted one."""

    def __init__(self, wait: Callable[[str], None], progress: Progress) -> None:
        if not settings.DEMO:
            raise RuntimeError("Simulated data never goes into a real installation.")
        self.wait, self.progress = wait, progress
        self.folder: Path = settings.DATA_DIR / "linacs"
        self.plans: dict[str, Plan] = {}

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

    def _receive(self, plan: model.RTPlan, day: int, *, measured: bool) -> None:
        if plan.uid in self.plans:
            return
        with in_group("demo"):
            row, _ = import_plan(plan_bytes(plan))
        self.plans[plan.uid] = row
        Plan.objects.filter(pk=row.pk).update(received_at=self._at(day, 11))
        rng = np.random.default_rng(int(plan.uid[-8:]))
        for beam, stored in zip(plan.beams, row.beams.all(), strict=True) if measured else ():
            rate = measure(beam.delivery, deliver(beam, rng).delivered, rng)[TG218.label]
            result = Result(
                pass_rate=round(rate, 1),
                dose_percent=TG218.dose_percent,
                distance_mm=TG218.distance_mm,
                cutoff_percent=TG218.cutoff_percent,
                normalisation="global",
                device="Simulated portal imager",
                measured_at=self._at(day, 18),
            )
            measurements.add(
                self.user, result, beam=stored, key=uuid5(NAMESPACE_OID, f"{plan.uid}.{beam.number}")
            )

    def _deliver(self, days: range) -> None:
        """The last day goes into the linacs' folders, for the nightly run; earlier ones are uploaded."""
        runs = []
        for start in range(0, len(days), 5):
            self.progress(start / len(days), "Simulating the clinic's deliveries")
            week = days[start : start + 5]
            for day in week:
                for number in range(len(story.APPOINTMENTS)):
                    self._receive(story.course_on(day, number), day - 1, measured=True)
            for name, machine in self.machines.items():
                logs = [story.logs_of(self.day_zero, day, name) for day in week]
                if week[-1] == days[-1]:
                    save(self.folder / name, logs.pop())
                if logs:
                    runs.append(upload((item for files in logs for item in files.items()), machine, None))
        for run in runs:
            self.wait(run.group)

    def _sign_what_is_past(self) -> None:
        recent = {plan.uid for plan in story.new_plans().values()}
        for plan in self.plans.values():
            standing = Standing(Evidence(plan))
            if plan.uid not in recent and standing.is_clean:
                decide(self.user, plan, Kind.ACCEPT, "", seen=standing.fingerprint)

    def _history(self) -> None:
        for day, plan in story.measured_only():
            self.progress(1 - day / story.FIRST_DAY, "Simulating measured plans")
            self._receive(plan, day, measured=True)
        for role, plan in story.new_plans().items():
            self._receive(plan, 0, measured=role not in ("complex", "unmeasured"))
        with in_group("demo"):
            dose.populate(self.user)
            scans.populate(list(self.machines.values()), self.user)
        if not ServiceEvent.objects.exists():
            machine, served_on = self.machines["Linac A"], story.working_day(self.day_zero, -32)
            record_service(
                self.user, machine, ServiceEvent.Kind.MLC, served_on, "Simulated leaf motor change."
            )

    def populate(self, password: str) -> None:
        self._set_up(password)
        done = self.folder / "simulated-until"
        first = int(done.read_text()) + 1 if done.exists() else story.FIRST_DAY
        last = int(np.busday_count(self.day_zero, timezone.localdate())) - 1
        if first == story.FIRST_DAY:
            self._history()
        self._deliver(range(max(first, last + story.FIRST_DAY), last + 1))
        self.wait("demo")
        self._sign_what_is_past()
        self.wait(read_folders(Run.Trigger.NIGHTLY, intake.watched()).group)
        done.write_text(str(last))
