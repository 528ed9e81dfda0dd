from datetime import timedelta

from django.utils import timezone

from apps.deliveries import selectors as deliveries
from apps.incidents import services
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue

LOOK_BACK = timedelta(days=30)
FIELDS_AT_ONCE = 500


@job("incidents.gather_recent", Queue.CPU, "Gather the last month's faults into incidents")
def gather_recent(context: Context) -> None:
    """After an upgrade from a release without incidents. Older faults stay on their plans alone."""
    recent = deliveries.with_findings().filter(delivered_at__gte=timezone.now() - LOOK_BACK)
    field_ids = list(recent.values_list("pk", flat=True))
    for start in range(0, len(field_ids), FIELDS_AT_ONCE):
        context.report(start / len(field_ids), f"{start:,} of {len(field_ids):,} fields")
        services.gather_fields(field_ids[start : start + FIELDS_AT_ONCE])
