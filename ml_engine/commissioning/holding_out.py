"""The field sizes that are kept from a fit, to test it."""

from collections.abc import Collection, Iterable, Sequence

from ml_engine.commissioning.curves import TankCurve
from ml_engine.commissioning.factors import REFERENCE_MM
from ml_engine.commissioning.results import FieldSize, field_text
from ml_engine.errors import InputError
from ml_engine.formats.scans.model import DEPTH_DOSE, PROFILE


def _spaced(fields_mm: Iterable[FieldSize]) -> set[FieldSize]:
    """Every third square field, apart from the smallest, the largest and the reference field."""
    squares = sorted({one for one in fields_mm if one[0] == one[1]})
    between = [one for one in squares[1:-1] if one != REFERENCE_MM]
    return set(between[(len(between) - 1) % 3 // 2 :: 3])


def held_out_sizes(
    depth_doses: set[FieldSize], profiles: set[FieldSize], with_factors: set[FieldSize]
) -> set[FieldSize]:
    """Field sizes that test each kind of measurement, and that the fit can spare: never a kind's first or last."""
    kinds = (depth_doses, profiles, with_factors)
    ends = {end for own in kinds if len(own) > 2 for end in (min(own), max(own))}
    chosen = _spaced(depth_doses & profiles) - ends  # these test the most
    for own in kinds:
        if not chosen & own:
            chosen |= _spaced(own) - ends
    return chosen | (_spaced(with_factors) - depth_doses - profiles)


def to_hold_out(
    sides_mm: Collection[float] | None, curves: Sequence[TankCurve], with_factors: set[FieldSize]
) -> set[FieldSize]:
    """The squares with these sides, or with None, the sizes that suit these measurements."""
    depth_doses, profiles = (
        {one.field_mm for one in curves if one.scan.kind == kind and not one.wedge}
        for kind in (DEPTH_DOSE, PROFILE)
    )
    if sides_mm is None:
        return held_out_sizes(depth_doses, profiles, with_factors)
    sizes = {(side_mm, side_mm) for side_mm in sides_mm}
    if unknown := sorted(sizes - depth_doses - profiles - with_factors):
        raise InputError(f"nothing was measured in a field of {field_text(unknown[0])}, to hold out")
    if REFERENCE_MM in sizes and with_factors:
        raise InputError("the 100 × 100 mm field cannot be held out, since the factors are relative to it")
    if sizes >= depth_doses | profiles:
        raise InputError("every scanned field size is held out, which leaves nothing to fit to")
    return sizes
