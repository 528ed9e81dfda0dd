from typing import Any

from apps.dashboard.completeness import Notice
from apps.jobs.models import Job
from apps.machines.models import ServiceEvent
from apps.trends import leaves, services
from apps.trends.models import DriftWarning


def catch_up(job: Job, **_: Any) -> None:
    if job.kind != services.CATCH_UP_JOB:
        services.catch_up_if_due()


def restart_histories(event: ServiceEvent, **_: Any) -> None:
    if event.kind == ServiceEvent.Kind.MLC:
        services.review_leaves(event.machine)


def rebuild_summaries(**_: Any) -> None:
    services.rebuild_all()


def drifting_leaves(**_: Any) -> list[Notice]:
    """A notice for each machine with a drifting leaf, about the one that is nearest its tolerance.

    A leaf with an open incident is left out, since that has a row of its own.
    """
    found: dict[int, list[DriftWarning]] = {}
    for warning in sorted(leaves.without_incident(), key=lambda one: one.limit_mm - abs(one.level_mm)):
        found.setdefault(warning.machine_id, []).append(warning)
    return [
        Notice(
            f"{worst} has been drifting since {worst.first_day}: {worst.what}. Its error is now"
            f" {abs(worst.level_mm):.2f} mm, against a tolerance of {worst.limit_mm:g} mm."
            + (f" {len(others)} more on this machine." if others else ""),
            worst.get_absolute_url(),
            "warn",
            is_gap=False,
        )
        for worst, *others in found.values()
    ]
