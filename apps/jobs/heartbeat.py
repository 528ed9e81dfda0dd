"""How a worker shows that it is alive."""

import os
import socket
import threading
from contextlib import suppress

from django.db import DatabaseError, InterfaceError, connection
from django.db.models.functions import Now

from apps.jobs.models import Queue, Worker
from qaplatform import home

HEARTBEAT_S = 5
_stopping = threading.Event()


def worker_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


def _device(queues: list[str]) -> str:
    if Queue.ML not in queues:
        return "CPU"
    from ml_engine.device import device_name

    return device_name()


def _beat(worker: Worker) -> None:
    row = Worker.objects.filter(pk=worker.pk)
    worker.seen_at = Now()
    is_stored = False
    while not _stopping.is_set():
        try:
            if not (is_stored and row.update(seen_at=Now())):
                worker.save()
                is_stored = True
            home.pulse()
        except (DatabaseError, InterfaceError):
            connection.close()  # otherwise it is kept, since connecting costs far more than a beat
        _stopping.wait(HEARTBEAT_S)
    with suppress(DatabaseError, InterfaceError):
        row.delete()


def start(queues: list[str]) -> None:
    worker = Worker(name=worker_name(os.getpid()), queues=queues, device=_device(queues))
    threading.Thread(target=_beat, args=(worker,), daemon=True).start()


def stop() -> None:
    _stopping.set()
