"""The whole of a beam's commissioning: choose and prepare the scans, hold some out, fit, and validate."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ml_engine.beams.model import SOURCE_AXIS_MM, BeamModel
from ml_engine.beams.shipped import nearest_beam
from ml_engine.commissioning.curves import TankCurve, curves_of, curves_to_fit
from ml_engine.commissioning.factors import (
    REFERENCE_MM,
    USUAL_DEPTH_MM,
    compare_factors,
    factors_to_fit,
    implausibility,
    only,
    table_of,
)
from ml_engine.commissioning.holding_out import to_hold_out
from ml_engine.commissioning.inputs import FitInputs, GivenFactors
from ml_engine.commissioning.results import Commissioning, Validation, calibration_text
from ml_engine.commissioning.selection import Files
from ml_engine.commissioning.validation import compare_curves
from ml_engine.dose.fitting import fit, fit_wedge
from ml_engine.dose.water import WaterCurve
from ml_engine.errors import InputError
from ml_engine.formats.scans.model import DEPTH_DOSE, PROFILE
from ml_engine.profiles.detectors import CATALOGUE, DetectorSpec
from ml_engine.progress import Progress, silent, within

SHIPPED_GAP = "The leaf gap is the shipped"


def commission(
    files: Files,
    inputs: FitInputs,
    catalogue: Sequence[DetectorSpec] = CATALOGUE,
    progress: Progress = silent,
    shipped: BeamModel | None = None,
) -> Commissioning:
    """Fit a beam and validate that very beam: it never sees the field sizes that are held out.

    The fit starts from the nearest shipped beam, or from the one given in its place.
    """
    progress(0.0, "Preparing the scans")
    start, notes = _starting_beam(shipped or nearest_beam(inputs.energy, inputs.mlc), inputs)
    curves = curves_to_fit(files, inputs, catalogue)
    open_curves = [one for one in curves.used if not one.wedge]
    factors, about_factors = factors_to_fit(
        inputs.factors, start, _usual_ssd_mm(open_curves), inputs.by_leaves
    )
    held_out = to_hold_out(inputs.held_out_mm, open_curves, set(factors.factors if factors else ()))
    fitted = [one for one in open_curves if one.field_mm not in held_out]

    seen_factors = factors and only(factors, [one for one in factors.factors if one not in held_out])
    beam = fit(start, [one.measured for one in fitted], seen_factors, progress=within(progress, 0.05, 0.8))
    beam = _with_wedges(beam, inputs, curves.used, within(progress, 0.8, 0.9))
    source = f"Fitted to {len(fitted)} scans, starting from the shipped beam “{start.name}”."
    beam = beam.model_copy(update={"name": inputs.name, "source": source})

    progress(0.9, "Comparing the beam with the measurements")
    agreements, overlays = zip(*compare_curves(beam, curves.used, held_out), strict=True)
    validation = Validation(agreements, compare_factors(beam, factors, held_out))
    notes = [*_lacking(fitted), *about_factors, *notes, *curves.notes]
    return Commissioning(beam, validation, overlays, tuple(curves.left_out), tuple(notes))


def wedge_names(beam: BeamModel) -> dict[float, str]:
    return {wedge.angle_deg: wedge.name for wedge in beam.wedges}


def validate(
    beam: BeamModel,
    files: Files,
    given: GivenFactors | None = None,
    by_leaves: bool = False,
    catalogue: Sequence[DetectorSpec] = CATALOGUE,
) -> tuple[Validation, list[str]]:
    """Hold a beam against other measurements, such as a later year's or another linac's. None may be of this beam.

    Also gives a sentence on each part that is of this beam, but could not be compared.
    """
    curves, factors, problems = [], None, []
    try:
        found = curves_of(
            files,
            beam.energy,
            beam.mlc,
            wedges=wedge_names(beam),
            by_leaves=by_leaves,
            only_stated=True,
            catalogue=catalogue,
        )
        curves = [agreement for agreement, _ in compare_curves(beam, found.used)]
        problems += [f"“{one.scan}” is left out: {one.reason}." for one in found.of_wrong_width[:3]]
    except InputError as error:
        problems.append(f"The scans are left out: {error}.")
    try:
        factors = table_of(given, SOURCE_AXIS_MM, by_leaves) if given else None
    except InputError as error:
        problems.append(f"The factors are left out: {error}.")
    if factors and (doubt := implausibility(beam, factors)):
        factors, problems = None, [*problems, doubt]
    return Validation(tuple(curves), compare_factors(beam, factors)), problems


def _starting_beam(beam: BeamModel, inputs: FitInputs) -> tuple[BeamModel, list[str]]:
    """A shipped beam with what the physicist gave, and a note on each thing that they did not."""
    notes = []
    if inputs.calibration:
        beam = beam.model_copy(update={"calibration": inputs.calibration})
    else:
        notes.append(
            f"No calibration was given, so it is the shipped one: {calibration_text(beam.calibration)}."
        )
    if inputs.transmission is None:
        notes.append(f"The leaves' transmission is the shipped {100 * beam.leaves.transmission:g}%.")
    if inputs.gap_mm is None:
        notes.append(f"{SHIPPED_GAP} {beam.leaves.gap_mm:g} mm.")
    given = {"transmission": inputs.transmission, "gap_mm": inputs.gap_mm}
    beam = beam.with_leaves(**{name: value for name, value in given.items() if value is not None})
    fitted = {wedge.name.casefold() for wedge in inputs.wedges}
    kept = tuple(
        one for one in beam.wedges if inputs.keeps_shipped_wedges and one.name.casefold() not in fitted
    )
    notes += [f"The wedge “{wedge.name}” is the shipped one." for wedge in kept]
    return beam.model_copy(update={"wedges": kept}), notes


def _usual_ssd_mm(curves: Iterable[TankCurve]) -> float:
    return Counter(one.measured.curve.ssd_mm for one in curves).most_common(1)[0][0]


def _with_wedges(
    beam: BeamModel, inputs: FitInputs, curves: Sequence[TankCurve], progress: Progress
) -> BeamModel:
    for number, wedge in enumerate(inputs.wedges):
        progress(number / len(inputs.wedges), f"Fitting the wedge {wedge.name}")
        own = [one for one in curves if one.wedge == wedge.name]
        point = WaterCurve(REFERENCE_MM, _usual_ssd_mm(own), np.array([[USUAL_DEPTH_MM, 0, 0]]), wedge.name)
        beam = fit_wedge(
            beam, wedge.name, wedge.angle_deg, [one.measured for one in own], wedge.factor, point
        )
    return beam


def _lacking(fitted: Sequence[TankCurve]) -> list[str]:
    """Notes on what these curves cannot tell."""
    has_depth_dose = any(one.scan.kind == DEPTH_DOSE for one in fitted)
    notes = [] if has_depth_dose else ["No depth dose was fitted, so the spectrum is the shipped beam's."]
    widest_mm = max((max(one.field_mm) for one in fitted if one.scan.kind == PROFILE), default=0)
    if not widest_mm:
        notes.append(
            "No profile was fitted, so the penumbra and the fluence off the axis are the shipped beam's."
        )
    elif widest_mm < 300:
        notes.append(
            f"No profile is of a field over {widest_mm:g} mm, so the fluence beyond that is not measured."
        )
    return notes
