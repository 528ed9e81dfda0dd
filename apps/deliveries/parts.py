"""Adds up the parts of an interrupted beam."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from apps.deliveries.models import Field

SUM_TOLERANCE = 0.01
SUM_FLOOR_MU = 0.55

Slot = int | str  # a beam's id, or a field's name where there is no RT Plan


def slot_of(field: "Field") -> Slot:
    return field.beam_id or field.name


@dataclass
class Parts:
    """The fields that gave one beam in one fraction: one, unless it was interrupted."""

    fields: list["Field"]

    @property
    def mu(self) -> float | None:
        amounts = [field.delivered_mu for field in self.fields]
        return None if None in amounts else sum(amount or 0 for amount in amounts)

    @property
    def due_mu(self) -> float | None:
        return self.fields[0].planned_mu

    @property
    def counted_mu(self) -> float:
        """Towards the course. What goes beyond the beam's MU is a fault of its own."""
        return min(self.mu or 0, self.due_mu or math.inf)

    @property
    def is_complete(self) -> bool:
        if len(self.fields) == 1 and self.fields[0].whole:
            return True
        if self.mu is None or not self.due_mu:
            return False
        return abs(self.mu - self.due_mu) <= max(SUM_TOLERANCE * self.due_mu, SUM_FLOOR_MU)

    @property
    def is_too_much(self) -> bool:
        return len(self.fields) > 1 and not self.is_complete and (self.mu or 0) > (self.due_mu or math.inf)
