"""A small simulated patient with a deliverable plan, and a planned dose that the engine calculated."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ml_engine.beams.model import BeamModel
from ml_engine.beams.shipped import nearest_beam, shipped_beam
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import NO_JAW_MM, Delivery, DosePoint, LeafLayer, PlanBeam, RTPlan
from ml_engine.dose.engine import calculate
from ml_engine.dose.medium import VOXEL_MM
from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.patient import patient_of
from ml_engine.dose_check.recalculation import shot_of
from ml_engine.formats.plan_case import read_plan_case
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.calibration import DEFAULT_CALIBRATION
from ml_engine.patient.dose import Dose
from ml_engine.patient.grid import Grid, linear, vector
from ml_engine.patient.positions import signs_of
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase, Structure
from ml_engine.planning.goals import make_case
from ml_engine.simulation.case_files import CaseExport

Technique = Literal["static", "sliding_window", "vmat"]
Fault = Literal["", "high", "energy", "lung_as_water", "isocentre"]

FRACTION_GY = 2.0
ISOCENTRE_MM = (0.0, -5.0, 25.0)  # (z, y, x) on the couch, at the target's centre
TARGET_RADIUS_MM, _MARGIN_MM = 17.0, 7.0
_GRID = Grid((41, 57, 73), vector([VOXEL_MM] * 3), (-50.0, -70.0, -90.0))
_GANTRY_DEG = (0.0, 90.0, 150.0, 300.0)


@dataclass(frozen=True, eq=False)
class SimulatedCase:
    files: dict[str, bytes]  # the CT slices, RS.dcm, RP.dcm and RD.dcm
    plan: RTPlan  # this and the rest are as the readers read those files
    anatomy: Anatomy
    planned: Dose


def simulate_case(
    patient_id: str = "SIM-1",
    patient_name: str = "Simulated^Phantom",
    machine_name: str = "",
    *,
    beam: BeamModel | None = None,
    technique: Technique = "static",
    fractions: int = 5,
    lung: bool = False,
    position: str = "HFS",
    fault: Fault = "",
    seed: int = 0,
    label: str = "",
    approval: str = "",
) -> SimulatedCase:
    """A round target beside a cord, given 2 Gy a fraction by four fields or one arc.

    A ``fault`` is the planning system's: its dose is 5% high, or was calculated with another energy, with lung
    taken as water, or with the isocentre 3 mm off. The seed turns the beams a little.
    """
    beam = beam or shipped_beam("6X", "millennium120")
    case = _phantom(FRACTION_GY * fractions, lung or fault == "lung_as_water")
    export, label = CaseExport(case, patient_id, patient_name, position), label or f"SIM-DOSE-{seed}"[:16]
    isocentre_mm = tuple((signs_of(position) * ISOCENTRE_MM)[::-1].tolist())
    beams = [
        PlanBeam(n, f"Field {n}", each, beam.energy, machine_name, isocentre_mm=isocentre_mm)
        for n, each in enumerate(_deliveries(technique, beam.mlc, 2.0 * (seed % 10)), 1)
    ]
    plan = RTPlan("", label, patient_id, patient_name, tuple(beams), {1: fractions}, approval=approval)
    doses_gy = _planners_doses_gy(plan, case, beam, position, fault)
    total_gy = np.sum(doses_gy, axis=0)
    scale = FRACTION_GY / float(total_gy[case.target_mask].mean())
    at_isocentre = Grid((1, 1, 1), _GRID.spacing_mm, ISOCENTRE_MM)
    beams = [
        replace(
            each,
            delivery=each.delivery.scaled_to(each.delivery.total_mu * scale),
            dose_gy=scale * linear(dose_gy, _GRID, at_isocentre).item(),
            dose_point=DosePoint(isocentre_mm),
        )
        for each, dose_gy in zip(beams, doses_gy, strict=True)
    ]
    files = export.files((), None) | {
        "RP.dcm": export.plan_file(replace(plan, beams=tuple(beams))),
        "RD.dcm": export.dose(total_gy * scale * fractions * case.patient_mask, label),
    }
    read = read_plan_case({name: data.__bytes__ for name, data in files.items()})
    assert read.anatomy and read.planned
    return SimulatedCase(files, read.plan, read.anatomy, read.planned)


def _phantom(prescription_gy: float, has_lung: bool) -> PlanningCase:
    z_mm, y_mm, x_mm = np.meshgrid(*map(_GRID.axis_mm, range(3)), indexing="ij", sparse=True)

    def ellipsoid(centre_mm: tuple[float, ...], radii_mm: tuple[float, ...]) -> np.ndarray:
        axes = zip((z_mm, y_mm, x_mm), centre_mm, radii_mm, strict=True)
        return np.less_equal(sum(((at - centre) / radius) ** 2 for at, centre, radius in axes), 1)

    body, target = ellipsoid((0, 0, 0), (np.inf, 65, 85)), ellipsoid(ISOCENTRE_MM, (TARGET_RADIUS_MM,) * 3)
    hu = np.where(body, 0, -1000).astype(np.int16)
    hu[ellipsoid((0, 35, -12), (np.inf, 13, 13))] = 500
    hu[cord := ellipsoid((0, 35, -12), (np.inf, 6, 6))] = 30
    structures = [
        Structure("PTV", RoiRole.TARGET, target, prescription_gy),
        Structure("Spinal cord", RoiRole.OAR, cord),
        Structure("BODY", RoiRole.BODY, body),
    ]
    if has_lung:
        lung = ellipsoid((0, -5, 30), (70, 46, 42)) & ~ellipsoid(ISOCENTRE_MM, (TARGET_RADIUS_MM - 5,) * 3)
        hu[lung] = -750
        structures.insert(1, Structure("Lung", RoiRole.OAR, lung))
    return make_case(hu, _GRID.spacing_mm, _GRID.origin_mm, structures, ISOCENTRE_MM)


def _deliveries(technique: Technique, mlc: str, turn_deg: float) -> list[Delivery]:
    """Beams of 100 MU that are shaped to the target."""
    reach_mm = TARGET_RADIUS_MM + _MARGIN_MM
    if technique == "vmat":
        gantry_deg, phase = np.linspace(181, 539, 61) % 360, np.linspace(0, 6 * np.pi, 61)
        sides = -1 + 0.7 * np.sin(phase).clip(0), 1 + 0.7 * np.sin(phase).clip(max=0)
        return [_shaped(mlc, reach_mm, sides, gantry_deg, 30 + turn_deg)]
    sides = np.full(2, -1.0), np.full(2, 1.0)
    if technique == "sliding_window":
        middle = np.linspace(-1.4, 1.4, 29)
        sides = (middle - 0.4).clip(-1, 1), (middle + 0.4).clip(-1, 1)
    return [
        _shaped(mlc, reach_mm, sides, np.full(len(sides[0]), angle + turn_deg), 0) for angle in _GANTRY_DEG
    ]


def _shaped(
    mlc: str,
    reach_mm: float,
    sides: tuple[np.ndarray, np.ndarray],
    gantry_deg: np.ndarray,
    collimator_deg: float,
) -> Delivery:
    """``sides`` says where each bank stands at each control point, from −1 to 1 across a round opening."""
    layers, count = [], len(gantry_deg)
    for edges_mm in MLCS[mlc].boundaries_mm:
        half_mm = np.sqrt((reach_mm**2 - ((edges_mm[1:] + edges_mm[:-1]) / 2) ** 2).clip(0))
        banks_mm = (np.where(half_mm > 0, side[:, None] * half_mm, -reach_mm - 8).round(2) for side in sides)
        layers.append(LeafLayer(edges_mm, *banks_mm))
    x_mm, y_mm = {"agility": (NO_JAW_MM, reach_mm + 1), "halcyon": (NO_JAW_MM,) * 2}.get(
        mlc, (reach_mm + 4, reach_mm + 1)
    )
    jaws_mm = np.tile([-x_mm, x_mm, -y_mm, y_mm], (count, 1))
    angles_deg = gantry_deg, np.full(count, float(collimator_deg)), np.zeros(count)
    return Delivery(np.linspace(0, 100, count), tuple(layers), jaws_mm, *angles_deg)


def _planners_doses_gy(
    plan: RTPlan, case: PlanningCase, beam: BeamModel, position: str, fault: Fault
) -> list[np.ndarray]:
    """Each beam's dose in one fraction on the CT's grid, as a planning system with this fault has it."""
    beams = choose_beams(plan, [beam])
    aimed = {each.number: shot_of(each, beams, position)[1] for each in plan.beams}
    anatomy = case.anatomy
    if fault == "lung_as_water":
        anatomy = replace(anatomy, hu=np.where(case.patient_mask, case.hu.clip(min=0), case.hu))
    medium = patient_of(anatomy, DEFAULT_CALIBRATION, aimed, {}).medium
    mistakes: dict[str, dict] = {
        "high": {"weight": 1.05},
        "energy": {"beam": nearest_beam("6X" if beam.energy[0] == "1" else "15X", beam.mlc)},
        "isocentre": {"isocentre_mm": vector(np.add(ISOCENTRE_MM, (0, 0, 3)))},
    }
    doses_gy = (calculate(medium, [replace(each, **mistakes.get(fault, {}))]) for each in aimed.values())
    return [linear(each.clip(min=0), medium.grid, _GRID) for each in doses_gy]
