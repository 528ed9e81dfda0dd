from datetime import timedelta
from itertools import groupby

from django.db import transaction
from django.db.models import Max, Min
from django.db.models.functions import Now

from apps.accounts.models import User
from apps.audit.services import record, save_and_record
from apps.core.db import lock
from apps.files.services import read, store
from apps.intake.models import Arrival, Run
from apps.intake.services import queue_arrivals
from apps.jobs import clock
from apps.jobs.services import in_group
from apps.receiver import selectors
from apps.receiver.models import Incoming, Listener, Pulse, Sender

# Some systems open an association for every CT slice, so an export ends with a pause, not with a release.
QUIET = timedelta(seconds=5)
LONGEST_WAIT = timedelta(minutes=2)


@transaction.atomic
def switch(user: User, *, on: bool) -> None:
    listener = Listener.objects.select_for_update().first() or Listener()
    listener.enabled = on
    save_and_record(user, listener)


def store_incoming(ae_title: str, address: str, name: str, data: bytes) -> bool:
    """Store a file from a listed sender. True means that it is on disk, read back and certain to reach intake."""
    sender = selectors.allowed_senders().filter(ae_title=ae_title, address=address).first()
    if not sender:
        return False
    stored = store(data)
    read(stored.sha256)
    Incoming.objects.create(sender=sender, file=stored, name=name)
    return True


def _start_run(sender: Sender, files: list[Incoming]) -> Run:
    run = Run.objects.create(trigger=Run.Trigger.DICOM)
    record(
        None,
        "run.started",
        f"Received {len(files)} file(s) from {sender} as {run}",
        subject=run,
        ae_title=sender.ae_title,
        address=sender.address,
        files={one.name: one.file_id for one in files},
    )
    arrivals = [
        Arrival(
            run=run,
            name=one.name,
            files={one.name: one.file_id},
            file_time=one.received_at,
            received_at=one.received_at,
        )
        for one in files
    ]
    with in_group(run.group):
        queue_arrivals(arrivals)
    Sender.objects.filter(pk=sender.pk).update(sent_at=files[-1].received_at)
    return run


def queue_received_files() -> list[Run]:
    """Start one run for each sender that has finished sending."""
    times = Incoming.objects.values("sender").annotate(first=Min("received_at"), last=Max("received_at"))
    ended = times.exclude(last__range=clock.within(QUIET), first__range=clock.within(LONGEST_WAIT))
    if not (sender_ids := [row["sender"] for row in ended]):
        return []
    with transaction.atomic():
        lock("receiver")
        files = list(
            Incoming.objects.filter(sender__in=sender_ids)
            .select_related("sender")
            .order_by("sender_id", "pk")
        )
        Incoming.objects.filter(pk__in=[one.pk for one in files]).delete()
        return [_start_run(sender, list(own)) for sender, own in groupby(files, lambda one: one.sender)]


def record_heartbeat(problem: str) -> None:
    Pulse.objects.update_or_create(defaults={"at": Now(), "problem": problem})


@transaction.atomic
def note_refusal(words: str, *, audit: bool) -> None:
    Pulse.objects.update(refusal=words, refused_at=Now())
    if audit:
        record(None, "dicom.refused", words)
