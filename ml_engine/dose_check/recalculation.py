"""A plan's whole course, calculated on its patient."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from ml_engine.delivery.model import PlanBeam, RTPlan
from ml_engine.dose.engine import THREADS, calculate
from ml_engine.dose.irradiation import Irradiation, irradiation_of
from ml_engine.dose.medium import VOXEL_MM
from ml_engine.dose_check.beam_choice import BeamChoice, as_calculated
from ml_engine.dose_check.patient import Patient, patient_of, water_cylinder
from ml_engine.dose_check.structures import Lattice, Structure, structures_of
from ml_engine.errors import InputError
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration
from ml_engine.patient.dose import Dose
from ml_engine.patient.grid import Box, Grid, vector
from ml_engine.patient.positions import POSITIONS, SIGNS
from ml_engine.patient.roles import with_body

Shot = tuple[tuple[int, ...], Irradiation]  # with the boluses that lie in its way
# A prescription that is further than this from the best target's mean dose is for something else, such as a plan sum.
_PRESCRIPTION_SHARES = (0.6, 1.15)


@dataclass(frozen=True, eq=False)
class Recalculation:
    plan: RTPlan
    anatomy: Anatomy | None  # none for the water cylinder
    patient: Patient
    beams: BeamChoice
    calibration: str  # its name
    fractions: Mapping[int, int]  # by fraction group
    fraction_gy: Mapping[int, np.ndarray]  # one fraction of each group, on the medium's grid
    dose: Dose  # of the whole course
    planned: Dose | None
    planned_gy: np.ndarray | None  # the same on the medium's grid, with NaN where it is unknown
    reference_gy: np.ndarray  # the planned dose where it is known, and else the recalculated one
    structures: Sequence[Structure]
    notes: tuple[str, ...]
    threads: int

    @property
    def grid(self) -> Grid:
        return self.patient.medium.grid

    @cached_property
    def targets(self) -> dict[Structure, Lattice]:
        """Those that the plan treats."""
        treated = (each for each in self.structures if each.is_treated)
        return {each: lattice for each in treated if (lattice := each.lattice(self.grid))}

    @cached_property
    def prescription_gy(self) -> float:
        """The plan's highest prescription, if it fits the dose, or else the highest mean dose of a target."""
        mean_gy = max(
            float(each.values(self.reference_gy, self.grid).mean()) for each in self.targets.values()
        )
        low_gy, high_gy = (share * mean_gy for share in _PRESCRIPTION_SHARES)
        stated_gy = (each.dose_gy for each in self.plan.doses if each.is_target)
        return max((gy for gy in stated_gy if low_gy <= gy <= high_gy), default=round(mean_gy, 2))


def recalculate(
    plan: RTPlan,
    anatomy: Anatomy | None,
    beams: BeamChoice,
    *,
    planned: Dose | None = None,
    calibration: CtCalibration = DEFAULT_CALIBRATION,
    notes: Iterable[str] = (),
    threads: int = THREADS,
) -> Recalculation:
    """Calculate every fraction of every fraction group. Without an anatomy, the patient is the water cylinder."""
    notes = [*beams.notes, *notes]
    if anatomy:
        anatomy = with_body(anatomy)
        _check_set_up(plan, anatomy)
        aimed = {beam.number: shot_of(beam, beams, anatomy.position)[1] for beam in plan.beams}
        patient = patient_of(anatomy, calibration, aimed, {beam.number: beam.boluses for beam in plan.beams})
        notes += anatomy.notes
    else:
        patient, planned = _in_water(plan, beams), None
    notes += patient.notes
    fractions = {group.fraction_group: 1 for beam in plan.beams for group in beam.groups}
    for group in fractions:
        if not (stated := plan.fractions_by_group.get(group)):
            notes.append(
                f"The plan does not say how many fractions group {group} has, so one was calculated."
            )
        fractions[group] = stated or 1

    fraction_gy = {}
    # Dose to air means nothing. One voxel past the skin is kept, so that the skin's dose can be interpolated.
    is_patient = ndimage.maximum_filter(patient.medium.body, 3)
    for group in fractions:
        shots = [shot_of(beam, beams, patient.position) for beam in beams_in_group(plan, group)]
        fraction_gy[group] = dose_of(patient, shots, threads=threads).clip(min=0) * is_patient
    grid = patient.medium.grid
    dose = Dose(np.add.reduce([fraction_gy[group] * count for group, count in fractions.items()]), grid)
    planned_gy = _on(planned, patient) if planned else None
    reference_gy = dose.gy if planned_gy is None else np.where(np.isnan(planned_gy), dose.gy, planned_gy)
    structures, on_targets = structures_of(anatomy, plan.doses, patient.medium, reference_gy, fraction_gy)
    return Recalculation(
        plan=plan,
        anatomy=anatomy,
        patient=patient,
        beams=beams,
        calibration=calibration.name if anatomy else "",
        fractions=fractions,
        fraction_gy=fraction_gy,
        dose=dose,
        planned=planned,
        planned_gy=planned_gy,
        reference_gy=reference_gy,
        structures=structures,
        notes=(*notes, *on_targets),
        threads=threads,
    )


def beams_in_group(plan: RTPlan, group: int) -> list[PlanBeam]:
    """The beams of one fraction group, with the MU that they have there."""
    return [
        beam.in_group(group) for beam in plan.beams if any(one.fraction_group == group for one in beam.groups)
    ]


def shot_of(beam: PlanBeam, beams: BeamChoice, position: str, weight: float = 1.0) -> Shot:
    """A beam as it is planned."""
    try:
        return beam.boluses, irradiation_of(
            as_calculated(beam), beams.models[beam.number], position, weight=weight
        )
    except InputError as error:
        named = str(error).startswith("beam ")
        raise InputError(
            str(error) if named else f"beam {beam.number} cannot be calculated: {error}"
        ) from None


def dose_of(
    patient: Patient, shots: Iterable[Shot], within: Box | None = None, *, threads: int
) -> np.ndarray:
    """One calculation for each set of boluses. The water cylinder has none."""
    by_boluses: dict[frozenset[int], list[Irradiation]] = defaultdict(list)
    for boluses, irradiation in shots:
        by_boluses[frozenset(boluses).intersection(patient.boluses)].append(irradiation)
    grid = patient.medium.grid
    dose_gy = np.zeros((grid.crop(within) if within else grid).shape, np.float32)
    for laid, irradiations in by_boluses.items():
        dose_gy += calculate(patient.under(laid), irradiations, within, threads=threads)
    return dose_gy


def _check_set_up(plan: RTPlan, anatomy: Anatomy) -> None:
    frame_uid = anatomy.identity.get("FrameOfReferenceUID")
    if frame_uid and plan.frame_of_reference_uid not in ("", frame_uid):
        raise InputError("the plan is in another frame of reference than the CT")
    for beam in plan.beams:
        if beam.isocentre_mm is None:
            raise InputError(f"beam {beam.number} states no isocentre, so it cannot be placed on the CT")
        if beam.patient_position not in ("", anatomy.position):
            planned = POSITIONS.get(beam.patient_position, beam.patient_position)
            raise InputError(
                f"beam {beam.number} is planned {planned}, and the CT was scanned {POSITIONS[anatomy.position]}"
            )


def _in_water(plan: RTPlan, beams: BeamChoice) -> Patient:
    stated = plan.beams[0].patient_position
    position = stated if stated in SIGNS else "HFS"
    isocentres_mm = np.unique([shot_of(beam, beams, position)[1].isocentre_mm for beam in plan.beams], axis=0)
    patient = water_cylinder(vector(isocentres_mm.mean(axis=0)), position)
    spread_mm = float(np.ptp(isocentres_mm, axis=0).max())
    remarks = {
        "The plan has several isocentres, and the cylinder is centred between them.": spread_mm > VOXEL_MM,
        "The plan's bolus is not part of the cylinder.": any(beam.boluses for beam in plan.beams),
        f"The plan's position is {stated}, and the cylinder lies head first supine.": stated
        not in ("", position),
    }
    return replace(patient, notes=(*patient.notes, *(words for words, is_so in remarks.items() if is_so)))


def _on(planned: Dose, patient: Patient) -> np.ndarray:
    try:
        planned_gy = planned.on(patient.medium.grid)
    except InputError:
        raise InputError(
            "the planned dose lies outside the part of the patient that the beams reach"
        ) from None
    if not (planned_gy[patient.medium.body] > 0).any():
        raise InputError("the planned dose is zero wherever the beams reach the patient")
    return planned_gy
