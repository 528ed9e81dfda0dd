"""What the logs show."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from django.template.defaultfilters import pluralize
from django.urls import reverse

from apps.audit.services import digest
from apps.deliveries.models import Field, FieldVerdict, Link
from apps.incidents.models import Incident
from apps.incidents.selectors import FieldWords, plan_findings
from apps.review.evidence import Evidence
from apps.review.marks import Check
from apps.review.models import Status
from apps.review.points import NO_PLAN, Cause, Point, day
from apps.review.relatives import Relation
from ml_engine.delivery.matching import Fit

# Urgencies among delivery faults.
TOO_MUCH, ACTION, TOLERANCE, IRREGULAR = -3, -1, 0, 1


def _fault(key: str, words: str, field: Field, urgency: float, *, is_failure: bool = False) -> Point:
    return Point(
        key,
        Status.DELIVERY_FAULT,
        words,
        field.label,
        field.get_absolute_url(),
        urgency,
        is_failure,
        subject=field,
    )


def cause_of(incident: Incident) -> Cause:
    words, next_step = f"{incident.machine}: {incident.title}.", incident.next_step
    if not incident.is_open:
        words, next_step = f"{words} The incident has ended.", "Decide on the plans that it touched"
    return Cause(f"incident:{incident.pk}", words, next_step, incident.get_absolute_url())


def said_of_fields(evidence: Evidence) -> dict[int, FieldWords]:
    return {one.field_id: one for one in evidence.sources.rows_of(plan_findings)[evidence.plan.pk]}


def findings(evidence: Evidence) -> Iterator[Point]:
    if not (unclean := evidence.sources.unclean[evidence.plan.pk]):
        return
    said = said_of_fields(evidence)
    for field in unclean:
        point = partial(
            Point,
            status=Status.NOT_ASSESSED,
            field=field.label,
            page=field.get_absolute_url(),
            check=Check.LOGS,
        )
        if left := [one for one in field.summary.findings if one.code not in field.made_up]:
            is_action, own = left[0].level == FieldVerdict.ACTION, said.get(field.pk)
            key, words = f"field:{field.pk}:{field.revision}", (own and own.words) or left[0].message
            fault = _fault(key, words, field, ACTION if is_action else TOLERANCE, is_failure=is_action)
            yield replace(fault, cause=cause_of(own.incident) if own and own.incident else None)
        if why := field.summary.not_assessed:
            cause = Cause(f"unchecked:{digest(why)}", f"Logs were not assessed: {why}.", "Review the logs")
            yield point(f"unchecked:{field.pk}:{field.revision}", words=f"Not assessed: {why}.", cause=cause)
        if field.link == Link.DOUBTFUL:
            words = "Its link to a stored plan is in doubt."
            cause = Cause(
                "doubtful",
                "A log may be of a stored plan.",
                "Settle the link",
                reverse("deliveries:doubtful"),
            )
            yield point(f"doubt:{field.pk}", words=words, cause=cause)


def fractions(evidence: Evidence) -> Iterator[Point]:
    if evidence.delivered["unsorted"]:  # only while an upgrade is catching up
        yield Point(
            "unsorted",
            Status.NOT_ASSESSED,
            "Its fields are still being sorted into fractions.",
            check=Check.LOGS,
        )
    irregular = evidence.sources.irregular_fractions[evidence.plan.pk]
    is_someones = bool(
        evidence.beams or evidence.plan.patient_id
    )  # anonymous logs are mostly of tests, which repeat
    for fraction in irregular:
        for beam in (beam for beam in evidence.beams if beam.pk in fraction.missing_beams):
            words = f"No log of {beam} in the fraction of {day(fraction.started_at)}."
            key = f"missing:{fraction.first.pk}:{beam.pk}"
            if (fraction.started_at, beam.pk) in evidence.course.only_recorded_beams:
                words += " A treatment record shows that it was given."
                yield Point(
                    key, Status.NOT_ASSESSED, words, beam.name, check=Check.LOGS, next_step="Find the log"
                )
            else:
                yield Point(key, Status.DELIVERY_FAULT, words, beam.name, urgency=IRREGULAR)
        for parts in fraction.beams.values():
            first, last = parts.fields[0], parts.fields[-1]
            if parts.is_too_much:
                total = f"{parts.mu:.1f} MU, where {parts.due_mu:.1f} were due"
                words = f"Its parts of {day(last.delivered_at)} add up to {total}."
                yield _fault(f"too_much:{last.pk}", words, last, TOO_MUCH, is_failure=True)
            if first.is_repeat and is_someones:
                words = f"It was delivered twice within hours on {day(first.delivered_at)}."
                yield _fault(f"twice:{first.pk}", words, first, IRREGULAR)
    if surplus := [fraction.first for fraction in irregular if fraction.is_surplus]:
        yield from _surplus(evidence, surplus)


def _surplus(evidence: Evidence, surplus: list[Field]) -> Iterator[Point]:
    """A log does not say that it was of a phantom, so each day of measurements may explain one fraction."""
    measured_days = {
        day(one.measured_at) for one in evidence.results if one.measured_at
    } & evidence.delivery_days
    count, last_day = len(surplus), day(surplus[-1].delivered_at)
    words = f"By {last_day}, {count} fraction{pluralize(count)} more than planned had been delivered."
    is_failure = len(surplus) > len(measured_days)
    if not is_failure:
        words += " Deliveries for a measurement count too."
    for field in surplus:
        yield _fault(
            f"surplus:{field.pk}", words, field, TOO_MUCH if is_failure else IRREGULAR, is_failure=is_failure
        )


def removals(evidence: Evidence) -> Iterator[Point]:
    for one in evidence.sources.removals[evidence.plan.pk]:
        words = (
            f"{one.fault} {f'{one.by} took this' if one.by else 'This was taken'} off the plan: {one.reason}"
        )
        yield _fault(f"removed:{one.pk}", words, one.field, TOLERANCE, is_failure=one.is_action)


def doubts(evidence: Evidence) -> Iterator[Point]:
    """Fields that may be this plan's, and would be bad news if they are."""
    if evidence.plan.verifies_id:
        return  # no patient receives it
    found: dict[str, Point] = {}
    for candidate in evidence.sources.doubted[evidence.plan.pk]:
        field, words = candidate.field, "A delivery that may be this plan's"
        settled = " It was settled as not this plan's." if field.settled else ""
        if field.verdict in (FieldVerdict.ACTION, FieldVerdict.TOLERANCE):
            key, said = f"may_deliver:{field.pk}", f"{words} has a finding. {field.reason}{settled}"
            found.setdefault(
                key, _fault(key, said, field, TOLERANCE, is_failure=field.verdict == FieldVerdict.ACTION)
            )
        if candidate.fit != Fit.EXACT:
            # An angle that is wrong would be at action level once linked. A near miss is answered once for all.
            is_turned = candidate.fit == Fit.TURNED
            key = f"turned:{field.pk}" if is_turned else f"differs:{field.shape_id or field.beam_id}"
            said = f"{words} differs from it. {candidate.evidence}{settled}"
            found.setdefault(key, _fault(key, said, field, IRREGULAR, is_failure=is_turned))
    yield from found.values()


def course(evidence: Evidence) -> Iterator[Point]:
    """Deliveries under a re-export, or whose link is in doubt, count towards the same course."""
    copies = [other for relative, other in evidence.relatives if relative.relation == Relation.COPY]
    doubted = [one.field for one in evidence.sources.doubted[evidence.plan.pk] if one.fit == Fit.EXACT]
    if not (evidence.plan.fractions and (copies or doubted)) or evidence.plan.is_verification:
        return
    plans = [evidence, *(other for other in copies if not other.plan.is_verification)]
    own, *theirs = (one.delivery_days for one in plans)
    days = own.union(*theirs, {day(field.delivered_at) for field in doubted})
    planned = max(one.plan.fractions or 0 for one in plans)
    if len(days) > max(planned, len(own)):
        words = (
            f"It was delivered on {len(days)} days of {planned} planned, counting copies and doubtful links."
        )
        yield Point("course", Status.DELIVERY_FAULT, words, urgency=IRREGULAR)


def shapes(evidence: Evidence) -> Iterator[Point]:
    """Without a plan, a field's name is all that ties a result to it."""
    own = evidence.sources.shapes[evidence.plan.pk]
    counts = Counter(shape.name for shape in own)
    for shape in own:
        if counts[shape.name] > 1:
            words = f"Fields of {counts[shape.name]} different geometries were delivered under this name."
            yield Point(
                f"same_name:{shape.pk}",
                Status.NOT_ASSESSED,
                words,
                shape.name or "unnamed",
                check=Check.LOGS,
                cause=NO_PLAN,
            )
