"""Fine-tuning on the clinic's own plans, and commissioning a dose model."""

from collections.abc import Sequence

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import EVIDENCE_CHANGED, record
from apps.dose import selectors
from apps.dose.models import Comparison, Training
from apps.jobs.services import enqueue
from apps.registry import services as registry
from apps.registry.models import ModelVersion
from apps.registry.selectors import evidence_of
from ml_engine.errors import InputError

MIN_PATIENTS = 3


@transaction.atomic
def start(
    user: User, name: str, base: ModelVersion, examples: Sequence[Comparison], steps: int, *, simulated: bool
) -> Training:
    if reason := next(filter(None, map(selectors.why_unfit, examples)), ""):
        raise InputError(f"A plan cannot be learned from: {reason}.")
    if (count := len({each.reference.case.person for each in examples})) < MIN_PATIENTS:
        raise InputError(f"Fine-tuning needs plans of at least {MIN_PATIENTS} patients, not {count}.")
    training = Training.objects.create(name=name, base=base, steps=steps, simulated=simulated)
    training.examples.set(examples)
    training.job = enqueue("dose.fine_tune", by=user, training=training.pk)
    training.save()
    record(user, "dose.training_started", f"Started {training} on {len(examples)} plans", subject=training)
    return training


@transaction.atomic
def commission(user: User, version: ModelVersion, sites: str, reason: str, *, seen: str) -> None:
    """``seen`` is the fingerprint of the validation that the page showed."""
    validation = selectors.validation_of(version)
    if seen != validation.fingerprint:
        raise InputError(EVIDENCE_CHANGED)
    if validation.obstacle:
        raise InputError(validation.obstacle)
    scope = {"sites": sites, "comparisons": [each.pk for each in validation.comparisons]}
    registry.commission(user, version, scope, reason, seen=evidence_of(version))
