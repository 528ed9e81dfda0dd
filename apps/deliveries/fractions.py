"""Sorts a plan's fields into fractions, adding up the parts of interrupted beams."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from apps.deliveries.models import Field
from apps.plans.models import Beam

# Twice-daily fractions are at least six hours apart.
NEW_FRACTION_AFTER = timedelta(hours=4)
SUM_TOLERANCE = 0.01
SUM_FLOOR_MU = 0.55
NOT_STARTED = "beams_not_started"
PART_CODES = {"interrupted", "resumed", NOT_STARTED}

Slot = int | str  # a beam's id, or a field's name where there is no RT Plan


@dataclass
class Given:
    """What one beam gave in one fraction."""

    parts: list[Field]

    @property
    def mu(self) -> float | None:
        amounts = [part.delivered_mu for part in self.parts]
        return None if None in amounts else sum(amount or 0 for amount in amounts)

    @property
    def due_mu(self) -> float | None:
        return self.parts[0].planned_mu

    @property
    def is_complete(self) -> bool:
        if len(self.parts) == 1 and self.parts[0].whole:
            return True
        if self.mu is None or not self.due_mu:
            return False
        return abs(self.mu - self.due_mu) <= max(SUM_TOLERANCE * self.due_mu, SUM_FLOOR_MU)

    @property
    def counted_mu(self) -> float:
        """Towards the course. What goes beyond the beam's MU is a fault of its own."""
        return min(self.mu or 0, self.due_mu or math.inf)

    @property
    def is_too_much(self) -> bool:
        return len(self.parts) > 1 and not self.is_complete and (self.mu or 0) > (self.due_mu or math.inf)


@dataclass
class Fraction:
    given: dict[Slot, Given] = field(default_factory=dict)
    missing: list[Beam] = field(default_factory=list)
    repeated: list[Field] = field(default_factory=list)  # given again, whole, in the same visit
    is_surplus: bool = False  # it gives a beam whose whole course had been given

    @property
    def fields(self) -> list[Field]:
        return [part for given in self.given.values() for part in given.parts]

    @property
    def first(self) -> Field:
        return next(iter(self.given.values())).parts[0]

    @property
    def is_complete(self) -> bool:
        return not self.missing and all(given.is_complete for given in self.given.values())

    @property
    def started_at(self) -> datetime:
        return self.first.delivered_at


def slot_of(one: Field) -> Slot:
    return one.beam_id or one.name


def sort_into_fractions(fields: Iterable[Field], beams: Sequence[Beam]) -> list[Fraction]:
    fractions: list[Fraction] = []
    open_parts: dict[Slot, Given] = {}
    last_at = None
    for one in sorted(fields, key=lambda one: (one.delivered_at, one.index, one.pk)):
        slot = slot_of(one)
        same_visit = last_at is not None and one.delivered_at - last_at <= NEW_FRACTION_AFTER
        last_at = one.delivered_at
        # The rest of a beam may come on a later day. A restart in the same visit adds to it too.
        if (given := open_parts.pop(slot, None)) and (
            one.resumed or (same_visit and fractions[-1].given.get(slot) is given)
        ):
            given.parts.append(one)
        else:
            if not same_visit or slot in fractions[-1].given:
                # A visit can open with the rest of an earlier day's beam, which makes today's no double.
                before = fractions[-1].given[slot].parts[0] if same_visit and beams else None
                again = before and one.delivered_at - before.delivered_at <= NEW_FRACTION_AFTER
                fractions.append(Fraction(repeated=[one] if again else []))
            given = fractions[-1].given[slot] = Given([one])
        if not given.is_complete:
            open_parts[slot] = given
    for fraction in fractions:
        fraction.missing = _missing(fraction, beams)
    return fractions


def _missing(fraction: Fraction, beams: Sequence[Beam]) -> list[Beam]:
    def lacking(group: int) -> list[Beam]:
        return [beam for beam in beams if group in beam.fraction_groups and beam.pk not in fraction.given]

    groups: set[int] = set()
    # A beam that several groups share says least about which of them this is, so it goes last.
    for beam in sorted(beams, key=lambda beam: len(beam.fraction_groups)):
        if beam.pk in fraction.given and not groups.intersection(beam.fraction_groups):
            groups.add(min(beam.fraction_groups, key=lambda group: len(lacking(group))))
    return list(dict.fromkeys(beam for group in sorted(groups) for beam in lacking(group)))


def mark_surplus(fractions: Sequence[Fraction], beams: Sequence[Beam], planned_fractions: int | None) -> None:
    """By MU, so that the rest of an interrupted beam counts as no fraction of its own."""
    for beam in beams:
        course_mu = beam.course_mu or beam.mu * (planned_fractions or math.inf)
        so_far_mu = 0.0
        for fraction in fractions:
            if given := fraction.given.get(beam.pk):
                so_far_mu += given.counted_mu
                fraction.is_surplus |= so_far_mu - course_mu > (given.due_mu or beam.mu) / 2


class MadeUp:
    """Which interruptions are no fault, because the rest was given."""

    def __init__(self, fractions: Sequence[Fraction], has_beams: bool) -> None:
        complete = (given for one in fractions for given in one.given.values() if given.is_complete)
        self._in_whole_beams = {part.pk for given in complete for part in given.parts}
        whole = (one for one in fractions if has_beams and one.is_complete)
        self._in_whole_fractions = {part.pk for one in whole for part in one.fields}

    def remaining(self, field_id: int, findings: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """The field's findings that still stand."""

        def is_made_up(code: str) -> bool:
            if code == NOT_STARTED:
                return field_id in self._in_whole_fractions
            return code in PART_CODES and field_id in self._in_whole_beams

        return [finding for finding in findings if not is_made_up(finding["code"])]
