"""A plan's evidence, arranged for its page and its report."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime

from django.urls import reverse

from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Field, FieldVerdict
from apps.deliveries.parts import Parts
from apps.deliveries.wording import beam_cell
from apps.measurements.models import Measurement
from apps.plans.models import Beam
from apps.review.evidence import Evidence
from apps.review.marks import Check, State
from apps.review.models import ACCEPTING, Status, Step
from apps.review.points import Point
from apps.review.relatives import Relation
from apps.review.standing import Standing
from ml_engine.patient.positions import POSITIONS

MAX_FIELD_COLUMNS = 40
MAX_DAYS_NAMED = 4
DAY = re.compile(r"\b\d{4}-\d\d-\d\d\b(?! \d\d:)")


@dataclass(frozen=True)
class Cell:
    text: str
    tone: str
    page: str = ""


@dataclass(frozen=True)
class GridRow:
    """A logged delivery. One to a phantom keeps its number, since findings and doses are named by it."""

    number: int
    started_at: datetime
    note: str  # why it is no fraction of the course


@dataclass(frozen=True)
class Grouped:
    """Points that say the same thing, as one line."""

    point: Point
    fields: list[str]
    is_open: bool


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _days_text(days: list[str]) -> str:
    return (
        _listed(days)
        if len(days) <= MAX_DAYS_NAMED
        else f"each of {len(days)} days from {days[0]} to {days[-1]}"
    )


def _with_days_together(points: list[Point]) -> list[Point]:
    """Points of one field that differ only in their date all get the same words, which give every date."""
    days: dict[tuple[str, str], set[str]] = defaultdict(set)
    dated = [(point, DAY.findall(point.words), (DAY.sub("\0", point.words), point.field)) for point in points]
    for _, own, alike in dated:
        days[alike].update(own)
    return [
        replace(point, words=DAY.sub(_days_text(sorted(days[alike])), point.words))
        if len(own) == 1
        else point
        for point, own, alike in dated
    ]


def _with_beams_together(points: list[Point], beams: list[Beam]) -> list[Point]:
    """Likewise for points that differ only in the beam that they name."""
    numbers: dict[str, set[int]] = defaultdict(set)
    patterns = []
    for point in points:
        beam = next((one for one in beams if one.name == point.field and f"{one} " in point.words), None)
        patterns.append(pattern := point.words.replace(f"{beam} ", "\0", 1) if beam else "")
        if beam:
            numbers[pattern].add(beam.number)
    named = {
        pattern: _listed([str(n) for n in sorted(some)]) for pattern, some in numbers.items() if len(some) > 1
    }
    return [
        replace(point, words=pattern.replace("\0", f"beams {named[pattern]} ")) if pattern in named else point
        for point, pattern in zip(points, patterns, strict=True)
    ]


def grouped_points(standing: Standing) -> list[Grouped]:
    """The open lines first. Only points of the same gravity share a line."""
    open_keys = {point.key for point in standing.unanswered}
    alike = defaultdict(list)
    for point in standing.points:
        alike[point.key in open_keys, point.status, point.is_failure].append(point)
    found: list[Grouped] = []
    for (is_open, *_), points in alike.items():
        lines: dict[str, Grouped] = {}
        for point in _with_beams_together(_with_days_together(points), standing.evidence.beams):
            line = lines.setdefault(point.words, Grouped(point, [], is_open))
            if point.field and point.field not in line.fields:
                line.fields.append(point.field)
        found += lines.values()
    return sorted(found, key=lambda line: not line.is_open)


def headline(standing: Standing, lines: list[Grouped]) -> Grouped:
    """The plan's headline, in the words of its line if it shares one with others."""
    point = standing.headline
    own = next((line for line in lines if line.point.key == point.key), None)
    worded = next((one.words for one in standing.points if one.key == point.key), "")
    if not (own and worded):
        return Grouped(point, [point.field] if point.field else [], True)
    return replace(own, point=replace(point, words=point.words.replace(worded, own.point.words)))


@dataclass(frozen=True)
class Link:
    label: str
    page: str


def next_link(standing: Standing) -> Link | None:
    """Where the plan's next step is taken. None if no step is open."""
    if not standing.is_open:
        return None
    decide = Link("Decide", "#decision")
    point = next(
        (one for one in standing.open_points if one.asks_to == standing.next_step), standing.headline
    )
    if standing.awaits_second or point.status == Status.SIGNATURE_DUE:
        return decide
    if point.cause and point.cause.page:
        return Link("Open the cause", point.cause.page)
    if point.page:
        return Link("See the evidence", point.page)
    lacks_result = any(
        mark.check == Check.MEASUREMENT and mark.state == State.MISSING for mark in standing.marks
    )
    is_to_measure = point.status == Status.PREDICTED_FAIL or (point.status, point.about) == (
        Status.MEASURE,
        Check.MEASUREMENT,
    )
    if is_to_measure or (lacks_result and point.status in (Status.TREATED_UNCHECKED, Status.NOT_ASSESSED)):
        return Link("Enter a result", reverse("measurements:add", args=[standing.evidence.plan.pk]))
    return decide


def prescription(evidence: Evidence) -> list[tuple[str, str]]:
    """What the RT Plan states, as names and values."""
    plan, rows = evidence.plan, []
    stated = sorted(plan.prescriptions or (), key=lambda dose: (not dose.is_target, -dose.dose_gy))
    # With several fraction groups, a target's dose may not be spread evenly over all the fractions.
    is_even = len({group for beam in evidence.beams for group in beam.fraction_groups}) == 1
    for dose in stated:
        name = dose.description or ("Target" if dose.is_target else "Organ")
        each = f", {dose.dose_gy / plan.fractions:.3g} Gy a fraction" if plan.fractions and is_even else ""
        rows.append(
            (name, f"{dose.dose_gy:.4g} Gy{each}" if dose.is_target else f"at most {dose.dose_gy:.4g} Gy")
        )
    if not any(dose.is_target for dose in stated):
        rows.insert(0, ("Prescribed dose", "Not read" if plan.prescriptions is None else "Not stated"))
    position = POSITIONS.get(plan.patient_position, plan.patient_position)
    return [
        *rows,
        ("Fractions", str(plan.fractions or "Not stated")),
        ("Position", position.capitalize() or "Not stated"),
        *([("Intent", plan.intent.replace("_", " ").capitalize())] if plan.intent else []),
    ]


def history(evidence: Evidence) -> list[tuple[Step, str]]:
    """Its steps and those of the plans that are the same thing, each with where it was taken if elsewhere."""
    steps = {step: "" for step in evidence.steps if step.plan_id == evidence.plan.pk}
    for relative, other in evidence.relatives:
        if relative.relation.shares_history:
            where = f"On {other.plan}, {relative.relation.value}"
            steps |= {step: where for step in other.steps if step not in steps and step.kind not in ACCEPTING}
    return sorted(steps.items(), key=lambda pair: pair[0].pk)


def results(evidence: Evidence) -> list[tuple[Measurement, str]]:
    """Its results, then those that stay with its stand-ins and verification plans and so pass nothing here."""
    found = [(result, "") for result in evidence.results]
    for relative, other in evidence.relatives:
        if relative.relation in (Relation.LOGS, Relation.VERIFICATION):
            found += [(result, f"Only {other.plan}") for result in other.results]
    return found


def _cell(parts: Parts) -> Cell:
    text, tone, field = beam_cell(parts)
    return Cell(text, tone, field.get_absolute_url())


def fraction_grid(evidence: Evidence) -> tuple[list[str], list[tuple[GridRow, list[Cell | None]]]]:
    """The fields' names, and each fraction, newest first, with a cell for each name."""
    seen = {slot for fraction in evidence.fractions for slot in fraction.beams}
    slots = [slot for slot in evidence.slots if evidence.beams or slot in seen][:MAX_FIELD_COLUMNS]
    rows = []
    for fraction in reversed(evidence.fractions):
        cells: dict[object, Cell] = {slot: _cell(parts) for slot, parts in fraction.beams.items()}
        if fraction.is_surplus:
            cells = {
                slot: replace(cell, text=f"{cell.text}, beyond the plan", tone="bad")
                for slot, cell in cells.items()
            }
        for pk in fraction.missing_beams:
            is_recorded = (fraction.started_at, pk) in evidence.course.only_recorded_beams
            cells[pk] = Cell("Recorded, no log", "unknown") if is_recorded else Cell("No log", "bad")
        note = "not of the patient" if fraction.started_at in evidence.course.set_aside else ""
        rows.append(
            (GridRow(fraction.number, fraction.started_at, note), [cells.get(slot) for slot in slots])
        )
    return [evidence.slots[slot] for slot in slots], rows


def worst_field(evidence: Evidence) -> Field | None:
    """The delivery to show first: the gravest finding, then the lowest prediction, then the lowest gamma."""
    fields = deliveries.fields().filter(plan=evidence.plan)
    for verdict in (
        (FieldVerdict.ACTION, FieldVerdict.TOLERANCE) if evidence.sources.unclean[evidence.plan.pk] else ()
    ):
        if field := fields.filter(verdict=verdict).order_by("-whole", "log_gamma", "-delivered_at").first():
            return field
    if rows := evidence.triage.rows:
        slot = rows[0].slot
        if field := fields.filter(**{"beam_id" if isinstance(slot, int) else "name": slot}).first():
            return field
    return fields.order_by("log_gamma").first()
