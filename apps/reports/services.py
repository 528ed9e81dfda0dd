from datetime import date
from typing import Any

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.core.db import lock
from apps.files.services import store_all
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.machines.selectors import today
from apps.reports.models import Export
from ml_engine.errors import InputError

EXPORT_JOB = "reports.export"
MOST_WAITING = 5


@transaction.atomic
def _request(export: Export) -> Export:
    """Asking for what is already being made gives that one."""
    if Export.NEEDS[export.kind] not in export.requested_by.abilities:
        raise InputError(f"Your role cannot make this {export.get_kind_display().lower()}.")
    lock(EXPORT_JOB)
    waiting = Export.objects.filter(job__state__in=Job.UNFINISHED)
    names = ("kind", "since", "until", "purpose", "requested_by")
    if same := waiting.filter(**{name: getattr(export, name) for name in names}).first():
        return same
    if waiting.count() >= MOST_WAITING:
        raise InputError(f"{MOST_WAITING} reports are being made already. Ask again when one is ready.")
    export.save()
    export.job = enqueue(EXPORT_JOB, by=export.requested_by, export_id=export.pk)
    export.save(update_fields=["job"])
    period: dict[str, Any] = {"since": export.since, "until": export.until} if export.since else {}
    record(
        export.requested_by,
        f"{export.kind}.requested",
        f"Asked for {export}",
        subject=export,
        reason=export.purpose,
        **period,
    )
    return export


def request_pack(user: User, since: date, until: date) -> Export:
    if since > until:
        raise InputError("The period ends before it begins.")
    if until > today():
        raise InputError("The period cannot end after today.")
    return _request(Export(kind=Export.Kind.PACK, since=since, until=until, requested_by=user))


def request_research_table(user: User, purpose: str) -> Export:
    """It takes no period, since two tables of periods a day apart would give a plan's exact date."""
    require_reason(purpose)
    return _request(Export(kind=Export.Kind.RESEARCH, purpose=purpose, requested_by=user))


@transaction.atomic
def keep(export: Export, summary: str, files: dict[str, bytes]) -> None:
    """Store the finished files, and put their hashes on the audit trail."""
    export.summary, export.files = summary, store_all(files)
    export.save(update_fields=["summary", "files"])
    record(None, f"{export.kind}.made", f"Made {export}. {summary}", subject=export, files=export.files)
