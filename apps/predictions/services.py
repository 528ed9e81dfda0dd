from typing import Any

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.jobs.services import enqueue, in_group
from apps.plans.models import Plan
from apps.plans.signals import evidence_changed
from apps.predictions import dataset, in_use, monitoring, selectors
from apps.predictions.models import Prediction, TrainingRun
from apps.registry import services as registry
from apps.registry.models import ModelVersion, Status
from ml_engine.errors import InputError
from ml_engine.gpr.promise import misses_too_many
from ml_engine.gpr.split import require_enough

PLANS_A_JOB = 50
LOWEST_SENSITIVITY_PERCENT = 80


@transaction.atomic
def start_training(user: User | None, device: str, **options: Any) -> TrainingRun:
    """``options`` are a TrainingRun's: recipe, use_mu, criteria, limit_percent and sensitivity_percent."""
    run = TrainingRun(device=device, requested_by=user, **options)
    if not LOWEST_SENSITIVITY_PERCENT <= run.sensitivity_percent < 100:
        raise InputError(
            f"The share of failures to catch is from {LOWEST_SENSITIVITY_PERCENT}% to under 100%."
        )
    if not 50 <= run.limit_percent <= 100:
        raise InputError("The limit under which a result fails is from 50% to 100%.")
    require_enough(dataset.patients(device, run.criteria))
    run.save()
    with in_group(f"training:{run.pk}"):
        run.job = enqueue("predictions.train", by=user, run_id=run.pk)
    run.save(update_fields=["job"])
    record(user, "training.started", f"Started {run}", subject=run, device=device, **options)
    return run


def objections(so_far: monitoring.Record, machines: list[str] | None = None) -> list[str]:
    """Why the evidence does not allow a signature."""
    version, promise, found = so_far.version, so_far.promise, so_far.alarms(machines)
    missed = version.card["metrics"]["triage"]["missed"]
    if missed["count"] and misses_too_many(
        missed["count"], missed["total"], promise.cutoff.sensitivity_percent
    ):
        found.append(
            f"In its test it missed {missed['count']} of {missed['total']} failures, more than chance "
            "explains. Train a new model when there are more results."
        )
    return found


@transaction.atomic
def commission(
    user: User, version: ModelVersion, scope: dict[str, list[str]], reason: str, *, seen: str
) -> None:
    """``scope`` lists the machines' ids, the techniques and the energies, all as text."""
    if not (promise := in_use.facts(version).promise):
        raise InputError(
            "This model was never calibrated on measured failures, so it cannot be commissioned."
        )
    lock(monitoring.JUDGING)
    if found := objections(monitoring.Record(version), scope["machines"]):
        raise InputError(" ".join(found))
    groups = promise.ranges.known_groups
    for key, column in zip(in_use.SCOPE_KEYS, ("machine", "technique", "energy"), strict=True):
        if not scope[key] or not set(scope[key]) <= {group[column] for group in groups}:
            raise InputError(f"Choose {key} among those that the model was trained on.")
    registry.commission(
        user, version, {key: sorted(scope[key]) for key in in_use.SCOPE_KEYS}, reason, seen=seen
    )


def follow_status(version: ModelVersion) -> None:
    """Plans that a model cleared reopen with its suspension, and a model newly in use scores current plans."""
    live = selectors.live_plans().filter(original__isnull=False)
    scored = Prediction.objects.filter(version=version, beam__plan__in=live).values_list(
        "beam__plan", flat=True
    )
    known = set(scored)
    if version.scope:  # else it has only ever been in shadow
        evidence_changed.send(Plan, plan_ids=sorted(known))
    if version.status in (Status.SHADOW, Status.COMMISSIONED):
        waiting = sorted(set(live.values_list("pk", flat=True)) - known - in_use.facts(version).own_plans)
        for start in range(0, len(waiting), PLANS_A_JOB):
            enqueue("predictions.score_plans", plan_ids=waiting[start : start + PLANS_A_JOB])
