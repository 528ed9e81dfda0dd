"""DICOM RT Plans for C-arm and ring linacs, from any planning system.

A plan's outline is what it says before it has leaves or MU. The whole plan is built on that outline.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from datetime import date

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.delivery.mlc import identify_mlc
from ml_engine.delivery.model import (
    NO_JAW_MM,
    BeamInGroup,
    Delivery,
    DosePoint,
    DynamicWedge,
    LeafLayer,
    PlanBeam,
    PlanHeader,
    RTPlan,
    Wedge,
)
from ml_engine.delivery.outline import BeamOutline, PlanOutline, meant_energy
from ml_engine.errors import InputError
from ml_engine.formats.beam_devices import leaf_boundaries_mm, read_devices
from ml_engine.formats.checks import MAX_BEAMS_IN_FILE, MAX_MU, checked
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.patient.roles import StatedDose

_MAX_CONTROL_POINTS = 50_000  # in a whole plan
_MAX_GROUPS = 100
_WEIGHT_ROUNDING = 1e-3  # of the final weight
_ORGAN_LIMITS = ("OrganAtRiskMaximumDose", "OrganAtRiskLimitDose", "DeliveryMaximumDose")
_TILTS = ("TableTopPitchAngle", "TableTopRollAngle", "GantryPitchAngle")
_LEVEL_DEG = 0.5  # within which an axis counts as not turned
_NOT_TREATING = {"SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM"}
_ADD_ONS = {
    "BlockSequence": "block",
    "CompensatorSequence": "compensator",
    "ApplicatorSequence": "applicator",
}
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
_POINT_SETTINGS = ("DoseRateSet", "IsocenterPosition", "TableTopEccentricAngle", *_TILTS)


def parse_outline(data: bytes) -> PlanOutline:
    with open_dicom(data, pixels=False) as dataset:
        return _outline(dataset)


def _outline(dataset: Dataset) -> PlanOutline:
    if dataset.get("Modality") != "RTPLAN":
        raise InputError(f"not an RT Plan: its modality is {text(dataset, 'Modality')[:16] or 'missing'}")
    items = dataset.get("BeamSequence") or []
    if len(items) > MAX_BEAMS_IN_FILE or sum(map(_point_count, items)) > _MAX_CONTROL_POINTS:
        raise InputError(
            f"the plan has over {MAX_BEAMS_IN_FILE} beams or {_MAX_CONTROL_POINTS:,} control points"
        )
    if len({int(item.BeamNumber) for item in items}) < len(items):
        raise InputError("two of the plan's beams have the same number")
    if len(groups := dataset.get("FractionGroupSequence") or []) > _MAX_GROUPS:
        raise InputError(f"the plan has over {_MAX_GROUPS} fraction groups")
    references, positions = _references(groups), _patient_positions(dataset)
    beams = []
    for item in items:
        if item.get("TreatmentDeliveryType") not in _NOT_TREATING:
            position = positions.get(item.get("ReferencedPatientSetupNumber"), positions[None])
            with _naming_beam(number := int(item.BeamNumber)):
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


def plan_from_dataset(dataset: Dataset) -> RTPlan:
    """Read a whole plan. Call it inside ``open_dicom``, which turns a bad element into an InputError."""
    outline = _outline(dataset)
    if outline.has_ion_beams:
        raise InputError("proton and ion plans are not supported")
    if not (items := {int(item.BeamNumber): item for item in dataset.get("BeamSequence") or []}):
        raise InputError("the plan has no external beams")
    references = _references(groups := dataset.get("FractionGroupSequence") or [])
    if missing := references.keys() - items.keys():
        raise InputError(f"the plan is incomplete: beam {min(missing)} is prescribed but not described")

    beams, unread, points_mm = [], [], _reference_points(dataset)
    for beam in outline.beams:
        if beam.groups:
            with _naming_beam(beam.number):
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


@contextmanager
def _naming_beam(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"beam {number}: {error}") from None


def _point_count(item: Dataset) -> int:
    return int(item.get("NumberOfControlPoints") or 0)


def _stated_dose(reference: Dataset) -> StatedDose | None:
    if text(reference, "DoseReferenceStructureType") in ("POINT", "COORDINATES"):
        return None  # the dose at a calculation point is no prescription
    is_target = text(reference, "DoseReferenceType") == "TARGET"
    values = (
        _number(reference, key) for key in (("TargetPrescriptionDose",) if is_target else _ORGAN_LIMITS)
    )
    if (dose_gy := next(filter(None, values), 0.0)) <= 0:
        return None
    number = reference.get("ReferencedROINumber")
    description = text(reference, "DoseReferenceDescription")
    return StatedDose(is_target, dose_gy, None if number in (None, "") else int(number), description)


def _references(groups: list[Dataset]) -> dict[int, dict[int, Dataset]]:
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
        if mu := _number(reference, "BeamMeterset"):
            if not 0 < mu <= MAX_MU:
                raise InputError("impossible MU")
            dose_gy = _number(reference, "BeamDose")
            found.append(BeamInGroup(group, mu, dose_gy if dose_gy and dose_gy > 1e-6 else None))
    return found


def _fractions(group: Dataset) -> int | None:
    fractions = int(_number(group, "NumberOfFractionsPlanned") or 0)
    return fractions if 0 < fractions < 1000 else None


def _patient_positions(dataset: Dataset) -> dict[int | None, str]:
    """The position by set-up number. Under None is the one that all share, for a beam that names none."""
    setups = dataset.get("PatientSetupSequence") or []
    positions = {one.get("PatientSetupNumber"): text(one, "PatientPosition").upper()[:16] for one in setups}
    stated = set(positions.values())
    return positions | {None: stated.pop() if len(stated) == 1 else ""}


def _verified_uids(dataset: Dataset) -> tuple[str, ...]:
    related = dataset.get("ReferencedRTPlanSequence") or []
    verified = (one for one in related if text(one, "RTPlanRelationship").upper() == "VERIFIED_PLAN")
    return tuple(dict.fromkeys(filter(None, (text(one, "ReferencedSOPInstanceUID") for one in verified))))


def _date(written: str) -> date | None:
    try:
        return date.fromisoformat(written)
    except ValueError:
        return None


def _beam_outline(item: Dataset, references: dict[int, Dataset], patient_position: str) -> BeamOutline:
    points = item.ControlPointSequence

    def stated(*keywords: str) -> tuple[float, ...]:
        values = (_number(point, keyword) for keyword in keywords for point in points)
        return tuple(dict.fromkeys(value for value in values if value is not None))

    isocentre_mm = tuple(float(value) for value in points[0].get("IsocenterPosition") or ())
    if isocentre_mm and not (len(isocentre_mm) == 3 and (np.abs(isocentre_mm) < 1e5).all()):
        raise InputError("its isocentre is impossible")
    metersets = {group: _number(reference, "BeamMeterset") for group, reference in references.items()}
    return BeamOutline(
        number=int(item.BeamNumber),
        radiation=_radiation(item),
        energy=_energy(item),
        modifiers=_modifiers(item),
        meant_energy=meant_energy(
            _energy(item),
            bool(item.get("PrimaryFluenceModeSequence")),
            text(item, "TreatmentMachineName"),
            (_optional(points[0], "DoseRateSet", 1) or (None,))[0],
        ),
        mlc=_mlc(item),
        gantry_deg=stated("GantryAngle"),
        turn_deg=_turn_deg(points),
        couch_deg=stated("PatientSupportAngle"),
        table_top_deg=stated("TableTopEccentricAngle"),
        tilts_deg=stated(*_TILTS),
        source_distance_mm=_number(item, "SourceAxisDistance"),
        isocentre_mm=isocentre_mm or None,
        patient_position=patient_position,
        groups=tuple(_in_groups(references)),
        groups_without_mu=tuple(group for group, mu in metersets.items() if mu is None),
        has_zero_mu=set(metersets.values()) == {0},
    )


def _turn_deg(points: list[Dataset]) -> tuple[float, float]:
    """How far the gantry gets each way. Between control points it goes the short way, but for ``_long_turn_deg``."""
    angles_deg = [angle for point in points if (angle := _number(point, "GantryAngle")) is not None]
    steps_deg = (np.diff(angles_deg) + 180) % 360 - 180
    if len(points) == len(angles_deg) == 2:
        direction = points[0].get("GantryRotationDirection")
        steps_deg[0] = _long_turn_deg(angles_deg[0], angles_deg[1], direction) or steps_deg[0]
    turned_deg = np.cumsum([0, *steps_deg])
    return float(turned_deg.min()), float(turned_deg.max())


def _long_turn_deg(start_deg: float, end_deg: float, direction: str | None) -> float:
    """The clockwise turn of an arc that is given by its two ends, if it goes the long way round, and else 0."""
    if direction not in ("CW", "CC"):
        return 0.0
    sign = 1 if direction == "CW" else -1
    turn_deg = (sign * (end_deg - start_deg)) % 360 or 360
    return sign * turn_deg if turn_deg >= 179 else 0.0


def _mlc(item: Dataset) -> str:
    with suppress(
        InputError, AttributeError, LookupError, TypeError, ValueError
    ):  # an outline needs no leaves
        return identify_mlc(leaf_boundaries_mm(item))
    return ""


def _optional(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    """So many numbers, or None. What the linac does not need is no reason to refuse a plan."""
    with suppress(TypeError, ValueError):
        values = np.ravel(dataset.get(keyword)).astype(float)
        if len(values) == count and (np.abs(values) < 1e5).all():
            return tuple(values.tolist())
    return None


def _position_mm(dataset: Dataset, keyword: str) -> tuple[float, ...] | None:
    return _optional(dataset, keyword, 3) if keyword in dataset else None


def _group_numbers(groups: list[Dataset]) -> dict[int, int]:
    return {n: int((_optional(one, "FractionGroupNumber", 1) or (n,))[0]) for n, one in enumerate(groups, 1)}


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
        (share,) = _optional(one, "CumulativeDoseReferenceCoefficient", 1) or (0,)
        if position_mm and share > 0:
            return DosePoint(position_mm, share)
    position_mm = _position_mm(reference, "BeamDoseSpecificationPoint")
    return DosePoint(position_mm) if position_mm else None


def _beam(item: Dataset, outline: BeamOutline, dose_point: DosePoint | None) -> PlanBeam:
    if (item.get("PrimaryDosimeterUnit") or "MU") != "MU":
        raise InputError("its meter counts time, not MU")
    if (count := len(item.ControlPointSequence)) != _point_count(item) or count < 2:
        raise InputError(f"it has {count} control points and should have {max(_point_count(item), 2)}")
    first, *others = outline.groups
    delivery, frame_deg = _delivery(item, first.mu)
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
        dose_rate_mu_per_min=_number(item.ControlPointSequence[0], "DoseRateSet"),
        unmodelled=_unmodelled(item, outline, frame_deg),
    )


def _radiation(item: Dataset) -> str:
    return text(item, "RadiationType")[:16] or "PHOTON"


def _energy(item: Dataset) -> str:
    energies = {_number(point, "NominalBeamEnergy") for point in item.ControlPointSequence} - {None, 0}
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


def _dynamic_wedge(item: Dataset) -> DynamicWedge | None:
    for wedge in item.get("WedgeSequence") or []:
        if wedge.get("WedgeType") == "DYNAMIC":
            return DynamicWedge(_number(wedge, "WedgeAngle"), _number(wedge, "WedgeOrientation"))
    return None


def _metal_wedges(item: Dataset) -> list[Dataset]:
    return [one for one in item.get("WedgeSequence") or [] if one.get("WedgeType") != "DYNAMIC"]


def _wedge(item: Dataset, delivery: Delivery, frame_deg: float) -> Wedge | None:
    if not (wedges := _metal_wedges(item)):
        return None
    wedge, orientation_deg = wedges[0], _number(wedges[0], "WedgeOrientation")
    moves = delivery.wedge_in is not None and delivery.wedge_in.any() and not delivery.wedge_in[:-1].all()
    return Wedge(
        "motorised" if moves or wedge.get("WedgeType") == "MOTORIZED" else "physical",
        text(wedge, "WedgeID"),
        _number(wedge, "WedgeAngle"),
        None if orientation_deg is None else (orientation_deg - frame_deg) % 360,
    )


def _wedge_in(item: Dataset) -> np.ndarray | None:
    """Whether the wedge is in at each control point. It is in until one says otherwise."""
    if not (wedges := _metal_wedges(item)):
        return None
    number, is_in = wedges[0].get("WedgeNumber"), [True]
    for point in item.ControlPointSequence:
        stated = point.get("WedgePositionSequence") or []
        own = [
            text(one, "WedgePosition") for one in stated if one.get("ReferencedWedgeNumber") in (number, None)
        ]
        is_in.append(own[0].upper() != "OUT" if own and own[0] else is_in[-1])
    return np.array(is_in[1:])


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


def _delivery(item: Dataset, mu: float) -> tuple[Delivery, float]:
    """The delivery, and how far its collimator is turned beyond the plan's so that leaves travel along x."""
    points = item.ControlPointSequence
    gantry_deg, collimator_deg = (_angles(points, key) for key in ("GantryAngle", "BeamLimitingDeviceAngle"))
    has_couch = _number(points[0], "PatientSupportAngle") is not None
    couch_deg = _angles(points, "PatientSupportAngle") if has_couch else None

    jaws_mm = np.tile([-NO_JAW_MM, NO_JAW_MM, -NO_JAW_MM, NO_JAW_MM], (len(points), 1))
    layers, along, jaw_axes = [], set(), set()
    for device in read_devices(item):
        if device.boundaries_mm is not None:
            layers.append(LeafLayer(device.boundaries_mm, *device.positions_mm.swapaxes(0, 1)))
            along.add(device.axis)
        elif device.axis in jaw_axes:
            raise InputError(f"it has two pairs of {device.axis} jaws, which is not supported")
        else:
            jaws_mm[:, slice(0, 2) if device.axis == "X" else slice(2, 4)] = device.positions_mm[:, :, 0]
            jaw_axes.add(device.axis)
    if len(layers) > 2 or len(along) > 1:
        raise InputError("more than two leaf layers, or crossed ones, are not supported")
    if along == {"Y"}:  # the same beam, seen from a collimator turned a further 90°
        layers = [
            LeafLayer(-one.boundaries_mm[::-1], one.x1_mm[:, ::-1], one.x2_mm[:, ::-1]) for one in layers
        ]
        jaws_mm, collimator_deg = jaws_mm[:, [2, 3, 1, 0]] * [1, 1, -1, -1], (collimator_deg + 90) % 360
    layers.sort(key=lambda layer: len(layer.boundaries_mm))
    angles_deg = gantry_deg, collimator_deg, couch_deg
    delivery = Delivery(_shares(item) * mu, tuple(layers), jaws_mm, *angles_deg, _wedge_in(item))
    return _with_long_turns(delivery, points[0].get("GantryRotationDirection")), 90.0 * (along == {"Y"})


def _shares(item: Dataset) -> np.ndarray:
    """The share of the beam's MU that has been given at each control point."""
    weights = [_number(point, "CumulativeMetersetWeight") for point in item.ControlPointSequence]
    if weights == [None, None]:
        return np.array([0.0, 1.0])
    weight = np.array(weights, float)
    if not (weight[-1] > weight[0] and np.diff(weight).min() >= -1e-6 * weight[-1]):
        raise InputError("its meterset weights are missing or do not rise")
    stated = _number(item, "FinalCumulativeMetersetWeight")
    final = weight[-1] if stated is None else stated
    if max(abs(weight[0]), abs(weight[-1] - final)) > _WEIGHT_ROUNDING * final:
        raise InputError(
            f"its meterset weights run from {weight[0]:g} to {weight[-1]:g}, not from 0 to its final weight "
            f"of {final:g}, so its control points do not account for its MU"
        )
    weight = np.maximum.accumulate(weight - weight[0])
    return weight / weight[-1]


def _with_long_turns(delivery: Delivery, direction: str | None) -> Delivery:
    """Add samples to an arc that is given by its two ends and goes the long way round."""
    start, end = delivery.gantry_deg[[0, -1]]
    if len(delivery.mu) > 2 or not (turn_deg := _long_turn_deg(start, end, direction)):
        return delivery
    steps = np.linspace(0, 1, 5)
    return replace(delivery.at(steps), gantry_deg=(start + turn_deg * steps) % 360)


def _angles(points: list[Dataset], keyword: str) -> np.ndarray:
    angles_deg = [0.0]
    for point in points:
        angle_deg = _number(point, keyword)
        angles_deg.append(angles_deg[-1] if angle_deg is None else angle_deg % 360)
    return np.array(angles_deg[1:])


def _number(dataset: Dataset, keyword: str) -> float | None:
    if (value := dataset.get(keyword)) in (None, ""):
        return None
    if not abs(number := float(value)) < 1e12:
        raise InputError(f"impossible {keyword}")
    return number
