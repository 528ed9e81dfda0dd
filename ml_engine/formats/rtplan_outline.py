"""An RT Plan's outline: what it says before it has leaves or MU."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.delivery.mlc import identify_mlc
from ml_engine.delivery.model import (
    BeamInGroup,
)
from ml_engine.delivery.outline import BeamOutline, PlanOutline, meant_energy
from ml_engine.errors import InputError
from ml_engine.formats.beam_devices import leaf_boundaries_mm
from ml_engine.formats.checks import MAX_BEAMS_IN_FILE, MAX_MU
from ml_engine.formats.control_points import long_turn_deg
from ml_engine.formats.dicom import open_dicom, optional_number, stated_number, text
from ml_engine.patient.roles import StatedDose

_MAX_CONTROL_POINTS = 50_000  # in a whole plan
_MAX_GROUPS = 100
_ORGAN_LIMITS = ("OrganAtRiskMaximumDose", "OrganAtRiskLimitDose", "DeliveryMaximumDose")
TILTS = ("TableTopPitchAngle", "TableTopRollAngle", "GantryPitchAngle")
_NOT_TREATING = {"SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM"}
_ADD_ONS = {
    "BlockSequence": "block",
    "CompensatorSequence": "compensator",
    "ApplicatorSequence": "applicator",
}


def parse_outline(data: bytes) -> PlanOutline:
    with open_dicom(data, pixels=False) as dataset:
        return outline_from_dataset(dataset)


def outline_from_dataset(dataset: Dataset) -> PlanOutline:
    if dataset.get("Modality") != "RTPLAN":
        raise InputError(f"not an RT Plan: its modality is {text(dataset, 'Modality')[:16] or 'missing'}")
    items = dataset.get("BeamSequence") or []
    if len(items) > MAX_BEAMS_IN_FILE or sum(map(point_count, items)) > _MAX_CONTROL_POINTS:
        raise InputError(
            f"the plan has over {MAX_BEAMS_IN_FILE} beams or {_MAX_CONTROL_POINTS:,} control points"
        )
    if len({int(item.BeamNumber) for item in items}) < len(items):
        raise InputError("two of the plan's beams have the same number")
    if len(groups := dataset.get("FractionGroupSequence") or []) > _MAX_GROUPS:
        raise InputError(f"the plan has over {_MAX_GROUPS} fraction groups")
    references, positions = beam_references(groups), _patient_positions(dataset)
    beams = []
    for item in items:
        if item.get("TreatmentDeliveryType") not in _NOT_TREATING:
            position = positions.get(item.get("ReferencedPatientSetupNumber"), positions[None])
            with naming_beam(number := int(item.BeamNumber)):
                beams.append(_beam_outline(item, references.get(number, {}), position))
    dose_references = (dataset.get("DoseReferenceSequence") or [])[:MAX_BEAMS_IN_FILE]
    structure_sets = dataset.get("ReferencedStructureSetSequence") or [Dataset()]
    return PlanOutline(
        uid=text(dataset, "SOPInstanceUID"),
        patient_id=text(dataset, "PatientID"),
        patient_name=text(dataset, "PatientName"),
        intent=text(dataset, "PlanIntent").upper()[:16],
        approval=text(dataset, "ApprovalStatus").upper()[:16],
        frame_of_reference_uid=text(dataset, "FrameOfReferenceUID"),
        structure_set_uid=text(structure_sets[0], "ReferencedSOPInstanceUID"),
        label=text(dataset, "RTPlanLabel") or text(dataset, "RTPlanName"),
        beams=tuple(beams),
        fractions_by_group={index: _fractions(group) for index, group in enumerate(groups, 1)},
        doses=tuple(filter(None, map(_stated_dose, dose_references))),
        patient_positions=frozenset(positions.values()) - {""},
        has_ion_beams=bool(dataset.get("IonBeamSequence")),
    )


@contextmanager
def naming_beam(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"beam {number}: {error}") from None


def point_count(item: Dataset) -> int:
    return int(item.get("NumberOfControlPoints") or 0)


def _stated_dose(reference: Dataset) -> StatedDose | None:
    if text(reference, "DoseReferenceStructureType") in ("POINT", "COORDINATES"):
        return None  # the dose at a calculation point is no prescription
    is_target = text(reference, "DoseReferenceType") == "TARGET"
    values = (
        stated_number(reference, key) for key in (("TargetPrescriptionDose",) if is_target else _ORGAN_LIMITS)
    )
    if (dose_gy := next(filter(None, values), 0.0)) <= 0:
        return None
    number = reference.get("ReferencedROINumber")
    description = text(reference, "DoseReferenceDescription")
    return StatedDose(is_target, dose_gy, None if number in (None, "") else int(number), description)


def beam_references(groups: list[Dataset]) -> dict[int, dict[int, Dataset]]:
    """What the fraction groups say of each beam: by the beam's number, then by the group's."""
    references: dict[int, dict[int, Dataset]] = {}
    for index, group in enumerate(groups, 1):
        for reference in group.get("ReferencedBeamSequence") or []:
            number = int(reference.ReferencedBeamNumber)
            if references.setdefault(number, {}).setdefault(index, reference) is not reference:
                raise InputError(f"fraction group {index} lists beam {number} twice")
    return references


def _in_groups(references: dict[int, Dataset]) -> list[BeamInGroup]:
    found = []
    for group, reference in references.items():
        if mu := stated_number(reference, "BeamMeterset"):
            if not 0 < mu <= MAX_MU:
                raise InputError("impossible MU")
            dose_gy = stated_number(reference, "BeamDose")
            found.append(BeamInGroup(group, mu, dose_gy if dose_gy and dose_gy > 1e-6 else None))
    return found


def _fractions(group: Dataset) -> int | None:
    fractions = int(stated_number(group, "NumberOfFractionsPlanned") or 0)
    return fractions if 0 < fractions < 1000 else None


def _patient_positions(dataset: Dataset) -> dict[int | None, str]:
    """The position by set-up number. Under None is the one that all share, for a beam that names none."""
    setups = dataset.get("PatientSetupSequence") or []
    positions = {one.get("PatientSetupNumber"): text(one, "PatientPosition").upper()[:16] for one in setups}
    stated = set(positions.values())
    return positions | {None: stated.pop() if len(stated) == 1 else ""}


def _beam_outline(item: Dataset, references: dict[int, Dataset], patient_position: str) -> BeamOutline:
    points = item.ControlPointSequence

    def stated(*keywords: str) -> tuple[float, ...]:
        values = (stated_number(point, keyword) for keyword in keywords for point in points)
        return tuple(dict.fromkeys(value for value in values if value is not None))

    isocentre_mm = tuple(float(value) for value in points[0].get("IsocenterPosition") or ())
    if isocentre_mm and not (len(isocentre_mm) == 3 and (np.abs(isocentre_mm) < 1e5).all()):
        raise InputError("its isocentre is impossible")
    metersets = {group: stated_number(reference, "BeamMeterset") for group, reference in references.items()}
    return BeamOutline(
        number=int(item.BeamNumber),
        radiation=_radiation(item),
        energy=_energy(item),
        modifiers=_modifiers(item),
        meant_energy=meant_energy(
            _energy(item),
            bool(item.get("PrimaryFluenceModeSequence")),
            text(item, "TreatmentMachineName"),
            optional_number(points[0], "DoseRateSet"),
        ),
        mlc=_mlc(item),
        gantry_deg=stated("GantryAngle"),
        turn_deg=_turn_deg(points),
        couch_deg=stated("PatientSupportAngle"),
        table_top_deg=stated("TableTopEccentricAngle"),
        tilts_deg=stated(*TILTS),
        source_distance_mm=stated_number(item, "SourceAxisDistance"),
        isocentre_mm=isocentre_mm or None,
        patient_position=patient_position,
        groups=tuple(_in_groups(references)),
        groups_without_mu=tuple(group for group, mu in metersets.items() if mu is None),
        has_zero_mu=set(metersets.values()) == {0},
    )


def _turn_deg(points: list[Dataset]) -> tuple[float, float]:
    """How far the gantry gets each way. Between control points it goes the short way, but for ``long_turn_deg``."""
    angles_deg = [angle for point in points if (angle := stated_number(point, "GantryAngle")) is not None]
    steps_deg = (np.diff(angles_deg) + 180) % 360 - 180
    if len(points) == len(angles_deg) == 2:
        direction = points[0].get("GantryRotationDirection")
        steps_deg[0] = long_turn_deg(angles_deg[0], angles_deg[1], direction) or steps_deg[0]
    turned_deg = np.cumsum([0, *steps_deg])
    return float(turned_deg.min()), float(turned_deg.max())


def _mlc(item: Dataset) -> str:
    with suppress(
        InputError, AttributeError, LookupError, TypeError, ValueError
    ):  # an outline needs no leaves
        return identify_mlc(leaf_boundaries_mm(item))
    return ""


def _radiation(item: Dataset) -> str:
    return text(item, "RadiationType")[:16] or "PHOTON"


def _energy(item: Dataset) -> str:
    energies = {stated_number(point, "NominalBeamEnergy") for point in item.ControlPointSequence} - {None, 0}
    if len(energies) > 1:
        raise InputError("its energy changes during the beam, which is not supported")
    modes = [text(mode, "FluenceModeID") for mode in item.get("PrimaryFluenceModeSequence") or []]
    suffix = "E" if _radiation(item) == "ELECTRON" else "".join(modes).upper()[:8] or "X"
    return f"{energies.pop():g}{suffix}" if energies else ""


def _modifiers(item: Dataset) -> tuple[str, ...]:
    modifiers = {name for keyword, name in _ADD_ONS.items() if item.get(keyword)}
    for wedge in item.get("WedgeSequence") or []:
        modifiers.add("dynamic wedge" if wedge.get("WedgeType") == "DYNAMIC" else "wedge")
    return tuple(sorted(modifiers))
