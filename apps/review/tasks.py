from collections.abc import Iterable
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.deliveries.fractions import sort_into_fractions
from apps.deliveries.selectors import live_plans
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.machines.selectors import today
from apps.plans.models import TreatmentRecord
from apps.plans.services import lock_plans
from apps.policy.classifying import MACHINE_TEST
from apps.policy.models import Draft
from apps.policy.selectors import in_force, machine_tests
from apps.review import policy_changes, selectors, services
from apps.review.marks import Check, State
from apps.review.models import Review, Status

PLANS_A_TRANSACTION = 25  # a signature waits for their locks
SETTLES_WITHIN = timedelta(days=3)  # a fraction that a record shows is then whole, or known not to be


def _refresh(context: Context, plan_ids: Iterable[int]) -> None:
    ordered = sorted(set(plan_ids), reverse=True)  # the newest matter most
    for start in range(0, len(ordered), PLANS_A_TRANSACTION):
        context.report(start / len(ordered), f"Plan {start + 1:,} of {len(ordered):,}")
        services.refresh(ordered[start : start + PLANS_A_TRANSACTION])


@job("review.refresh_open", Queue.CPU, "Check open plans against new limits or models")
def refresh_open(context: Context) -> None:
    """Those on the worklist, and accepted ones that a patient may still receive."""
    open_ids = selectors.worklist().values_list("plan_id", flat=True)
    _refresh(context, [*open_ids, *live_plans().values_list("pk", flat=True)])


@job("review.refresh_all", Queue.CPU, "Work out every plan's dates and marks")
def refresh_all(context: Context) -> None:
    _refresh(context, Review.objects.values_list("pk", flat=True))


@job("review.preview_policy", Queue.CPU, "Try a draft policy on the worklist", optional=True)
def preview_policy(context: Context, draft_id: int) -> None:
    effect = policy_changes.effect_of(Draft.objects.get(pk=draft_id), context.report)
    Draft.objects.filter(pk=draft_id, effect__isnull=True).update(effect=effect)


@job("review.follow_policy", Queue.CPU, "Apply a new policy to the worklist")
def follow_policy(context: Context) -> None:
    policy = in_force()
    assert policy
    plan_ids = policy_changes.plans_reached_by(policy.rules)
    were_tests = set(Review.objects.filter(plan_class=MACHINE_TEST).values_list("pk", flat=True))
    # A machine test has no course to exceed, and a patient's plan has.
    for plan_id in (were_tests ^ machine_tests(plan_ids)).intersection(plan_ids):
        with transaction.atomic():
            lock_plans([plan_id])
            sort_into_fractions([plan_id])
    _refresh(context, plan_ids)


@job("review.look_for_late_logs", Queue.CPU, "Look for logs that are late")
def look_for_late_logs(context: Context) -> None:
    """A log that never comes sends no news. This also catches a plan that arrived as a policy was signed."""
    policy = in_force()
    awaited = Q(
        first_treatment_on__lt=today(), marks__contains=[{"check": Check.LOGS, "state": State.WAITING}]
    )
    recorded = TreatmentRecord.objects.filter(received_at__gte=timezone.now() - SETTLES_WITHIN)
    late = (awaited & Q(is_exempt=False)) | Q(plan__uid__in=recorded.values("plan_uid"))
    is_current = Q(plan__in=live_plans()) | Q(status=Status.AWAITING_LOGS)
    _refresh(
        context, Review.objects.filter(is_current, late | ~Q(policy=policy)).values_list("pk", flat=True)
    )
