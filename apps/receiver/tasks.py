from apps.jobs.handlers import periodic
from apps.receiver import services


@periodic
def queue_received_files() -> None:
    """Queue files that were left behind when the receiver died or was switched off after confirming them."""
    services.queue_received_files()
