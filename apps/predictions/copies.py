"""Plans of one patient that share a beam. Some planning systems give every export a new UID."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.db.models.functions import MD5

from apps.deliveries.selectors import live_plans
from apps.measurements.selectors import current
from apps.plans.models import Beam, Plan
from apps.plans.signals import evidence_changed
from apps.predictions.audit_sample import is_drawn
from apps.predictions.monitoring import is_failure


def doubts(plans: Iterable[Plan]) -> dict[int, str]:
    """For each plan that must be measured because it shares a beam with another, the reason, by plan id."""
    failed = current().filter(is_failure(), plan=OuterRef("plan"))
    beams = (
        Beam.objects.filter(plan__patient__in={plan.patient_id for plan in plans}, model_input__isnull=False)
        .select_related("plan")
        .only("plan__patient", "plan__key")
        .annotate(fluence=MD5("model_input"), has_failed=Exists(failed))
    )
    alike = defaultdict(list)
    for beam in beams:
        alike[beam.plan.patient_id, beam.fluence].append(beam)
    found = {}
    for same in alike.values():
        for own, other in permutations(same, 2):
            if other.plan_id != own.plan_id and other.has_failed:
                found[own.plan_id] = "It shares a beam with a plan of this patient that failed a measurement."
            elif other.plan_id < own.plan_id and is_drawn(other.plan):
                found.setdefault(own.plan_id, "It shares a beam with an earlier plan in the random tenth.")
    return found


def announce(measured_plan_ids: list[int]) -> None:
    """Send ``evidence_changed`` for these patients' other plans, which may be copies of the measured ones."""
    others = live_plans().filter(patient__plans__in=measured_plan_ids).exclude(pk__in=measured_plan_ids)
    if plan_ids := sorted(set(others.values_list("pk", flat=True))):
        with transaction.atomic():
            evidence_changed.send(Plan, plan_ids=plan_ids)
