"""Whole DICOM RT Plans for C-arm and ring linacs, from any planning system. Each is built on its outline."""

import hashlib
from collections.abc import Iterable
from dataclasses import fields
from datetime import date

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.delivery.model import (
    Delivery,
    DosePoint,
    DynamicWedge,
    PlanBeam,
    PlanHeader,
    RTPlan,
    Wedge,
)
from ml_engine.delivery.outline import BeamOutline
from ml_engine.errors import InputError
from ml_engine.formats.checks import MAX_BEAMS_IN_FILE, checked
from ml_engine.formats.control_points import metal_wedges, read_delivery
from ml_engine.formats.dicom import optional_number, optional_numbers, stated_number, text
from ml_engine.formats.rtplan_outline import (
    TILTS,
    beam_references,
    naming_beam,
    outline_from_dataset,
    point_count,
)

_LEVEL_DEG = 0.5  # within which an axis counts as not turned
# What changes a delivery and has no place of its own in a Beam: in the beam's sequences, and at its points.
_ACCESSORIES = {
    "WedgeSequence": ("WedgeType", "WedgeID", "WedgeAngle", "WedgeOrientation"),
    "BlockSequence": ("BlockType", "BlockTrayID", "BlockThickness", "BlockTransmission", "BlockData"),
    "CompensatorSequence": (
        "CompensatorID",
        "CompensatorPosition",
        "CompensatorPixelSpacing",
        "CompensatorTransmissionData",
        "CompensatorThicknessData",
    ),
    "ApplicatorSequence": ("ApplicatorID", "ApplicatorType"),
    "GeneralAccessorySequence": ("GeneralAccessoryID", "GeneralAccessoryType"),
    "ReferencedBolusSequence": ("ReferencedROINumber", "BolusID"),
}
_POINT_SETTINGS = ("DoseRateSet", "IsocenterPosition", "TableTopEccentricAngle", *TILTS)


def plan_from_dataset(dataset: Dataset) -> RTPlan:
    """Read a whole plan. Call it inside ``open_dicom``, which turns a bad element into an InputError."""
    outline = outline_from_dataset(dataset)
    if outline.has_ion_beams:
        raise InputError("proton and ion plans are not supported")
    if not (items := {int(item.BeamNumber): item for item in dataset.get("BeamSequence") or []}):
        raise InputError("the plan has no external beams")
    references = beam_references(groups := dataset.get("FractionGroupSequence") or [])
    if missing := references.keys() - items.keys():
        raise InputError(f"the plan is incomplete: beam {min(missing)} is prescribed but not described")

    beams, unread, points_mm = [], [], _reference_points(dataset)
    for beam in outline.beams:
        if beam.groups:
            with naming_beam(beam.number):
                item, reference = items[beam.number], references[beam.number][beam.groups[0].fraction_group]
                beams.append(_beam(item, beam, _dose_point(item, reference, points_mm)))
            unread += [f"Beam {beam.number} has no MU in fraction group {n}." for n in beam.groups_without_mu]
        elif not beam.has_zero_mu:
            unread.append(f"Beam {beam.number} has no MU in the plan.")
    if not beams:
        raise InputError("the plan has no treatment beam with MU")
    treating = sorted({one.fraction_group for beam in beams for one in beam.groups})
    return RTPlan(
        **{shared.name: getattr(outline, shared.name) for shared in fields(PlanHeader)},
        beams=tuple(beams),
        fractions_by_group={group: outline.fractions_by_group[group] for group in treating},
        unread_beams=tuple(unread),
        planned_on=_date(text(dataset, "RTPlanDate") or text(dataset, "InstanceCreationDate")),
        verifies=_verified_uids(dataset),
        group_numbers=_group_numbers(groups),
    )


def _verified_uids(dataset: Dataset) -> tuple[str, ...]:
    related = dataset.get("ReferencedRTPlanSequence") or []
    verified = (one for one in related if text(one, "RTPlanRelationship").upper() == "VERIFIED_PLAN")
    return tuple(dict.fromkeys(filter(None, (text(one, "ReferencedSOPInstanceUID") for one in verified))))


def _date(written: str) -> date | None:
    try:
        return date.fromisoformat(written)
    except ValueError:
        return None


def _position_mm(dataset: Dataset, keyword: str) -> tuple[float, ...] | None:
    return (optional_numbers(dataset, keyword, 3) or None) if keyword in dataset else None


def _group_numbers(groups: list[Dataset]) -> dict[int, int]:
    return {
        n: int((optional_numbers(one, "FractionGroupNumber", 1) or (n,))[0])
        for n, one in enumerate(groups, 1)
    }


def _reference_points(dataset: Dataset) -> dict[int, tuple[float, ...]]:
    """The dose references that are points, by number."""
    references = (dataset.get("DoseReferenceSequence") or [])[:MAX_BEAMS_IN_FILE]
    return {
        one.get("DoseReferenceNumber"): position_mm
        for one in references
        if (position_mm := _position_mm(one, "DoseReferencePointCoordinates"))
    }


def _dose_point(
    item: Dataset, reference: Dataset, points_mm: dict[int, tuple[float, ...]]
) -> DosePoint | None:
    """A dose reference to which the beam states its contribution, or else the point of its beam dose.

    Eclipse's beam dose is often a nominal share of the prescription, and only the first is a real dose.
    """
    for one in item.ControlPointSequence[-1].get("ReferencedDoseReferenceSequence") or []:
        position_mm = points_mm.get(one.get("ReferencedDoseReferenceNumber"))
        share = optional_number(one, "CumulativeDoseReferenceCoefficient") or 0
        if position_mm and share > 0:
            return DosePoint(position_mm, share)
    position_mm = _position_mm(reference, "BeamDoseSpecificationPoint")
    return DosePoint(position_mm) if position_mm else None


def _beam(item: Dataset, outline: BeamOutline, dose_point: DosePoint | None) -> PlanBeam:
    if (item.get("PrimaryDosimeterUnit") or "MU") != "MU":
        raise InputError("its meter counts time, not MU")
    if (count := len(item.ControlPointSequence)) != point_count(item) or count < 2:
        raise InputError(f"it has {count} control points and should have {max(point_count(item), 2)}")
    first, *others = outline.groups
    delivery, frame_deg = read_delivery(item, first.mu)
    boluses = [int(one.get("ReferencedROINumber") or 0) for one in item.get("ReferencedBolusSequence") or []]
    return PlanBeam(
        number=outline.number,
        name=text(item, "BeamName"),
        delivery=checked(delivery),
        energy=outline.energy,
        machine_name=text(item, "TreatmentMachineName"),
        dose_gy=first.dose_gy,
        radiation=outline.radiation,
        modifiers=outline.modifiers,
        isocentre_mm=outline.isocentre_mm,
        fraction_group=first.fraction_group,
        other_groups=tuple(others),
        dynamic_wedge=_dynamic_wedge(item),
        patient_position=outline.patient_position,
        other_settings=_other_settings(item),
        wedge=_wedge(item, delivery, frame_deg),
        dose_point=dose_point,
        boluses=tuple(boluses or [0] * bool(item.get("NumberOfBoli"))),
        states_fluence_mode=bool(item.get("PrimaryFluenceModeSequence")),
        dose_rate_mu_per_min=stated_number(item.ControlPointSequence[0], "DoseRateSet"),
        unmodelled=_unmodelled(item, outline, frame_deg),
    )


def _dynamic_wedge(item: Dataset) -> DynamicWedge | None:
    for wedge in item.get("WedgeSequence") or []:
        if wedge.get("WedgeType") == "DYNAMIC":
            return DynamicWedge(stated_number(wedge, "WedgeAngle"), stated_number(wedge, "WedgeOrientation"))
    return None


def _wedge(item: Dataset, delivery: Delivery, frame_deg: float) -> Wedge | None:
    if not (wedges := metal_wedges(item)):
        return None
    wedge, orientation_deg = wedges[0], stated_number(wedges[0], "WedgeOrientation")
    moves = delivery.wedge_in is not None and delivery.wedge_in.any() and not delivery.wedge_in[:-1].all()
    return Wedge(
        "motorised" if moves or wedge.get("WedgeType") == "MOTORIZED" else "physical",
        text(wedge, "WedgeID"),
        stated_number(wedge, "WedgeAngle"),
        None if orientation_deg is None else (orientation_deg - frame_deg) % 360,
    )


def _unmodelled(item: Dataset, outline: BeamOutline, frame_deg: float) -> tuple[str, ...]:
    points, wedges = item.ControlPointSequence, item.get("WedgeSequence") or []

    def turned(angles_deg: Iterable[float | None]) -> bool:
        return any(abs(((angle or 0) + 180) % 360 - 180) > _LEVEL_DEG for angle in angles_deg)

    isocentres_mm = [place for point in points if (place := _position_mm(point, "IsocenterPosition"))]
    found = {
        "a tilted couch or gantry": turned(outline.tilts_deg),
        "a turned table top": turned(outline.table_top_deg),
        "a source that is not 1000 mm from the isocentre": abs((outline.source_distance_mm or 1000) - 1000)
        > 1,
        "an isocentre that moves": len(isocentres_mm) > 1 and np.ptp(isocentres_mm, axis=0).max() > 0.1,
        "more than one wedge": len(wedges) > 1,
        "a wedge that it does not describe": bool(item.get("NumberOfWedges") and not wedges),
        "a dynamic wedge with leaves that travel along Y": bool(frame_deg and _dynamic_wedge(item)),
    }
    return tuple(words for words, is_so in found.items() if is_so)


def _other_settings(item: Dataset) -> str:
    """Hash the accessories and settings, the same however numbers are spelt and however often they repeat."""
    settings: list[object] = [_comparable(item, "SourceAxisDistance") or [1000.0]]
    for sequence, keywords in _ACCESSORIES.items():
        settings.append([[_comparable(one, key) for key in keywords] for one in item.get(sequence) or []])
    latest: dict[str, list[float | str]] = {key: [0.0] for key in _POINT_SETTINGS if key.endswith("Angle")}
    for row, point in enumerate(item.ControlPointSequence):
        stated = {key: _comparable(point, key) for key in _POINT_SETTINGS}
        stated["wedges"] = [text(one, "WedgePosition") for one in point.get("WedgePositionSequence") or []]
        if changed := {key: value for key, value in stated.items() if value and value != latest.get(key)}:
            settings.append((row, changed))
            latest |= changed
    return hashlib.sha256(repr(settings).encode()).hexdigest()


def _comparable(dataset: Dataset, keyword: str) -> list[float | str]:
    if keyword not in dataset or (element := dataset[keyword]).is_empty:
        return []
    values = element.value if element.VM > 1 else [element.value]
    # Adding 0 turns −0 into 0.
    return [round(float(one), 2) + 0 if isinstance(one, int | float) else str(one) for one in values]
