from apps.jobs.models import Job
from apps.jobs.services import enqueue
from tests.routes.site import opens, submits

opens("jobs:list", shows="Done")
opens("jobs:detail", "job", shows="Done")


def a_job(state):
    job = enqueue("operations.check")
    Job.objects.filter(pk=job.pk).update(state=state)
    return job.pk


@submits("jobs:cancel")
def cancel(site):
    site.submit(site.open("jobs:detail", job := a_job("queued")), "Cancel")
    assert Job.objects.get(pk=job).state == "cancelled"


@submits("jobs:retry")
def retry(site):
    site.submit(site.open("jobs:detail", job := a_job("failed")), "Retry")
    assert Job.objects.get(pk=job).state == "queued"


@submits("jobs:retry_failed")
def retry_failed(site):
    job = a_job("failed")
    site.submit(site.open("jobs:list"), "Retry all that failed")
    assert Job.objects.get(pk=job).state == "queued"
