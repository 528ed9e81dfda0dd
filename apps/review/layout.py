"""A plan's evidence, arranged for its page and its report."""

from dataclasses import dataclass, replace

from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Field, FieldVerdict, Fraction
from apps.deliveries.parts import Parts
from apps.measurements.models import Measurement
from apps.review.evidence import Evidence
from apps.review.models import ACCEPTING, Step
from apps.review.points import Point
from apps.review.relatives import Relation
from apps.review.standing import Standing

WORST_FIRST = list(FieldVerdict.values)
MAX_FIELD_COLUMNS = 40


@dataclass(frozen=True)
class Cell:
    text: str
    tone: str
    page: str = ""


@dataclass(frozen=True)
class Grouped:
    """Points that say the same thing, as one line."""

    point: Point
    fields: list[str]
    is_open: bool


def grouped_points(standing: Standing) -> list[Grouped]:
    open_keys = {point.key for point in standing.unanswered}
    lines: dict[tuple[str, bool], Grouped] = {}
    for point in standing.points:
        is_open = point.key in open_keys
        line = lines.setdefault((point.words, is_open), Grouped(point, [], is_open))
        if point.field and point.field not in line.fields:
            line.fields.append(point.field)
    return sorted(lines.values(), key=lambda line: not line.is_open)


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
    worst = min(parts.fields, key=lambda field: WORST_FIRST.index(field.verdict))
    text = f"{parts.mu:.1f} MU" if parts.mu is not None else "Given"
    if not parts.is_complete:
        return Cell(
            f"{text} of {parts.due_mu:.1f}" if parts.due_mu else "Part given", "bad", worst.get_absolute_url()
        )
    if len(parts.fields) > 1:
        text += f" in {len(parts.fields)} parts"
    if worst.verdict == FieldVerdict.CLEAN:
        return Cell(text, "info" if len(parts.fields) > 1 else worst.tone, worst.get_absolute_url())
    return Cell(f"{text}, {worst.get_verdict_display().lower()}", worst.tone, worst.get_absolute_url())


def fraction_grid(evidence: Evidence) -> tuple[list[str], list[tuple[Fraction, list[Cell | None]]]]:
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
        cells |= dict.fromkeys(fraction.missing_beams, Cell("No log", "bad"))
        rows.append((fraction, [cells.get(slot) for slot in slots]))
    return [evidence.slots[slot] for slot in slots], rows


def worst_field(evidence: Evidence) -> Field | None:
    """The delivery to show first: the gravest finding, then the lowest prediction, then the lowest gamma."""
    fields = deliveries.fields().filter(plan=evidence.plan).select_related("log", "detail", "beam__plan")
    for verdict in (FieldVerdict.ACTION, FieldVerdict.TOLERANCE):
        if field := fields.filter(verdict=verdict).order_by("-whole", "log_gamma", "-delivered_at").first():
            return field
    if rows := evidence.triage.rows:
        slot = rows[0].slot
        if field := fields.filter(**{"beam_id" if isinstance(slot, int) else "name": slot}).first():
            return field
    return fields.order_by("log_gamma").first()
