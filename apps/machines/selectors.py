from datetime import date

from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.machines.models import Clinic, Machine, ServiceEvent


def clinic() -> Clinic:
    """The clinic's settings, or unsaved defaults before the first start."""
    return Clinic.objects.first() or Clinic()


def today() -> date:
    """Today's date in the clinic's time zone, also outside a request."""
    return timezone.localdate(timezone=clinic().zone)


def service_events() -> QuerySet[ServiceEvent]:
    """The service events that were neither corrected nor withdrawn. Some may be booked for a later day."""
    return ServiceEvent.objects.filter(superseded_by=None, is_withdrawal=False)


def machine_called(name: str) -> Machine | None:
    """The one machine that a plan or a result means by this name."""
    name = name.strip()
    found = Machine.objects.filter(Q(name__iexact=name) | Q(plan_name__iexact=name))
    return found[0] if name and len(found) == 1 else None
