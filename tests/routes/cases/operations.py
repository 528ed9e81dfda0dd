from apps.jobs.models import Job, Standby
from tests.routes.site import opens, submits

opens("operations:status", shows="Release")
opens("operations:healthz", shows="status")
opens("operations:metrics", shows="# HELP")


@submits("operations:backup")
def back_up(site):
    site.submit(site.open("operations:status"), "Back up now")
    assert Job.objects.get(state="queued").kind == "operations.backup"


@submits("operations:check")
def check(site):
    site.submit(site.open("operations:status"), "Check now")
    assert Job.objects.get(state="queued").kind == "operations.check"


@submits("operations:resume")
def resume(site):
    Standby.objects.create()
    site.submit(site.open("operations:resume"), is_only_one="on")
    assert not Standby.objects.exists()
