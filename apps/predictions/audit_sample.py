"""The random tenth of low-risk plans that is measured all the same."""

from collections.abc import Sequence

from django.db.models import Min

from apps.plans.models import Plan
from apps.predictions.in_use import facts
from apps.predictions.models import RATE_COLUMNS
from apps.predictions.selectors import latest_of_beams
from apps.registry.models import ModelStatus, ModelVersion, Task, Transition
from ml_engine.gpr.sensitivity import AUDIT_ONE_IN


def is_drawn(plan: Plan) -> bool:
    """Whether a plan is in the sample. Its hash decides, so that no re-export or new model draws again."""
    return int(plan.key, 16) % AUDIT_ONE_IN == 0


def above_cutoff(version: ModelVersion, plans: Sequence[int] | None = None) -> list[int]:
    """The plans whose every beam the model predicted above its cut-off."""
    claim = facts(version).claim
    if not claim or claim.cutoff.rate_percent is None:
        return []
    rows = latest_of_beams(version)
    rows = rows if plans is None else rows.filter(beam__plan__in=plans)
    lowest = rows.values("beam__plan").annotate(lowest=Min(RATE_COLUMNS[claim.criteria]))
    return list(lowest.filter(lowest__gt=claim.cutoff.rate_percent).values_list("beam__plan", flat=True))


def sampling_weights(plans: Sequence[Plan]) -> dict[int, int]:
    """By id, the weight of each plan that was measured as part of the sample, for the next calibration."""
    weights: dict[int, int] = {}
    changes = (
        Transition.objects.filter(version__task=Task.GPR).select_related("version").defer("version__card")
    )
    for began in changes.filter(status=ModelStatus.COMMISSIONED):
        ended = changes.filter(version=began.version, pk__gt=began.pk).first()
        drawn = [
            plan.pk
            for plan in plans
            if is_drawn(plan)
            and began.at <= plan.received_at
            and not (ended and ended.at <= plan.received_at)
        ]
        weights |= dict.fromkeys(above_cutoff(began.version, drawn), AUDIT_ONE_IN)
    return weights
