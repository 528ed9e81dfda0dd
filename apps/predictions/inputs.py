"""Stored beams and deliveries as the engine's fields. A machine goes by its id, which a renaming keeps."""

from collections.abc import Iterable

from apps.deliveries import models as deliveries
from apps.dose_checks.models import DoseCheck
from apps.dose_checks.status import statuses
from apps.plans.models import Beam, Plan
from apps.predictions import in_use
from apps.registry.models import ModelVersion
from ml_engine.gpr.examples import ExampleField, FieldMetrics

DELIVERY_METRICS = ("leaf_rms_mm", "leaf_p95_mm", "mu_error_percent", "log_gamma", "holds")


def dose_figures(plan_ids: Iterable[int]) -> dict[int, FieldMetrics]:
    """By plan id, the figures of each dose check that holds for its plan's present files and linac."""
    plans = list(Plan.objects.filter(pk__in=list(plan_ids)).select_related("patient"))
    in_force = [status.check.pk for status in statuses(plans).values() if status.check]
    checks = DoseCheck.objects.filter(pk__in=in_force).only("plan", "result")
    return {check.plan_id: check.result.features for check in checks.iterator(200)}


def figures_for(version: ModelVersion, plan_ids: Iterable[int]) -> dict[int, FieldMetrics]:
    """The ``dose_figures`` that this model is given: none, unless it was trained to use them."""
    return dose_figures(plan_ids) if in_use.facts(version).uses_figures else {}


def of_beam(
    beam: Beam, machine_id: int | None, figures: FieldMetrics | None = None, *, with_input: bool = True
) -> ExampleField:
    stored = bytes(beam.model_input or b"") if with_input else b""
    return ExampleField(
        stored, beam.complexity, str(machine_id or ""), beam.technique, beam.energy, figures or {}
    )


def of_delivery(field: deliveries.Field, figures: FieldMetrics | None = None) -> ExampleField:
    metrics = field.detail.summary.complexity | {key: getattr(field, key) for key in DELIVERY_METRICS}
    stored = bytes(field.detail.model_input or b"")
    return ExampleField(stored, metrics, str(field.machine_id), field.technique, field.energy, figures or {})
