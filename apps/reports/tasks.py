from django.utils import timezone

from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.machines.selectors import clinic
from apps.reports import services
from apps.reports.models import Export


@job(services.EXPORT_JOB, Queue.CPU, "Make a report", optional=True)
def make_export(context: Context, export_id: int) -> None:
    from apps.reports import pack, research

    export = Export.objects.get(pk=export_id)
    if not export.files:
        make = pack.make if export.kind == Export.Kind.PACK else research.make
        with timezone.override(clinic().zone):
            services.keep(export, *make(export, context.report))
