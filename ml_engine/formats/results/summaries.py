"""Rows such as Mean and SD, which people add under their results."""

import re

from ml_engine.formats.results import cells
from ml_engine.formats.results.layouts import Layout
from ml_engine.formats.results.table import SheetLine

_NAMES = ("patient_identifier", "plan_name", "plan_uid", "field_name", "date")


def _label(words: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?:overall |grand |monthly )?(?:{words})\.?(?: (?:gpr|pass|rate|value|of |[(±%]).*)? ?:?"
    )


_AVERAGE = _label("mean|average|avg|median|mittelwert|durchschnitt|moyenne|promedio|gemiddelde")
# These can also be initials, or the name of a plan or field.
_STATISTIC = _label(
    r"s\.?d|st(?:an)?d(?:ard)?\.? ?(?:dev(?:iation)?)?|st\.? ?dev|σ|variance|range|min(?:imum)?|max(?:imum)?"
    r"|total|sum|count|n|media|stabw|standardabweichung|écart[ -]type"
)


def summary_places(lines: list[SheetLine], layout: Layout) -> set[str]:
    """The places of the lines that sum up other lines."""
    named = [_names(line, layout) for line in lines]
    results_name_more = any(len(names) > 1 for names in named)
    places, follows_summary = set(), False
    for line, names in zip(lines, named, strict=True):
        if len(names) <= 1:
            label = cells.plain(next(filter(None, (*names.values(), *line.cells.values())), ""))
            may_be_statistic = follows_summary or results_name_more
        elif _AVERAGE.fullmatch(patient := names.get("patient_identifier", "")) or (
            _STATISTIC.fullmatch(patient) and "date" not in names
        ):
            label, may_be_statistic = patient, follows_summary
        else:  # of one plan's fields
            label, may_be_statistic = names.get("field_name", ""), follows_summary
        follows_summary = bool(
            _AVERAGE.fullmatch(label) or (may_be_statistic and _STATISTIC.fullmatch(label))
        )
        if follows_summary:
            places.add(line.place)
    return places


def doubtful_places(lines: list[SheetLine], layout: Layout) -> set[str]:
    """The lines that name only a word, where most have a patient ID with a digit and a plan, field or date."""
    words, usual = set(), 0
    for line in lines:
        names = _names(line, layout)
        has_digit = bool(re.search(r"\d", names.get("patient_identifier", "")))
        usual += has_digit and len(names) > 1
        if list(names) == ["patient_identifier"] and not has_digit:
            words.add(line.place)
    return words if 2 * usual > len(lines) - len(words) else set()


def _names(line: SheetLine, layout: Layout) -> dict[str, str]:
    return {name: cells.plain(text) for name in _NAMES if (text := line.cell(layout, name)[0])}
