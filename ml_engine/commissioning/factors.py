"""Output factors: whether a table of them is what it is taken for, and how a beam meets it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ml_engine.beams.model import BeamModel
from ml_engine.commissioning.curves import FIELD_RANGE_MM
from ml_engine.commissioning.inputs import GivenFactors
from ml_engine.commissioning.results import FactorAgreement, FieldSize, field_text
from ml_engine.dose.fitting import OutputFactors
from ml_engine.errors import InputError

REFERENCE_MM = (100.0, 100.0)
USUAL_DEPTH_MM = 100.0
MAX_FACTORS = 40  # each is a dose calculation, so a larger table is thinned out
# Linacs of one energy agree to about the first of these, in fields that are not small.
_USUAL_SPREAD, _GROSS, _SMALL_MM = 0.025, 0.08, 40
_SHIPPED_SCATTER = "The head's scatter, which is part of every output factor, is the shipped beam's."


def only(table: OutputFactors, fields_mm: Collection[FieldSize]) -> OutputFactors:
    """The table cut down to these fields and the reference field, which comes first."""
    return replace(table, factors={one: table.factors[one] for one in (REFERENCE_MM, *fields_mm)})


def _calculated(beam: BeamModel, table: OutputFactors) -> dict[FieldSize, float]:
    doses = dict(zip(table.factors, table.calculated(beam), strict=True))
    return {one: float(dose / doses[REFERENCE_MM]) for one, dose in doses.items() if one != REFERENCE_MM}


def compare_factors(
    beam: BeamModel, table: OutputFactors | None, held_out: Collection[FieldSize] = ()
) -> tuple[FactorAgreement, ...]:
    return tuple(
        FactorAgreement(one, table.factors[one], value, one in held_out, table.phantom_only)
        for one, value in (sorted(_calculated(beam, table).items()) if table else ())
        if table
    )


def table_of(given: GivenFactors, scans_ssd_mm: float, by_leaves: bool) -> OutputFactors:
    """The factors that the engine can calculate, relative to the reference field."""
    values, (low_mm, high_mm) = dict(given.values), FIELD_RANGE_MM
    if REFERENCE_MM not in values:
        raise InputError("the output factors lack the 100 × 100 mm field, which they must be relative to")
    sizes = sorted(one for one in values if low_mm <= min(one) and max(one) <= high_mm)
    squares, others = ([one for one in sizes if (one[0] == one[1]) == square] for square in (True, False))
    kept = [
        own[round(index)]
        for own in (squares, others)
        for index in np.linspace(0, len(own) - 1, min(len(own), MAX_FACTORS // 2))
    ]
    return OutputFactors(
        {one: values[one] / values[REFERENCE_MM] for one in (REFERENCE_MM, *kept)},
        given.depth_mm or USUAL_DEPTH_MM,
        given.ssd_mm or scans_ssd_mm,
        phantom_only=given.kind == "phantom",
        by_leaves=by_leaves,
    )


def implausibility(typical: BeamModel, table: OutputFactors) -> str:
    """Why these cannot be the factors that they are taken for, on a beam like this one; or "" if they can.

    Phantom scatter factors lack the head's scatter, so they change a third less with the field's size, or more.
    """
    sizes = sorted(one for one in table.factors if min(one) >= _SMALL_MM and one != REFERENCE_MM)
    if not sizes:
        return ""
    usual = _calculated(typical, only(table, sizes[:: max(1, len(sizes) // 4)] + sizes[-1:]))
    given, expected = np.log([[table.factors[one], value] for one, value in usual.items()]).T
    worst_mm = list(usual)[np.argmax(np.abs(given - expected))]
    apart, slope = np.abs(given - expected).max(), given @ expected / max(expected @ expected, 1e-9)
    if apart > _USUAL_SPREAD and not table.phantom_only and 0.2 < slope < 0.8:
        looks = "look like phantom scatter factors, or were measured less deep"
    elif apart > _USUAL_SPREAD and table.phantom_only and slope > 1.25:
        looks = "look like total output factors, and not phantom scatter factors"
    elif apart > _GROSS:
        looks = "do not look like those of this beam"
    else:
        return ""
    return (
        f"The factors {looks}: for {field_text(worst_mm)} the factor is {table.factors[worst_mm]:.3f}, "
        f"where such a beam has about {usual[worst_mm]:.3f} at {table.depth_mm:g} mm deep."
    )


def factors_to_fit(
    given: GivenFactors | None, typical: BeamModel, scans_ssd_mm: float, by_leaves: bool
) -> tuple[OutputFactors | None, list[str]]:
    """The factors that a fit should use, if any, and notes on what was made of those that were given."""
    if not given:
        return None, [f"No output factors were given. {_SHIPPED_SCATTER}"]
    table, notes = table_of(given, scans_ssd_mm, by_leaves), []
    if len(table.factors) == 1:
        return None, [f"The only factor that can be used is that of the reference field. {_SHIPPED_SCATTER}"]
    if None in (given.depth_mm, given.ssd_mm):
        notes.append(
            f"The factors are taken as measured {table.depth_mm:g} mm deep at SSD {table.ssd_mm:g} mm."
        )
    if doubt := implausibility(typical, table):
        if not given.is_certain:
            return None, [*notes, f"{doubt} They are not used. {_SHIPPED_SCATTER}"]
        notes.append(f"{doubt} They are used all the same, as was asked.")
    if table.phantom_only:
        notes.append(f"The factors are phantom scatter factors. {_SHIPPED_SCATTER}")
    if unused := len(given.values) - len(table.factors):
        notes.append(
            f"{unused} of the {len(given.values)} factors are not used. At most {MAX_FACTORS} are, "
            "for fields of {:g} to {:g} mm.".format(*FIELD_RANGE_MM)
        )
    return table, notes
