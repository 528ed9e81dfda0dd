from typing import Any

from apps.accounts.models import User
from apps.deliveries.selectors import live_plans
from apps.jobs.services import enqueue
from apps.plans.models import Plan
from apps.plans.signals import evidence_changed
from apps.predictions import dataset, in_use, inputs
from apps.predictions.due import beams_due
from apps.predictions.model_kind import PassingRateOptions
from apps.predictions.models import Prediction
from apps.registry.models import ModelStatus, ModelVersion, Run, Task
from apps.registry.training import start_run
from ml_engine.errors import InputError
from ml_engine.gpr.split import require_enough

PLANS_A_JOB = 50
LOWEST_SENSITIVITY_PERCENT = 80


def start_training(user: User | None, device: str, **options: Any) -> Run:
    """Start a training run. ``options`` are recipe, use_mu, criteria, limit_percent and sensitivity_percent."""
    asked = PassingRateOptions(device=device, **options)
    if not LOWEST_SENSITIVITY_PERCENT <= asked.sensitivity_percent < 100:
        raise InputError(
            f"The share of failures to catch is from {LOWEST_SENSITIVITY_PERCENT}% to under 100%."
        )
    if not 50 <= asked.limit_percent <= 100:
        raise InputError("The limit under which a result fails is from 50% to 100%.")
    require_enough(dataset.patients(device, asked.criteria))
    return start_run(user, Task.GPR, asked)


def follow_dose_checks(plan_ids: list[int]) -> None:
    """Score these plans again for each model that has not seen their dose checks' present figures."""
    for version in in_use.scoring():
        figures = inputs.figures_for(version, plan_ids)
        if figures and beams_due(version, figures, figures):
            _queue_scoring(sorted(figures))
            return


def _queue_scoring(plan_ids: list[int]) -> None:
    for start in range(0, len(plan_ids), PLANS_A_JOB):
        enqueue("predictions.score_plans", plan_ids=plan_ids[start : start + PLANS_A_JOB])


def follow_status(version: ModelVersion) -> None:
    """Reopen the plans that a model has scored when its status changes, and score current ones if in use."""
    live = live_plans().filter(original__isnull=False)
    scored = Prediction.objects.filter(version=version, beam__plan__in=live).values_list(
        "beam__plan", flat=True
    )
    known = set(scored)
    if version.scope:  # else it has only ever been in shadow
        evidence_changed.send(Plan, plan_ids=sorted(known))
    if version.status in (ModelStatus.SHADOW, ModelStatus.COMMISSIONED):
        waiting = sorted(set(live.values_list("pk", flat=True)) - known - in_use.facts(version).own_plans)
        _queue_scoring(waiting)
        follow_dose_checks(sorted(known))
