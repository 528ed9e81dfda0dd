from collections import Counter
from dataclasses import asdict
from datetime import date, datetime, time, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import digest, record, require_reason, sign
from apps.core.db import lock
from apps.machines.selectors import clinic, today
from apps.plans.models import Plan
from apps.plans.services import LINKING, lock_plans
from apps.plans.signals import evidence_changed
from apps.policy import selectors
from apps.policy.models import Draft, FirstTreatment, Policy
from apps.policy.rules import Measure, Needs, PlanClass, Rules
from apps.policy.signals import draft_made, policy_signed
from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.identifiers import name_key

MAX_CLASSES, MAX_PATTERNS, MAX_PATTERN_LENGTH = 20, 50, 64
GO_LIVE_WITHIN = timedelta(days=31)
BOOKED_WITHIN = timedelta(days=366)
DRAFT_KEEPS = timedelta(days=1)
OVERTAKEN = "Someone signed another policy meanwhile. Read it, and make your changes to that one."


def _check_patterns(patterns: tuple[str, ...]) -> None:
    if len(patterns) > MAX_PATTERNS or any(len(one) > MAX_PATTERN_LENGTH for one in patterns):
        raise InputError(
            f"Give at most {MAX_PATTERNS} patterns, each of at most {MAX_PATTERN_LENGTH} characters."
        )
    for pattern in patterns:
        if len(name_key(pattern).replace("*", "").replace("?", "").strip()) < 2:
            raise InputError(
                f"The pattern {pattern} fits too many patients. Give at least two characters of the ID."
            )


def _check_class(one: PlanClass) -> None:
    needs = one.needs
    _check_patterns(one.patient_patterns)
    if needs == Needs():
        raise InputError(f"The class {one.name} needs nothing. Give it a check or a signature.")
    if bool(needs.criteria) != bool(needs.tolerance_percent):
        raise InputError(f"Give the class {one.name} both criteria and a tolerance, or neither.")
    if needs.criteria:
        Criteria.from_label(needs.criteria)
        if needs.measurement != Measure.ALWAYS:
            raise InputError(
                f"The class {one.name} has criteria of its own, so it must always be measured: "
                "a model clears plans only at the machine's criteria."
            )


def _covers(earlier: PlanClass, later: PlanClass) -> bool:
    """Whether every plan of the later class is taken by the earlier one."""
    lists = ("techniques", "machine_ids", "patient_patterns")
    pairs = [(set(getattr(earlier, name)), set(getattr(later, name))) for name in lists]
    is_wider = all(not wide or (narrow and narrow <= wide) for wide, narrow in pairs)
    return is_wider and (earlier.from_dose_gy or 0) <= (later.from_dose_gy or 0)


def check(rules: Rules) -> None:
    """Raise InputError unless every plan has a class, and every class can have a plan."""
    if not 0 < len(rules.classes) <= MAX_CLASSES:
        raise InputError(f"A policy has from 1 to {MAX_CLASSES} classes.")
    if Counter(name_key(one.name) for one in rules.classes).most_common(1)[0][1] > 1:
        raise InputError("Two classes have the same name.")
    for index, one in enumerate(rules.classes):
        _check_class(one)
        if earlier := next((other for other in rules.classes[:index] if _covers(other, one)), None):
            raise InputError(
                f"No plan can reach {one.name}, because {earlier.name} comes first and takes them all."
            )
    if not rules.classes[-1].takes_any_plan:
        raise InputError("The last class must have no conditions, so that every plan has a class.")
    _check_patterns(rules.test_patterns)
    if rules.go_live_on and rules.go_live_on > today() + GO_LIVE_WITHIN:
        raise InputError(f"The go-live date can be at most {GO_LIVE_WITHIN.days} days ahead.")


@transaction.atomic
def propose(user: User, rules: Rules, *, follows: int) -> Draft:
    """Keep rules for signing, and have their effect on the worklist worked out."""
    check(rules)
    current = selectors.in_force()
    if follows != (current.number if current else 0):
        raise InputError(OVERTAKEN)
    if current and current.rules == rules:
        raise InputError("That is the policy in force. Nothing was changed.")
    draft = Draft.objects.create(rules=rules, follows=follows, made_by=user)
    answers: list[Any] = draft_made.send(Draft, draft=draft)
    ((_, draft.job),) = answers
    draft.save(update_fields=["job"])
    return draft


def fingerprint(draft: Draft) -> str:
    return digest([draft.follows, asdict(draft.rules), draft.effect and asdict(draft.effect)])


def refusal(draft: Draft) -> str:
    """Why it cannot be signed now; empty if it can."""
    if Policy.objects.filter(number__gt=draft.follows).exists():
        return OVERTAKEN
    if not draft.effect:
        return "Its effect on the worklist has not been worked out yet."
    if timezone.now() - draft.made_at > DRAFT_KEEPS:
        return "This preview is over a day old. Open the draft, and preview it again."
    return ""


@transaction.atomic
def sign_draft(user: User, draft: Draft, reason: str, *, seen: str) -> Policy:
    lock("policy")
    require_reason(reason)
    if why := refusal(draft):
        raise InputError(why)
    # The signature names the policy and the policy holds the signature, so the number is its id too.
    policy = Policy(pk=draft.follows + 1, number=draft.follows + 1, rules=draft.rules, reason=reason)
    policy.signature = sign(
        user,
        "policy.signed",
        "Put in force",
        policy,
        seen=seen,
        current=fingerprint(draft),
        reason=reason,
        rules=draft.rules.lines,
    )
    policy.save(force_insert=True)
    policy_signed.send(Policy, policy=policy)
    return policy


@transaction.atomic
def set_first_treatment(user: User, plan: Plan, day: date | None, reason: str = "") -> FirstTreatment:
    """Say when a plan is first given to its patient; or, with no day, leave that to its logs and records."""
    lock(LINKING)
    lock_plans([plan.pk])
    if real := Plan.objects.get(pk=plan.pk).merged_into:
        raise InputError(f"These logs turned out to deliver {real}. Go on there.")
    if plan.is_verification:
        raise InputError("A verification plan is given to no patient.")
    if day and day > today() + BOOKED_WITHIN:
        raise InputError("That day is over a year ahead.")
    said, delivered = selectors.first_treatments(plan).last(), selectors.delivery_times(plan)
    if day == (said.day if said else None) and not delivered:
        raise InputError("That is the date that it has already." if day else "Give the date.")
    if (said or delivered) and not reason.strip():
        raise InputError("This plan has a date already, so changing it takes a reason.")
    began = datetime.combine(day, time.min, clinic().zone) if day else None
    earlier = [at for at in delivered if began and at < began]
    row = FirstTreatment.objects.create(
        plan=plan, day=day, sets_aside_until=max(earlier, default=None), reason=reason, user=user
    )
    record(
        user,
        "plan.first_treatment",
        f"Set the first treatment of {plan} to {day or 'what its logs and records say'}",
        subject=plan,
        reason=reason,
        patient=plan.patient_identifier,
        deliveries_set_aside=len(earlier),
    )
    evidence_changed.send(Plan, plan_ids=[plan.pk])
    return row
