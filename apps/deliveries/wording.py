"""Says what went wrong in deliveries, by its cause and in a few words."""

from collections.abc import Iterable
from itertools import groupby

from apps.deliveries.models import Field, FieldDetail, FieldVerdict
from apps.deliveries.parts import Parts
from ml_engine.delivery.results import Finding

# For findings that no part of the linac explains. The others' codes begin with "plan_".
SHORT = {
    "interrupted": "Interrupted",
    "resumed": "Resumed",
    "beams_not_started": "Later beams not started",
    "holds": "Too many beam holds",
    "log_gamma": "Fluence differs",
    "plan_mu": "Set to other MU than the plan's",
}


def fraction_numbers(numbers: Iterable[int]) -> str:
    """Such as "fraction 3" or "fractions 3–4, 7"."""
    ordered, spans = sorted(set(numbers)), []
    for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        first, *others = (number for _, number in run)
        spans.append(f"{first}–{others[-1]}" if others else str(first))
    return f"fraction{'s' if len(ordered) > 1 else ''} {', '.join(spans)}" if ordered else ""


def unexplained(field: Field, detail: FieldDetail) -> list[Finding]:
    """The findings that count, and that no fault of a part of the linac accounts for."""
    settled = {*field.made_up, *(code for fault in detail.faults for code in fault.codes)}
    return [finding for finding in detail.summary.findings if finding.code not in settled]


def causes(field: Field, detail: FieldDetail) -> list[str]:
    """A few words for each thing that went wrong in a field."""
    others = (SHORT.get(one.code, "Differs from the plan") for one in unexplained(field, detail))
    return list(dict.fromkeys([*(fault.words for fault in detail.faults), *others]))


def beam_cell(parts: Parts) -> tuple[str, str, Field]:
    """One beam of one of ``selectors.fractions``: the words for it, their tone, and the field to open.

    MU are given only where they are right or are what is wrong, so that no other fault seems to be theirs.
    """
    worst = min(parts.fields, key=lambda field: FieldVerdict.values.index(field.verdict))
    details = [(field, field.fault_detail) for field in parts.fields]  # type: ignore[attr-defined]
    said = [words for field, detail in details if detail for words in causes(field, detail)]
    amount = "Given" if parts.mu is None else f"{parts.mu:.1f} MU"
    if not parts.is_complete:
        share = f"{amount} of {parts.due_mu:.1f}" if parts.due_mu and parts.mu is not None else "Part given"
        said = [share, *(words for words in said if words not in (SHORT["interrupted"], SHORT["resumed"]))]
    if said:
        first, *others = dict.fromkeys(said)
        text = f"{first}; {others[0]}" if len(others) == 1 else first
        more = f"; {len(others)} more findings" if len(others) > 1 else ""
        return text + more, worst.tone if parts.is_complete else "bad", worst
    if parts.fields[0].is_repeat:
        return "Given twice within hours", "warn", worst
    if worst.verdict == FieldVerdict.NOT_ASSESSED:
        return "Not assessed", worst.tone, worst
    return amount + (f" in {len(parts.fields)} parts" if len(parts.fields) > 1 else ""), worst.tone, worst
