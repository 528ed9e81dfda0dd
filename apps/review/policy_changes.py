"""What a new policy does to the worklist: in a preview, and once it is signed."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from django.db.models import Q
from django.utils import timezone

from apps.deliveries.selectors import live_plans
from apps.plans.models import Plan
from apps.policy.models import Change, Draft, Effect, Policy
from apps.policy.rules import Rules
from apps.review import selectors
from apps.review.models import Review, Status
from apps.review.services import PLANS_AT_ONCE, is_spent
from apps.review.standing import Standing, standings
from ml_engine.progress import Progress

EXAMPLES = 3


def plans_reached_by(rules: Rules) -> list[int]:
    """The open and the current ones, and those that another go-live date or other patterns kept off."""
    others = [
        one.pk
        for one in Policy.objects.all()
        if (one.rules.go_live_on, one.rules.test_patterns) != (rules.go_live_on, rules.test_patterns)
    ]
    unsettled = (
        Q(status__lt=Status.ACCEPTED) | Q(status=Status.AWAITING_LOGS) | Q(is_exempt=True, policy__in=others)
    )
    listed = Review.objects.filter(unsettled).values_list("pk", flat=True)
    return sorted({*listed, *live_plans().values_list("pk", flat=True)})


def _tried(draft: Draft, progress: Progress) -> Iterator[Standing]:
    as_signed = Policy(number=draft.follows + 1, rules=draft.rules, signed_at=timezone.now())
    policies, plan_ids = (
        [*Policy.objects.filter(number__lte=draft.follows), as_signed],
        plans_reached_by(draft.rules),
    )
    for start in range(0, len(plan_ids), PLANS_AT_ONCE):
        progress(start / len(plan_ids), f"Trying it on plan {start + 1:,} of {len(plan_ids):,}")
        plans = Plan.objects.filter(pk__in=plan_ids[start : start + PLANS_AT_ONCE]).select_related("patient")
        yield from (one for one in standings(list(plans), policies) if not is_spent(one))


def _place(status: Status, has_own_row: bool) -> str:
    if status >= Status.ACCEPTED:
        return f"Off the worklist: {status.label.lower()}"
    return str(status.label) if has_own_row else f"{status.label}, in a shared row"


def effect_of(draft: Draft, progress: Progress) -> Effect:
    moves: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
    classes: Counter[str] = Counter()
    causes: Counter[tuple[str, str]] = Counter()
    own_rows, test_patients = 0, set()
    for standing in _tried(draft, progress):
        evidence, status = standing.evidence, standing.headline.status
        plan, classed = evidence.plan, evidence.classed
        assert classed
        classes["From before go-live" if classed.is_earlier else classed.name] += 1
        causes.update((cause.key, cause.words) for cause, _ in standing.waits)
        own_rows += standing.is_open and standing.has_own_row
        if classed.is_machine_test and plan.patient_id:
            test_patients.add(plan.patient_id)
        if stored := evidence.sources.stored.get(plan.pk):
            before, after = (
                _place(Status(stored.status), stored.has_own_row),
                _place(status, standing.has_own_row),
            )
            if before != after:
                moves[before, after, stored.status <= Status.DELIVERY_FAULT < status].append(plan.pk)
    changes = [
        Change(before, after, len(plan_ids), tuple(plan_ids[: None if loses else EXAMPLES][:100]), loses)
        for (before, after, loses), plan_ids in moves.items()
    ]
    return Effect(
        rows_before=selectors.own_rows().count() + len(selectors.shared_causes()),
        rows_after=own_rows + len({key for key, _ in causes}),
        changes=tuple(sorted(changes, key=lambda one: (not one.loses_a_fault, -one.count))),
        classes=tuple(classes.most_common()),
        shared_causes=tuple((words, count) for (_, words), count in causes.most_common()),
        test_patient_ids=tuple(sorted(test_patients)),
    )
