"""Sorts a plan's fields into fractions, adding up the parts of interrupted beams."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from apps.deliveries.models import Field
from apps.plans.models import Beam

# Twice-daily fractions are at least six hours apart.
NEW_FRACTION_AFTER = timedelta(hours=4)
SUM_TOLERANCE = 0.01
SUM_FLOOR_MU = 0.55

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
    def is_too_much(self) -> bool:
        return len(self.parts) > 1 and not self.is_complete and (self.mu or 0) > (self.due_mu or math.inf)


@dataclass
class Fraction:
    given: dict[Slot, Given] = field(default_factory=dict)
    missing: list[Beam] = field(default_factory=list)
    repeated: list[Field] = field(default_factory=list)  # given again, whole, in the same visit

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
        groups = {beam.fraction_group for beam in beams if beam.pk in fraction.given}
        fraction.missing = [
            beam for beam in beams if beam.fraction_group in groups and beam.pk not in fraction.given
        ]
    return fractions
