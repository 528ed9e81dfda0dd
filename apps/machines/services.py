from datetime import date
from typing import Any

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, require_reason, save_and_record
from apps.core.db import lock
from apps.machines import selectors, signals
from apps.machines.limits import ACTION_OF, SETTINGS, LimitBook
from apps.machines.models import Clinic, LimitSet, Machine, ServiceEvent, technique_choices
from ml_engine.delivery.technique import TECHNIQUES
from ml_engine.errors import InputError

EARLIEST_DAY = date(1990, 1, 1)
MAX_DAYS_AHEAD = 90  # for a service that is booked


@transaction.atomic
def save_clinic(user: User | None, clinic: Clinic, reason: str = "") -> None:
    """Save the clinic's settings. A new time zone is taken as a correction, which applies to the past too."""
    lock("clinic")
    old = selectors.clinic().zone
    save_and_record(user, clinic, reason=reason)
    if clinic.zone != old:
        signals.zone_changed.send(Clinic, old=old, new=clinic.zone)


@transaction.atomic
def machine_named(name: str) -> Machine:
    """The machine of that name, added if it is new."""
    name = name.strip()
    if not 0 < len(name) <= 100:
        raise InputError("A machine's name has 1 to 100 characters.")
    lock("machines")
    if not (machine := Machine.objects.filter(name__iexact=name).first()):
        machine = save_machine(None, Machine(name=name))
    return machine


@transaction.atomic
def save_machine(user: User | None, machine: Machine) -> Machine:
    """Save its settings, and announce those that changed. Of a new machine, that is its name."""
    before = Machine.objects.select_for_update(no_key=True).filter(pk=machine.pk).values().first()
    save_and_record(user, machine)
    changed = (
        {name for name, value in before.items() if getattr(machine, name) != value} if before else {"name"}
    )
    if changed:
        signals.machine_changed.send(Machine, machine=machine, changed=changed)
    return machine


def _check_service_day(day: date) -> None:
    if day < EARLIEST_DAY:
        raise InputError(f"The day {day} is before {EARLIEST_DAY.year}. Check the year.")
    if (day - selectors.today()).days > MAX_DAYS_AHEAD:
        raise InputError(
            f"The day {day} is more than {MAX_DAYS_AHEAD} days ahead. Check the year, or record the service later."
        )


@transaction.atomic
def record_service(user: User, machine: Machine, kind: str, day: date, description: str) -> ServiceEvent:
    _check_service_day(day)
    event = ServiceEvent.objects.create(
        machine=machine, kind=kind, day=day, description=description, recorded_by=user
    )
    record(user, "service.recorded", f"Recorded {event}", subject=event, reason=description)
    signals.service_recorded.send(ServiceEvent, event=event)
    return event


def _supersede(user: User, old: ServiceEvent, reason: str, **changes: Any) -> ServiceEvent:
    require_reason(reason)
    lock(f"service event {old.pk}")
    if not selectors.service_events().filter(pk=old.pk).exists():
        raise InputError("This entry has already been corrected or withdrawn. See the machine's page.")
    values = {name: getattr(old, name) for name in ("machine", "kind", "day", "description")} | changes
    return ServiceEvent.objects.create(supersedes=old, reason=reason, recorded_by=user, **values)


@transaction.atomic
def correct_service(
    user: User, old: ServiceEvent, machine: Machine, kind: str, day: date, description: str, reason: str
) -> ServiceEvent:
    """Put a new entry in the place of the old one, which stays visible."""
    _check_service_day(day)
    is_same_service = (machine, kind, day) == (old.machine, old.kind, old.day)
    if is_same_service and description == old.description:
        raise InputError("Nothing was changed.")
    new = _supersede(user, old, reason, machine=machine, kind=kind, day=day, description=description)
    summary = f"Corrected {old} to {new}"
    record(user, "service.corrected", summary, subject=new, reason=reason, description=description)
    if not is_same_service:
        signals.service_withdrawn.send(ServiceEvent, event=old)
        signals.service_recorded.send(ServiceEvent, event=new)
    return new


@transaction.atomic
def withdraw_service(user: User, event: ServiceEvent, reason: str) -> ServiceEvent:
    """Withdraw a service event. It stays visible, and no longer counts."""
    withdrawal = _supersede(user, event, reason, is_withdrawal=True)
    record(user, "service.withdrawn", f"Withdrew {event}", subject=event, reason=reason)
    signals.service_withdrawn.send(ServiceEvent, event=event)
    return withdrawal


def _check_limits(book: LimitBook, machine: Machine, technique: str) -> None:
    """Refuse a value out of range, and a tolerance that would not take effect as it was typed."""
    own = book.own_values(machine.pk, technique)
    in_force = book.every_value(machine.pk, technique, machine.log_format)
    for name, action in ACTION_OF.items():
        if name in own and own[name] != in_force[name]:
            raise InputError(
                f"{SETTINGS[name]['label']}: {own[name]:g} must be reached before the action level, which is "
                f"{in_force[action]:g} for {technique_choices()[technique]}. Set the action level too."
            )


@transaction.atomic
def set_limits(user: User, machine: Machine, technique: str, values: dict[str, Any], reason: str) -> LimitSet:
    """Replace the machine's own values for a technique, or for all. Stored results keep their limits."""
    lock("limits")
    before = LimitBook().own.get((machine.pk, technique), {})
    limits = LimitSet.objects.create(
        machine=machine, technique=technique, values=values, reason=reason, set_by=user
    )
    book = LimitBook()
    for key in [technique] if technique else TECHNIQUES:
        _check_limits(book, machine, key)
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
