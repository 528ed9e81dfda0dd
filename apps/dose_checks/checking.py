"""Recalculates a plan from what is stored, and holds that against its planned dose."""

import hashlib
from dataclasses import dataclass, replace

from apps.audit.services import digest, record
from apps.beams.selectors import BeamsInForce, ct_calibration_in_force
from apps.dose_checks import selectors
from apps.dose_checks.models import Basis, BeamUsed, Cause, DoseCheck, Inputs, PlanDose, Volumes
from apps.files.services import store
from apps.imaging import selectors as imaging
from apps.imaging.models import LATE_SLICES, StructureSet
from apps.imaging.volumes import store_volume
from apps.machines.limits import LimitBook
from apps.plans.models import Plan
from apps.plans.selectors import reread
from ml_engine.delivery.model import RTPlan
from ml_engine.dose_check.beam_choice import BeamChoice, choose_beams, energy_of, mlc_of
from ml_engine.dose_check.plan_check import check_plan, gamma_of
from ml_engine.dose_check.prepared import prepare
from ml_engine.dose_check.recalculation import Recalculation, recalculate
from ml_engine.dose_check.results import PlanLimits
from ml_engine.errors import InputError
from ml_engine.formats.dicom_headers import Incomplete
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration
from ml_engine.patient.dose import Dose

CHANGES = {
    "anatomy": "the CT or structures",
    "planned_dose": "the planned dose",
    "prescriptions": "the prescription",
    "beams": "the beam model",
    "calibration": "the CT calibration",
}
INCOMPLETE_CT = (
    "more CT slices arrived after its dose case was set up; read the case again under Dose prediction"
)


class NoBeam(InputError):
    """No beam model, signed or shipped, is of a beam's energy and MLC."""


def rt_plan_of(plan: Plan) -> RTPlan:
    """Its beams, with the prescriptions of its latest export."""
    read = reread(plan)
    return replace(read, doses=plan.prescriptions) if plan.prescriptions else read


def beams_for(plan: Plan, rt_plan: RTPlan) -> tuple[BeamChoice, tuple[BeamUsed, ...]]:
    """The beam models that its linac has in force. A suspended one is calculated with, but is not commissioned."""
    in_force = BeamsInForce()
    photons = (beam for beam in rt_plan.beams if beam.radiation == "PHOTON")  # choose_beams refuses the rest
    kinds = sorted({(energy_of(beam), mlc_of(beam)) for beam in photons})
    try:
        found = [(energy, in_force.of(plan.machine_id, energy, mlc)) for energy, mlc in kinds]
    except InputError as error:
        raise NoBeam(str(error)) from None
    choice = choose_beams(rt_plan, commissioned=[beam.model for _, beam in found if beam.version])
    used = {
        BeamUsed(energy, beam.name, beam.version.pk if beam.version else None, beam.verifies): None
        for energy, beam in found
    }
    return replace(
        choice, is_commissioned=choice.is_commissioned and all(one.verifies for one in used)
    ), tuple(used)


@dataclass(frozen=True)
class Patient:
    """What a plan is recalculated on. Without a structure set, it is the water cylinder."""

    structure_set: StructureSet | None = None
    calibration: CtCalibration = DEFAULT_CALIBRATION
    planned: Dose | None = None
    notes: tuple[str, ...] = ()

    def inputs(self, rt_plan: RTPlan, beams: BeamChoice) -> Inputs:
        models = digest({str(number): model.model_dump_json() for number, model in beams.models.items()})
        inputs = Inputs(beams=models, prescriptions=digest(repr(rt_plan.doses)))
        if self.planned:
            values = hashlib.sha256(repr(self.planned.grid).encode() + self.planned.gy.tobytes())
            inputs = replace(inputs, planned_dose=values.hexdigest())
        if self.structure_set:
            anatomy = self.structure_set.anatomy_id or ""
            inputs = replace(inputs, anatomy=anatomy, calibration=digest(self.calibration.points))
        return inputs


class Checker:
    """Sets the check and the basis of a ``PlanDose``, or says on it why there is none. Only ``save`` writes rows."""

    def __init__(self, plan: Plan, row: PlanDose, *, by_todays_limits: bool) -> None:
        self.plan, self.row, self.by_todays_limits = plan, row, by_todays_limits
        self.earlier = DoseCheck.objects.filter(plan=plan).defer("volumes").first()
        self.basis: Basis | None = None
        self.check: DoseCheck | None = None
        self.cause = self.obstacle = self.no_basis = ""

    def calculate(self, *, is_delivered: bool) -> None:
        """A plan that cannot be checked still needs a basis once it ``is_delivered``."""
        try:
            self.rt_plan = rt_plan_of(self.plan)
            self.beams, self.used = beams_for(self.plan, self.rt_plan)
        except InputError as error:
            return self._refuse(Cause.NO_BEAM if isinstance(error, NoBeam) else Cause.REFUSED, error)
        patient = self._patient()
        for one in [patient, Patient()] if patient.structure_set else [patient]:
            try:
                if one.planned or is_delivered:
                    self._calculate_on(one)
                self.no_basis = ""
                return None
            except InputError as error:
                self._refuse(Cause.REFUSED, error)
        return None

    def _refuse(self, cause: Cause, error: InputError | str) -> None:
        """The first obstacle is the check's, and the last is that of the fractions."""
        why = str(error).rstrip(".")
        self.no_basis = (
            f"Its dose cannot be calculated: {why[:1].lower() if why[1:2].islower() else why[:1]}{why[1:]}."
        )
        if not self.obstacle:
            self.cause = cause
            self.obstacle = self.no_basis.replace("calculated", "checked", 1)

    def _patient(self) -> Patient:
        structure_set = self.plan.structure_set
        if not (structure_set and structure_set.anatomy_id):
            return Patient()
        if LATE_SLICES in structure_set.known.notes:
            self._refuse(Cause.NO_CT, INCOMPLETE_CT)
            return Patient()
        scanner = imaging.scanner_of(structure_set)
        patient = Patient(structure_set, ct_calibration_in_force(scanner.name, scanner.kvp).curve)
        try:
            planned, notes = imaging.planned_course(
                self.plan.patient, self.rt_plan, structure_set.known.position
            )
        except InputError as error:
            self._refuse(Cause.NO_DOSE if isinstance(error, Incomplete) else Cause.REFUSED, error)
            return patient
        return replace(patient, planned=planned, notes=notes)

    def _calculate_on(self, patient: Patient) -> None:
        inputs, stored = patient.inputs(self.rt_plan, self.beams), Basis.objects.defer("sampled", "facts")
        basis = stored.filter(pk=self.row.basis_id or 0, inputs=inputs).first()
        if basis and (not patient.planned or self._earlier_check_stands(basis)):
            self.basis, self.check = basis, self.earlier if patient.planned else None
            return
        structure_set = patient.structure_set
        course = recalculate(
            self.rt_plan,
            imaging.anatomy_with_densities(structure_set) if structure_set else None,
            self.beams,
            planned=patient.planned,
            calibration=patient.calibration,
            notes=patient.notes,
        )
        if not basis:
            prepared = prepare(course)
            basis = Basis(
                plan=self.plan,
                inputs=inputs,
                facts=structure_set.facts if structure_set else None,
                prepared=store(prepared.to_bytes()),
                sampled=prepared.basis,
            )
        self.check = self._compared(course, patient.planned, basis) if patient.planned else None
        self.basis = basis

    def _earlier_check_stands(self, basis: Basis) -> bool:
        """A beam's suspension changes no figure, so it needs no new check. Signing one does."""
        earlier = self.earlier
        if not earlier or earlier.basis_id != basis.pk or earlier.machine_id != self.plan.machine_id:
            return False
        if self.beams.is_commissioned and earlier.beams != self.used:
            return False
        return not (self.by_todays_limits and self._rule_changes(earlier))

    def _limits(self) -> PlanLimits:
        techniques = set(self.plan.beams.values_list("technique", flat=True))
        return LimitBook().dose(self.plan.machine_id, techniques).of_plan

    def _rule_changes(self, earlier: DoseCheck) -> list[str]:
        changed = {
            "the limits": earlier.result.limits != self._limits(),
            "the DVH goals": earlier.goal_set != selectors.goals_in_force(),
        }
        return [what for what, has_changed in changed.items() if has_changed]

    def _why(self, inputs: Inputs) -> str:
        if not (earlier := self.earlier):
            return ""
        changed = [
            words for name, words in CHANGES.items() if getattr(inputs, name) != getattr(earlier.inputs, name)
        ]
        changed += [CHANGES["beams"]] if earlier.beams != self.used else []
        changed += ["the linac"] if earlier.machine_id != self.plan.machine_id else []
        listed = " and ".join(dict.fromkeys(changed + self._rule_changes(earlier)))
        return f"{listed[0].upper()}{listed[1:]} had changed." if listed else ""

    def _compared(self, course: Recalculation, planned: Dose, basis: Basis) -> DoseCheck:
        limits, goal_set = self._limits(), selectors.goals_in_force()
        result = check_plan(course, limits=limits, goals=goal_set.goals if goal_set else ())
        grid = course.dose.grid
        volumes = {
            "planned": planned.on(grid),
            "recalculated": course.dose.gy,
            "gamma": gamma_of(course, limits.gamma)[1],
        }
        differences = [one.difference_percent for one in result.structures if one.is_treated]
        return DoseCheck(
            plan=self.plan,
            machine_id=self.plan.machine_id,
            technique=self.plan.main_technique,
            energy=self.plan.main_energy,
            basis=basis,
            inputs=basis.inputs,
            beams=self.used,
            goal_set=goal_set,
            why=self._why(basis.inputs),
            verdict=result.verdict,
            sentence=result.sentence,
            is_commissioned=result.is_commissioned,
            target_difference_percent=max(
                (one for one in differences if one is not None),
                key=abs,
                default=result.target_difference_percent,
            ),
            gamma_pass_rate=result.gamma_pass_rate,
            gamma_criteria=str(limits.gamma),
            gap_sensitivity_percent=result.gap_sensitivity_percent,
            result=result,
            volumes=Volumes(grid, {name: store_volume(values).pk for name, values in volumes.items()}),
        )

    def save(self) -> None:
        """Store what is new, and set the row's columns. The caller saves the row."""
        row, check = self.row, self.check
        if self.basis and not self.basis.pk:
            self.basis.save()
        if check and not check.pk:
            check.save()
            summary = f"Checked the dose of {self.plan}: {check.get_verdict_display().lower()}"
            record(None, "dose_check.made", summary, subject=check, patient=self.plan.patient_identifier)
        row.basis, row.no_basis, row.current_check = self.basis, self.no_basis, check
        row.cause, row.obstacle = self.cause, self.obstacle
