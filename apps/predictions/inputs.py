"""Stored beams and deliveries as the engine's fields. A machine goes by its id, which a renaming keeps."""

from apps.deliveries import models as deliveries
from apps.plans.models import Beam
from ml_engine.gpr.examples import ExampleField

DELIVERY_METRICS = ("leaf_rms_mm", "leaf_p95_mm", "mu_error_percent", "log_gamma", "holds")


def of_beam(beam: Beam, machine_id: int | None, *, with_input: bool = True) -> ExampleField:
    stored = bytes(beam.model_input or b"") if with_input else b""
    return ExampleField(stored, beam.complexity, str(machine_id or ""), beam.technique, beam.energy)


def of_delivery(field: deliveries.Field) -> ExampleField:
    metrics = field.detail.summary.complexity | {key: getattr(field, key) for key in DELIVERY_METRICS}
    stored = bytes(field.detail.model_input or b"")
    return ExampleField(stored, metrics, str(field.machine_id), field.technique, field.energy)
