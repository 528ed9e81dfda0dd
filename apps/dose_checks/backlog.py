"""What is still to be calculated. A change only marks its plan, and a few jobs at a time work the marks off.

So storing a night's logs costs one statement more, and a new plan never waits behind a thousand fractions.
"""

from collections.abc import Iterable
from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q
from django.db.models.functions import Greatest
from django.utils import timezone

from apps.core.db import lock
from apps.dose_checks import selectors
from apps.dose_checks.models import ASKED, PlanDose
from apps.jobs import clock
from apps.jobs.models import Job, Queue
from apps.jobs.services import enqueue

UPDATE_JOB = "dose_checks.update"
JOBS_AT_ONCE = 16
WAIT_FOR_LOGS = timedelta(minutes=30)


def _mark(column: str, plan_ids: Iterable[int]) -> None:
    rows = [PlanDose(plan_id=pk, **{column: timezone.now()}) for pk in sorted(plan_ids)]
    PlanDose.objects.bulk_create(rows, update_conflicts=True, unique_fields=["plan"], update_fields=[column])


def ask_for_checks(plan_ids: Iterable[int]) -> None:
    """A piece of each has changed, so its last check no longer stands. Hold the plans' locks."""
    _mark("check_asked_at", plan_ids)


def ask_for_fractions(plan_ids: Iterable[int]) -> None:
    """Their fields have changed. Hold the plans' locks."""
    _mark("fractions_asked_at", plan_ids)


def ask_for_rechecks(plan_ids: Iterable[int]) -> None:
    """Their results stand until there is time to see whether they would change. Hold the plans' locks."""
    _mark("recheck_asked_at", plan_ids)


def dispatch(*, everything: bool = False) -> None:
    """Queue jobs for the most urgent marks: new plans, then new logs, then rechecks."""
    # A job that failed is owed and is retried, so only a newer mark earns another.
    is_free = Q(job=None) | Q(job__state=Job.State.DONE)
    is_free |= Q(job__finished_at__lt=Greatest(*ASKED))
    ready = selectors.due().filter(is_free).order_by(*(F(column).asc(nulls_last=True) for column in ASKED))
    if not ready.exists():
        return
    with transaction.atomic():
        lock("dose backlog")
        ready = ready.select_for_update(of=["self"], skip_locked=True, no_key=True).only("pk")
        if not everything:
            unfinished = Job.objects.filter(state__in=Job.UNFINISHED)
            if unfinished.filter(kind__startswith="intake.").exists():
                # The rest of a fraction's logs may be about to arrive.
                is_fresh = Q(check_asked_at=None, fractions_asked_at__range=clock.within(WAIT_FOR_LOGS))
                ready = ready.exclude(is_fresh)
            ready = ready[: max(JOBS_AT_ONCE - unfinished.filter(queue=Queue.DOSE).count(), 0)]
        for row in ready:
            PlanDose.objects.filter(pk=row.pk).update(job=enqueue(UPDATE_JOB, plan_id=row.pk))
