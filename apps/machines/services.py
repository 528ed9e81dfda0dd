from datetime import date

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, save_and_record
from apps.core.db import lock
from apps.machines import signals
from apps.machines.models import Machine, ServiceEvent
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
