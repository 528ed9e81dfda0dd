"""What tells one visit to the linac from the next, and which of its beams may leave no log."""

from datetime import timedelta

NEW_FRACTION_AFTER = timedelta(hours=4)  # twice-daily fractions are at least six hours apart
STILL_LEAVES = ("static", "dynamic_wedge", "arc")  # techniques for which a linac writes no Dynalog
