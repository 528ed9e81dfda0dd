"""Whether today's reader agrees with what an earlier release stored from a sheet. Nothing here writes."""

from dataclasses import dataclass

from apps.files import services as files
from apps.measurements.models import Measurement, Sheet
from apps.measurements.services import importing
from ml_engine.errors import InputError
from ml_engine.formats.results import open_table


@dataclass(frozen=True)
class Difference:
    sentence: str  # it may name a patient, so it is for pages and not for logs
    measurement: Measurement | None = None  # the stored result concerned, if there is one


def differences(sheet: Sheet) -> list[Difference]:
    """How the sheet, read now with its stored layout, differs from the results that count.

    Importing it again from its page puts them right, and empties this list. An import that was undone, or
    followed by another of the same file and rate columns, has nothing left to differ from.
    """
    if not (layout := sheet.layout) or sheet.undone_at:
        return []
    alike = Sheet.objects.filter(original=sheet.original_id, layout__rates=list(layout.rates), undone_at=None)
    if alike.filter(stored_at__gt=sheet.stored_at).exists():
        return []
    try:
        table = open_table(files.read(sheet.original_id))
        report = importing.preview(table, layout, importing.ConflictChoice(keep_both=True), name=sheet.name)
    except InputError as error:
        return [Difference(f"The file is now refused: {error}.")]

    found = []
    for outcome in report.outcomes:
        place = outcome.place.capitalize()
        if outcome.stored:
            found.append(Difference(f"{place} now reads differently: {outcome.difference}.", outcome.stored))
        elif outcome.status == "new" and outcome.measurement:
            found.append(Difference(f"{place} gives {outcome.measurement.rate_text}, which is not stored."))
    # Those that were read from other rate columns are no concern of this layout's.
    others = Sheet.objects.filter(original=sheet.original_id).exclude(pk__in=alike)
    unconcerned = set(others.values_list("pk", flat=True))
    for row in report.dropped:
        if row.sheet_id not in unconcerned:
            sentence = (
                f"The file no longer gives {row} ({row.rate_text}): its row is a summary, or is now refused."
            )
            found.append(Difference(sentence, row))
    return found
