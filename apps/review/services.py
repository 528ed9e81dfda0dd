from collections.abc import Iterable, Mapping

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import EVIDENCE_CHANGED, record, sign
from apps.core.access import Can
from apps.core.db import lock
from apps.machines.limits import LimitBook
from apps.plans.models import Plan
from apps.review.evidence import Evidence
from apps.review.models import Kind, Review, Step
from apps.review.signals import review_changed
from apps.review.standing import Standing
from ml_engine.errors import InputError


def _locked(plan: Plan, book: LimitBook | None = None) -> Standing:
    """Whatever changes the evidence takes this lock before it commits, so it holds still for a signature."""
    lock(f"review:{plan.pk}")
    return Standing(Evidence(plan, book))


def _keep(standing: Standing) -> None:
    evidence, plan = standing.evidence, standing.evidence.plan
    if plan.is_stand_in and not (evidence.delivered["count"] or evidence.results or standing.open_order):
        Review.objects.filter(plan=plan).delete()  # its fields have found their plan
        return
    headline, worst = standing.headline, next(iter(evidence.triage.rows), None)
    before = Review.objects.filter(plan=plan).values_list("status", "since").first()
    simulated = ", simulated" if worst and worst.prediction.version.simulated else ""
    Review(
        plan=plan,
        status=headline.status,
        urgency=headline.urgency,
        reason=headline.words,
        worst_field=headline.field or (worst.name if worst else ""),
        predicted_percent=worst.rate if worst else None,
        predicted_note=f"{worst.limits.rate_criteria}{simulated}" if worst else "",
        is_clean=standing.is_clean,
        assignee=standing.assignee,
        since=before[1] if before and before[0] == headline.status else timezone.now(),
    ).save(force_insert=not before)
    review_changed.send(Review, standing=standing)


@transaction.atomic
def refresh(plan_ids: Iterable[int]) -> None:
    """Work out again where these plans stand."""
    book = LimitBook()
    for plan in Plan.objects.filter(pk__in=list(plan_ids)).select_related("patient").order_by("pk"):
        _keep(_locked(plan, book))


@transaction.atomic
def note(user: User, plan: Plan, kind: Kind, text: str = "", assignee: User | None = None) -> Step:
    """A step that needs no signature: a comment, an assignment, an order or its withdrawal."""
    standing = _locked(plan)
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
    _keep(Standing(standing.evidence))
    return step


@transaction.atomic
def decide(user: User, plan: Plan, kind: Kind, reason: str, *, seen: str) -> Step:
    """Sign a decision. ``seen`` is the fingerprint of the evidence that was on the screen."""
    standing = _locked(plan)
    if seen != standing.fingerprint:
        raise InputError(EVIDENCE_CHANGED)
    if refusal := standing.refusal(user, kind):
        raise InputError(refusal)
    if kind not in (Kind.ACCEPT, Kind.COUNTERSIGN) and not reason.strip():
        raise InputError("This decision takes a reason.")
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
    )
    step = Step.objects.create(
        plan=plan,
        kind=kind,
        user=user,
        text=reason,
        signature=signature,
        covers=[point.key for point in standing.points],
        needs_second=kind == Kind.ACCEPT_WITH_REASON
        and any(point.is_failure for point in standing.unanswered),
    )
    _keep(Standing(standing.evidence))
    return step


@transaction.atomic
def accept_together(user: User, seen: Mapping[int, str]) -> None:
    """Accept several clean plans, given their fingerprints by id: all of them or none."""
    for plan in Plan.objects.filter(pk__in=seen).order_by("pk"):
        decide(user, plan, Kind.ACCEPT, "", seen=seen[plan.pk])
