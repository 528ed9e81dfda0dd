"""What logs say of the linac that wrote them."""

from collections.abc import Sequence

from apps.deliveries.models import Log
from apps.machines.models import Machine
from apps.machines.services import save_machine
from ml_engine.errors import InputError


def check_serial(machine: Machine, serial: str) -> list[str]:
    """Refuse a log that is known to be another linac's. Gives a note on one that may be."""
    if not serial or machine.serial.casefold() == serial.casefold():
        return []
    if other := Machine.objects.filter(serial__iexact=serial).exclude(pk=machine.pk).first():
        raise InputError(f"its serial number {serial} is that of {other}, not of {machine}")
    return (
        [f"It states the serial number {serial}, but {machine} has {machine.serial}."]
        if machine.serial
        else []
    )


def learn_from(logs: Sequence[Log]) -> None:
    """Keep each linac's log format, and the serial number that its logs state if it has none yet."""
    for machine_id, log_format in {(log.machine_id, log.format) for log in logs}:
        Machine.objects.filter(pk=machine_id).exclude(log_format=log_format).update(log_format=log_format)
    longest = Machine._meta.get_field("serial").max_length or 0
    stated = {log.machine_id: log.serial for log in logs if log.serial and not log.machine.serial}
    for machine in Machine.objects.filter(pk__in=stated, serial="").select_for_update(no_key=True):
        serial = stated[machine.pk]
        if len(serial) <= longest and not Machine.objects.filter(serial__iexact=serial).exists():
            machine.serial = serial
            save_machine(None, machine)


def release_serial(machine_id: int, moved: Sequence[Log]) -> None:
    """A linac gives up a serial number that it had only from logs which have now left it."""
    machine = Machine.objects.select_for_update(no_key=True).get(pk=machine_id)
    was_stated = any(log.serial and log.serial.casefold() == machine.serial.casefold() for log in moved)
    if was_stated and not machine.logs.filter(serial__iexact=machine.serial).exists():
        machine.serial = ""
        save_machine(None, machine)
