from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db.models import Q, QuerySet

from apps.machines.selectors import clinic
from apps.plans.models import Plan, TreatmentRecord
from apps.policy.models import Draft, FirstTreatment, Policy


def history() -> QuerySet[Policy]:
    """Every signed policy, oldest first."""
    return Policy.objects.select_related("signature")


def in_force() -> Policy | None:
    return history().last()


def machine_tests(plan_ids: Iterable[int]) -> set[int]:
    """Those of these plans whose patient is a machine test, by the policy in force."""
    if not (policy := in_force()):
        return set()
    patients = Plan.objects.filter(pk__in=list(plan_ids)).values_list("pk", "patient__identifier")
    return {pk for pk, patient_id in patients if policy.rules.is_machine_test(patient_id or "")}


def named_as_tests(policies: Sequence[Policy]) -> set[int]:
    """The patients, by row, whom the previews of these policies put before their signers as machine tests."""
    rules = {one.number - 1: one.rules for one in policies}
    drafts = Draft.objects.filter(follows__in=rules)
    effects = (one.effect for one in drafts if one.effect and one.rules == rules[one.follows])
    return {pk for effect in effects for pk in effect.test_patient_ids}


def first_treatments(plan: Plan) -> QuerySet[FirstTreatment]:
    """What people have said of its first treatment, also on the stand-ins that it replaced. Oldest first."""
    return FirstTreatment.objects.filter(Q(plan=plan) | Q(plan__merged_into=plan)).select_related("user")


def delivery_times(plan: Plan) -> list[datetime]:
    """When each logged fraction and each recorded session began, in order."""
    zone, records = clinic().zone, TreatmentRecord.objects.filter(plan_uid=plan.uid, patient=plan.patient)
    recorded = [min(beam.in_zone(zone).at for beam in one.beams) for one in records if one.beams]
    return sorted([*plan.delivered_fractions.values_list("started_at", flat=True), *recorded])
