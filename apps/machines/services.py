from datetime import date
from typing import Any, get_args

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, save_and_record
from apps.core.db import lock
from apps.machines import signals
from apps.machines.limits import LimitBook
from apps.machines.models import LimitSet, Machine, ServiceEvent
from ml_engine.delivery.model import LogFormat
from ml_engine.delivery.technique import TECHNIQUES
from ml_engine.errors import InputError


@transaction.atomic
def machine_named(name: str) -> Machine:
    """The machine of that name, added if it is new."""
    name = name.strip()
    if not 0 < len(name) <= 100:
        raise InputError("A machine's name has 1 to 100 characters.")
    lock("machines")
    if not (machine := Machine.objects.filter(name__iexact=name).first()):
        save_and_record(None, machine := Machine(name=name))
    return machine


@transaction.atomic
def record_service(user: User, machine: Machine, kind: str, day: date, description: str) -> ServiceEvent:
    event = ServiceEvent.objects.create(
        machine=machine, kind=kind, day=day, description=description, recorded_by=user
    )
    record(user, "service.recorded", f"Recorded {event}", subject=event, reason=description)
    signals.service_recorded.send(ServiceEvent, event=event)
    return event


@transaction.atomic
def set_limits(user: User, machine: Machine, technique: str, values: dict[str, Any], reason: str) -> LimitSet:
    """Replace the machine's own values for a technique, or for all. Stored results keep their limits."""
    lock("limits")
    before = LimitBook().own.get((machine.pk, technique), {})
    limits = LimitSet.objects.create(
        machine=machine, technique=technique, values=values, reason=reason, set_by=user
    )
    book = LimitBook()
    for log_format in get_args(LogFormat):
        for key in TECHNIQUES:
            book.every_value(machine.pk, key, log_format)  # refuses any mix that contradicts itself
    record(
        user,
        "limits.changed",
        f"Changed the {limits}",
        subject=limits,
        reason=reason,
        before=before,
        after=values,
    )
    signals.limits_changed.send(LimitSet, machine=machine)
    return limits
