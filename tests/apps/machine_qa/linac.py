"""A linac whose tests are done by the day: 0 is now, and -3 is three days ago."""

from datetime import timedelta

from django.utils import timezone

from apps.incidents import services as incidents
from apps.incidents.dossier import Dossier
from apps.incidents.models import Entry, Incident
from apps.intake.services import upload
from apps.jobs.models import Queue
from apps.machine_qa import holds, selectors
from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Item
from apps.machine_qa.services import readings, results, schedules
from apps.policy.selectors import in_force
from ml_engine.simulation.machine_tests import Imager

OUTPUTS = [Item("daily_output", energy, "", 100) for energy in ("6X", "10X")]


def on(day):
    return timezone.now() + timedelta(days=day)


def imager(day, **more):
    """Each day's images have their own noise."""
    return Imager(
        **{"machine_name": "", "taken_at": on(day).replace(tzinfo=None), "seed": round(-100 * day)} | more
    )


def seen(*failed):
    return selectors.fingerprint(failed)


class Linac:
    def __init__(self, machine, user, run_jobs):
        self.machine, self.user, self.run_jobs = machine, user, run_jobs

    def schedule(self, *items, **options):
        seen = schedules.fingerprint(self.machine)
        return schedules.set_schedule(
            self.user, self.machine, items or OUTPUTS, "Agreed", seen=seen, **options
        )

    def read(self, value, day=0, kind="daily_output", energy="6X", **more):
        reading = readings.Reading(self.machine, Series.of(kind, energy), on(day), value, **more)
        return readings.add(self.user, reading)[0]

    def send(self, *files, analyse=True, to_linac=True):
        """Files as bytes, or as pairs of name and bytes."""
        named = [one if isinstance(one, tuple) else ("image.dcm", one) for one in files]
        run = upload(named, self.machine if to_linac else None, None)
        self.work() if analyse else self.run_jobs()
        run.refresh_from_db()
        return run

    def work(self):
        self.run_jobs(queues=Queue.values)

    def withdraw(self, result):
        return results.withdraw(self.user, result, "A mistake", seen(result))

    @property
    def incident(self):
        return Incident.objects.filter(machine=self.machine).latest("pk")

    def close(self, kind=Entry.Kind.RETURN):
        incidents.close(self.user, self.incident, kind, "Put right", seen=Dossier(self.incident).evidence)

    @property
    def stopped(self):
        """Why no model clears a plan on it."""
        return holds.stopped_linacs(in_force()).get(self.machine.pk, "")

    @property
    def results(self):
        return list(selectors.results().filter(machine=self.machine).reverse())
