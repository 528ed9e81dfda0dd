from apps.alerts import services, watch
from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Queue


@job("alerts.send", Queue.CPU, "Send mail", optional=True)
def send(context: Context) -> None:
    services.send_due()


# Each on its own, so that a fault in one does not silence the others.
for step in (
    watch.alert_on_stuck_runs_and_silent_linacs,
    watch.alert_on_unlinked_failures,
    services.gather_alerts,
    services.write_digest_if_due,
    services.queue_sending,
):
    periodic(step)
