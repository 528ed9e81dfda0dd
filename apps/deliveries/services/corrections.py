"""Reads stored logs again: with a late sidecar, with other MLC settings, or as another linac's."""

from collections.abc import Sequence

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.deliveries import analysis, machines
from apps.deliveries.linking import Matcher
from apps.deliveries.models import Log, ReadSettings
from apps.deliveries.services.reanalysis import (
    Reanalysed,
    analyse_again,
    link_again,
    save,
    with_rows,
)
from apps.machines.limits import LimitBook
from apps.machines.models import Machine
from apps.machines.selectors import machine_called
from apps.plans.models import Plan
from apps.plans.services import LINKING
from ml_engine.delivery.matching import field_signature
from ml_engine.errors import InputError


def _read_again(log: Log, matcher: Matcher, book: LimitBook | None = None) -> Reanalysed:
    """With the log's files and settings as they now are. A ``book`` gives the limits of a new linac."""
    read, found = analysis.reread(log), []
    fields = list(with_rows(log.fields.all()))
    if len(read.fields) < len(fields):
        raise InputError(f"{log} would lose a field")
    for field in fields:
        logged = read.fields[field.index]
        field.machine, field.detail.signature = log.machine, field_signature(read, logged)
        limits = analysis.limits_for(book, log, logged) if book else None
        if field.settled:
            found.append(analyse_again(field, read, field.beam, limits))
        else:
            match = matcher.match(field.detail.signature, field.delivered_at, field.beam_id)
            found.append(link_again(field, read, match, limits))
    return Reanalysed.of(log, read, found)


def add_sidecar(log: Log, files: dict[str, str]) -> None:
    """A sidecar that came after its log says whose the log is, and how many MU were due."""
    if len(files) <= len(log.files):
        return
    with transaction.atomic():
        lock(LINKING)
        log.refresh_from_db()
        log.files = files
        log.save(update_fields=["files"])
        save([_read_again(log, Matcher())])


def reread_dynalogs(machine: Machine) -> None:
    """A Dynalog is read with its linac's MLC and leaf scale, so it follows when those are set."""
    settings, matcher = ReadSettings.of(machine), Matcher()
    outdated = machine.logs.filter(format="dynalog").exclude(read_with=settings)
    for pk in list(outdated.values_list("pk", flat=True)):
        with transaction.atomic():
            lock(LINKING)
            if not (log := outdated.filter(pk=pk).first()):
                continue
            log.read_with = settings
            try:
                changed = _read_again(log, matcher)
            except InputError:
                continue  # it has another number of leaves, so it is from before the MLC was replaced
            log.save(update_fields=["read_with"])
            save([changed], reason=f"The MLC settings of {machine} were changed.")


@transaction.atomic
def move_logs(user: User, log_ids: Sequence[int], machine: Machine, reason: str) -> None:
    """Put right logs that were stored under the wrong linac. They are judged again by the right one's limits."""
    lock(LINKING)
    logs = list(Log.objects.filter(pk__in=log_ids).exclude(machine=machine).select_related("machine"))
    sources, matcher, book, changed = {log.machine_id for log in logs}, Matcher(), LimitBook(), []
    for log in logs:
        summary = f"Moved {log} from {log.machine} to {machine}"
        record(user, "log.moved", summary, reason=reason, files=log.files)
        log.machine, log.read_with = machine, ReadSettings.of(machine)
        log.save(update_fields=["machine", "read_with"])
        try:
            changed.append(_read_again(log, matcher, book))
        except InputError as error:
            raise InputError(f"{min(log.files)} cannot be a log of {machine}: {error}.") from None
    # Their plans may have had the wrong linac only from these logs.
    for plan in Plan.objects.filter(fields__log__in=logs, machine__in=sources).distinct():
        names = set(plan.beams.values_list("machine_name", flat=True))
        is_planned_there = len(names) == 1 and machine_called(names.pop()) == plan.machine
        if not is_planned_there and not plan.fields.filter(log__machine=plan.machine_id).exists():
            Plan.objects.filter(pk=plan.pk).update(machine=machine)
    save(changed, user, reason)
    for machine_id in sources:
        machines.release_serial(machine_id, logs)
    machines.learn_from(logs)
