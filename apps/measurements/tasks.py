from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.measurements.models import Comparison
from apps.measurements.services import comparing


@job(comparing.COMPARE_JOB, Queue.CPU, "Compare portal images", optional=True)
def compare_portal_images(context: Context, comparison_id: int) -> None:
    comparing.run_comparison(Comparison.objects.get(pk=comparison_id), context.report)
