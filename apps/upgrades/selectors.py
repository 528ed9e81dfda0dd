from django.db.models import F, QuerySet

from apps.jobs.models import Job
from apps.upgrades.models import Rereading


def open_rereadings() -> QuerySet[Rereading]:
    return Rereading.objects.filter(closed_at=None)


def is_catching_up() -> bool:
    return Job.objects.filter(kind__startswith="upgrades.", state__in=Job.UNFINISHED).exists()


def open_for_plans(plan_ids: list[int]) -> QuerySet[Rereading]:
    """One row for each plan that it bears on, with that ``plan_id``."""
    return open_rereadings().filter(plans__in=plan_ids).annotate(plan_id=F("plans"))
