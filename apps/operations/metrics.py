"""The status as Prometheus gauges. They are read from the database, so any site process gives the same."""

from datetime import datetime

from django.utils import timezone
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from apps.dashboard.completeness import Completeness
from apps.operations.selectors import TOPICS, SystemStatus


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0


def exposition(status: SystemStatus) -> bytes:
    """The metrics in Prometheus's text format."""
    registry, now = CollectorRegistry(), timezone.now()

    def gauge(name: str, meaning: str, values: float | dict[str, float], label: str = "") -> None:
        metric = Gauge(f"qaplatform_{name}", meaning, [label] if label else [], registry=registry)
        if isinstance(values, dict):
            for key, value in values.items():
                metric.labels(key).set(value)
        else:
            metric.set(values)

    gauge("problem", "1 while it needs attention", {t: t in status.troubled for t in TOPICS}, "topic")
    gauge("today_complete", "0 while the worklist may be missing something", Completeness().is_complete)
    lines = {str(line.queue): line for line in status.lines}
    gauge("workers", "Live workers", {queue: line.workers for queue, line in lines.items()}, "queue")
    gauge("device", "What the ML workers compute on", dict.fromkeys(status.devices, 1), "name")
    for state in ("queued", "running", "failed"):
        gauge(
            f"jobs_{state}",
            f"Jobs now {state}",
            {q: getattr(one, state) for q, one in lines.items()},
            "queue",
        )
    waits_s = {queue: (now - (line.waiting_since or now)).total_seconds() for queue, line in lines.items()}
    gauge("queue_wait_seconds", "Age of the oldest queued job", waits_s, "queue")
    gauge("last_tick_timestamp_seconds", "When the scheduler was last heard", _seconds(status.tick_at))
    run = status.last_run
    gauge(
        "last_run_timestamp_seconds",
        "When folders were last read",
        _seconds(run.finished_at if run else None),
    )
    gauge("last_run_count", "Files and fields in that run", dict(run.counts) if run else {}, "of")
    for kind, chore in status.last_good.items():
        gauge(
            f"last_{kind}_timestamp_seconds",
            f"The last good {kind}",
            _seconds(chore.finished_at if chore else None),
        )
    gauge("disk_free_bytes", "Free space", {disk.holds: disk.free_bytes for disk in status.disks}, "holds")
    gauge("disk_size_bytes", "Disk size", {disk.holds: disk.total_bytes for disk in status.disks}, "holds")
    return generate_latest(registry)
