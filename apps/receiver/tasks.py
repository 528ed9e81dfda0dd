from apps.jobs.handlers import periodic
from apps.receiver import services


@periodic
def queue_received_files() -> None:
    """The receiver does this itself, unless it died or was switched off after it had confirmed a file."""
    services.queue_received_files()
