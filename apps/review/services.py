from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import date

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import EVIDENCE_CHANGED, record, sign
from apps.core.access import Can
from apps.plans.models import Plan
from apps.plans.services import lock_plans
from apps.review.models import Kind, Review, Step, Wait
from apps.review.providers import point_doses
from apps.review.relatives import relatives_of
from apps.review.signals import review_changed
from apps.review.standing import Standing, standings
from ml_engine.delivery.technique import TECHNIQUES
from ml_engine.errors import InputError

PLANS_AT_ONCE = 200
KEPT = [field.name for field in Review._meta.concrete_fields if not field.primary_key]


def _locked(plan_ids: Sequence[int]) -> list[Standing]:
    """Whatever changes the evidence takes these locks before it commits, so it holds still for a signature."""
    lock_plans(plan_ids)
    return standings(list(Plan.objects.filter(pk__in=plan_ids).select_related("patient").order_by("pk")))


def _with_relatives(plan_ids: Sequence[int]) -> list[int]:
    """These plans, and those that their bad news reaches."""
    return sorted({*plan_ids, *(one.plan for one in relatives_of(plan_ids))})


def _locked_for_a_step(plan: Plan) -> Standing:
    lock_plans(_with_relatives([plan.pk]))
    (standing,) = _locked([plan.pk])
    if real := standing.evidence.plan.merged_into:
        raise InputError(f"These logs turned out to deliver {real}. Go on there.")
    return standing


def review_of(standing: Standing) -> Review:
    """Its row for the lists, unsaved."""
    evidence = standing.evidence
    before, classed, course = evidence.sources.stored.get(evidence.plan.pk), evidence.classed, evidence.course
    headline, worst = standing.headline, next(iter(evidence.triage.rows), None)
    simulated = ", simulated" if worst and worst.prediction.version.simulated else ""
    is_test = bool(classed and classed.is_machine_test)
    return Review(
        plan=evidence.plan,
        status=headline.status,
        urgency=headline.urgency,
        reason=headline.words,
        worst_field=headline.field or (worst.name if worst else ""),
        predicted_percent=worst.rate if worst else None,
        predicted_note=f"{worst.limits.rate_criteria}{simulated}" if worst else "",
        is_clean=standing.is_clean,
        assignee=standing.assignee,
        since=before.since if before and before.status == headline.status else timezone.now(),
        policy=classed.policy if classed else None,
        plan_class=classed.name if classed else "",
        is_exempt=bool(classed and classed.is_exempt),
        technique=", ".join(name for key, name in TECHNIQUES.items() if key in evidence.facts.techniques),
        marks=standing.marks,
        next_step=standing.next_step,
        hint=standing.hint,
        has_own_row=standing.has_own_row,
        own_reason=standing.own_reason,
        due_on=standing.due_on,
        sort_on=date.min if headline.status.is_urgent else standing.due_on or date.max,
        first_treatment_on=course.first_on,
        first_treated_at=course.first_treated_at,
        checked_at=standing.checked_at,
        treated_unchecked=standing.treated_unchecked,
        fractions_given=course.given,
        fractions_planned=None if is_test else course.planned,
        cumulative_mu=course.cumulative_mu,
    )


def _waits(standing: Standing) -> list[Wait]:
    return [
        Wait(review_id=standing.evidence.plan.pk, status=status, **asdict(cause))
        for cause, status in standing.waits
    ]


def is_spent(standing: Standing) -> bool:
    """Other plans answer for it: a stand-in that its fields have left, or a sound verification plan."""
    evidence = standing.evidence
    if evidence.plan.merged_into_id:
        return True
    if evidence.plan.verifies_id:
        return not any(point.wants_reason for point in standing.points)
    if not evidence.plan.is_stand_in or evidence.delivered["count"]:
        return False
    is_held = evidence.results or point_doses.counted(evidence) or standing.open_order
    return not is_held or evidence.plan.moves_out.exists()


@transaction.atomic
def refresh(plan_ids: Iterable[int]) -> None:
    """Work out again where these plans stand."""
    ordered = _with_relatives(list(plan_ids))
    for start in range(0, len(ordered), PLANS_AT_ONCE):
        found = _locked(some := ordered[start : start + PLANS_AT_ONCE])
        spent = [one for one in found if is_spent(one)]
        Wait.objects.filter(review__in=some).delete()
        Review.objects.filter(plan__in=[one.evidence.plan for one in spent]).delete()
        found = [one for one in found if one not in spent]
        reviews = [review_of(one) for one in found]
        Review.objects.bulk_create(reviews, update_conflicts=True, unique_fields=["plan"], update_fields=KEPT)
        Wait.objects.bulk_create(wait for one in found for wait in _waits(one))
        review_changed.send(Review, standings=found)


@transaction.atomic
def note(user: User, plan: Plan, kind: Kind, text: str = "", assignee: User | None = None) -> Step:
    """A step that needs no signature: a comment, an assignment, an order or its withdrawal."""
    standing = _locked_for_a_step(plan)
    if kind in (Kind.COMMENT, Kind.WITHDRAW) and not text.strip():
        raise InputError(
            "Write the comment." if kind == Kind.COMMENT else "Give the reason for withdrawing the order."
        )
    if kind == Kind.ORDER and standing.open_order:
        raise InputError("A measurement is already ordered.")
    if kind == Kind.WITHDRAW and not standing.open_order:
        raise InputError("No measurement is on order.")
    if assignee and Can.PHYSICS not in assignee.abilities:
        raise InputError("A plan can be assigned only to a physicist.")
    step = Step.objects.create(plan=plan, kind=kind, user=user, text=text, assignee=assignee)
    summary = f"Assigned {plan} to {assignee or 'nobody'}" if kind == Kind.ASSIGN else str(step)
    record(user, f"review.{kind}", summary, subject=plan, reason=text, patient=plan.patient_identifier)
    refresh([plan.pk])
    return step


@transaction.atomic
def decide(user: User, plan: Plan, kind: Kind, reason: str, *, seen: str) -> Step:
    """Sign a decision. ``seen`` is the fingerprint of the evidence that was on the screen."""
    standing = _locked_for_a_step(plan)
    if seen != standing.fingerprint:
        raise InputError(EVIDENCE_CHANGED)
    if refusal := standing.refusal(user, kind):
        raise InputError(refusal)
    if kind not in (Kind.ACCEPT, Kind.COUNTERSIGN) and not reason.strip():
        raise InputError("This decision takes a reason.")
    policy = standing.evidence.classed.policy if standing.evidence.classed else None
    signature = sign(
        user,
        f"review.{kind}",
        kind.label,
        plan,
        seen=seen,
        current=standing.fingerprint,
        reason=reason,
        patient=plan.patient_identifier,
        points=[
            f"{point.field}: {point.words}" if point.field else point.words for point in standing.unanswered
        ],
        model=str(standing.evidence.triage.version or ""),
        policy=policy and policy.number,
    )
    step = Step.objects.create(
        plan=plan,
        kind=kind,
        user=user,
        text=reason,
        signature=signature,
        covers=standing.covers,
        policy=policy,
        needs_second=kind == Kind.ACCEPT_WITH_REASON
        and any(point.is_failure for point in standing.unanswered),
    )
    refresh([plan.pk])
    return step


@transaction.atomic
def accept_together(user: User, seen: Mapping[int, str]) -> None:
    """Accept several clean plans, given their fingerprints by id: all of them or none."""
    for plan in Plan.objects.filter(pk__in=seen).order_by("pk"):
        decide(user, plan, Kind.ACCEPT, "", seen=seen[plan.pk])
