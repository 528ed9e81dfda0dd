from collections.abc import Iterable

from django.db.models import QuerySet

from apps.plans.models import Plan
from apps.policy.models import Policy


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
