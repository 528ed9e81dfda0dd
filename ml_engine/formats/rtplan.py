"""DICOM RT Plans for C-arm and ring linacs, from any planning system."""

from dataclasses import replace
from datetime import date

import numpy as np
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from ml_engine.delivery.model import NO_JAW_MM, Beam, Delivery, LeafLayer, Plan
from ml_engine.errors import InputError
from ml_engine.formats.checks import MAX_FIELDS, MAX_MU, checked
from ml_engine.formats.dicom import text

_MAX_CONTROL_POINTS = 50_000  # in a whole plan
_MAX_PAIRS = 256
_POSITIONS, _TYPE = Tag("LeafJawPositions"), Tag("RTBeamLimitingDeviceType")
NOT_TREATING = {"SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM"}
_ADD_ONS = {
    "BlockSequence": "block",
    "CompensatorSequence": "compensator",
    "ApplicatorSequence": "applicator",
}


def plan_from_dataset(dataset: Dataset) -> Plan:
    """Call it inside ``open_dicom``, which turns a missing or malformed element into an InputError."""
    if dataset.get("Modality") != "RTPLAN":
        raise InputError(f"not an RT Plan: its modality is {text(dataset, 'Modality')[:16] or 'missing'}")
    if "IonBeamSequence" in dataset:
        raise InputError("proton and ion plans are not supported")
    if not (items := dataset.get("BeamSequence")):
        raise InputError("the plan has no external beams")
    if len(items) > MAX_FIELDS or sum(int(i.NumberOfControlPoints) for i in items) > _MAX_CONTROL_POINTS:
        raise InputError(f"the plan has over {MAX_FIELDS} beams or {_MAX_CONTROL_POINTS:,} control points")
    by_number = {int(item.BeamNumber): item for item in items}
    if len(by_number) < len(items):
        raise InputError("two of the plan's beams have the same number")

    groups = dataset.get("FractionGroupSequence") or []
    references: dict[int, tuple[int, Dataset]] = {}
    for index, group in enumerate(groups, 1):
        for reference in group.get("ReferencedBeamSequence") or []:
            number = int(reference.ReferencedBeamNumber)
            if number not in by_number:
                raise InputError(f"the plan is incomplete: beam {number} is prescribed but not described")
            references.setdefault(number, (index, reference))

    beams, unread = [], []
    for number, item in by_number.items():
        if item.get("TreatmentDeliveryType") in NOT_TREATING:
            continue
        group_number, reference = references.get(number, (1, Dataset()))
        mu = _number(reference, "BeamMeterset")
        if mu is None:
            unread.append(f"Beam {number} has no MU in the plan.")
        elif mu != 0:
            try:
                beams.append(_beam(item, mu, _number(reference, "BeamDose"), group_number))
            except InputError as error:
                raise InputError(f"beam {number}: {error}") from None
    if not beams:
        raise InputError("the plan has no treatment beam with MU")
    fractions = sum(int(_number(group, "NumberOfFractionsPlanned") or 0) for group in groups)
    return Plan(
        uid=text(dataset, "SOPInstanceUID"),
        label=text(dataset, "RTPlanLabel") or text(dataset, "RTPlanName"),
        patient_id=text(dataset, "PatientID"),
        patient_name=text(dataset, "PatientName"),
        beams=tuple(beams),
        fractions=fractions if 0 < fractions < 1000 else None,
        unread_beams=tuple(unread),
        planned_on=_date(text(dataset, "RTPlanDate") or text(dataset, "InstanceCreationDate")),
    )


def _date(written: str) -> date | None:
    try:
        return date.fromisoformat(written)
    except ValueError:
        return None


def _beam(item: Dataset, mu: float, dose_gy: float | None, fraction_group: int) -> Beam:
    if (item.get("PrimaryDosimeterUnit") or "MU") != "MU":
        raise InputError("its meter counts time, not MU")
    if not 0 < mu <= MAX_MU:
        raise InputError("impossible MU")
    points = item.ControlPointSequence
    if len(points) != int(item.NumberOfControlPoints) or len(points) < 2:
        raise InputError(f"it has {len(points)} control points and should have {item.NumberOfControlPoints}")
    first, radiation = points[0], text(item, "RadiationType") or "PHOTON"
    modifiers = {name for keyword, name in _ADD_ONS.items() if item.get(keyword)}
    for wedge in item.get("WedgeSequence") or []:
        modifiers.add("dynamic wedge" if wedge.get("WedgeType") == "DYNAMIC" else "wedge")
    modes = [text(mode, "FluenceModeID") for mode in item.get("PrimaryFluenceModeSequence") or []]
    suffix = "E" if radiation == "ELECTRON" else "".join(modes).upper()[:8] or "X"
    energy = _number(first, "NominalBeamEnergy")
    isocentre_mm = tuple(float(value) for value in first.get("IsocenterPosition") or ())
    return Beam(
        number=int(item.BeamNumber),
        name=text(item, "BeamName"),
        delivery=checked(_delivery(item, mu)),
        energy=f"{energy:g}{suffix}" if energy else "",
        machine_name=text(item, "TreatmentMachineName"),
        dose_gy=dose_gy if dose_gy and dose_gy > 1e-6 else None,
        radiation=radiation,
        modifiers=tuple(sorted(modifiers)),
        couch_deg=(_number(first, "PatientSupportAngle") or 0.0) % 360,
        isocentre_mm=isocentre_mm if len(isocentre_mm) == 3 and np.isfinite(isocentre_mm).all() else None,
        fraction_group=fraction_group,
    )


def _delivery(item: Dataset, mu: float) -> Delivery:
    points = item.ControlPointSequence
    weights = [_number(point, "CumulativeMetersetWeight") for point in points]
    weight = np.array([0, 1] if weights == [None, None] else weights, float)
    if not (weight[-1] > weight[0] and np.diff(weight).min() >= -1e-6 * weight[-1]):
        raise InputError("its meterset weights are missing or do not rise")
    weight = np.maximum.accumulate(weight - weight[0])
    gantry_deg, collimator_deg = (_angles(points, key) for key in ("GantryAngle", "BeamLimitingDeviceAngle"))

    jaws_mm = np.tile([-NO_JAW_MM, NO_JAW_MM, -NO_JAW_MM, NO_JAW_MM], (len(points), 1))
    layers, along = [], set()
    for device, kind, positions_mm in _devices(item):
        pairs = positions_mm.shape[1] // 2
        if kind in ("X", "ASYMX", "Y", "ASYMY") and pairs == 1:
            jaws_mm[:, slice(0, 2) if kind.endswith("X") else slice(2, 4)] = positions_mm
        elif kind.startswith(("MLCX", "MLCY")):
            boundaries_mm = np.array(device.get("LeafPositionBoundaries") or [], float)
            if len(boundaries_mm) != pairs + 1 or not (np.diff(boundaries_mm) > 0).all():
                raise InputError("its leaf boundaries are missing or do not rise")
            layers.append(LeafLayer(boundaries_mm, positions_mm[:, :pairs], positions_mm[:, pairs:]))
            along.add(kind[3])
        else:
            raise InputError(f"collimator type {kind[:16]!r} is not supported")
    if len(layers) > 2 or len(along) > 1:
        raise InputError("more than two leaf layers, or crossed ones, are not supported")
    if along == {"Y"}:  # the same beam, seen from a collimator turned a further 90°
        layers = [
            LeafLayer(-one.boundaries_mm[::-1], one.x1_mm[:, ::-1], one.x2_mm[:, ::-1]) for one in layers
        ]
        jaws_mm, collimator_deg = jaws_mm[:, [2, 3, 1, 0]] * [1, 1, -1, -1], (collimator_deg + 90) % 360
    layers.sort(key=lambda layer: len(layer.boundaries_mm))
    delivery = Delivery(weight / weight[-1] * mu, tuple(layers), jaws_mm, gantry_deg, collimator_deg)
    return _with_long_turns(delivery, points[0].get("GantryRotationDirection"))


def _devices(item: Dataset) -> list[tuple[Dataset, str, np.ndarray]]:
    """Each device with its type and its positions at every control point, carried forward where left out."""
    devices, points = item.get("BeamLimitingDeviceSequence") or [], item.ControlPointSequence
    keys = [(str(d.RTBeamLimitingDeviceType), 2 * int(d.NumberOfLeafJawPairs)) for d in devices]
    if not keys or len(keys) > 6 or not all(0 < count <= 2 * _MAX_PAIRS for _, count in keys):
        raise InputError("its list of jaws and leaves is missing or damaged")
    positions = [np.full((len(points), count), np.nan) for _, count in keys]
    names = [(kind.removeprefix("ASYM"), count) for kind, count in keys]
    for row, point in enumerate(points):
        free: list[tuple[str, int] | None] = list(names)
        for table in positions:
            table[row] = table[row - 1]
        for given in point.get("BeamLimitingDevicePositionSequence") or []:
            values = _strings(given, _POSITIONS)
            name = (_strings(given, _TYPE)[0].strip().removeprefix("ASYM"), len(values))
            if name not in free:
                raise InputError(f"control point {row} has positions that fit none of its jaws or leaves")
            positions[free.index(name)][row] = list(map(float, values))
            free[free.index(name)] = None
    if any(np.isnan(table[0]).any() for table in positions):
        raise InputError("its first control point leaves out a jaw or the leaves")
    return [(device, kind, table) for device, (kind, _), table in zip(devices, keys, positions, strict=True)]


def _with_long_turns(delivery: Delivery, direction: str | None) -> Delivery:
    """An arc given by its two ends can go the long way round, which takes samples in between."""
    if len(delivery.mu) > 2 or direction not in ("CW", "CC"):
        return delivery
    sign, (start, end) = 1 if direction == "CW" else -1, delivery.gantry_deg
    turn_deg = sign * ((sign * (end - start)) % 360 or 360)
    if abs(turn_deg) < 179:
        return delivery
    steps = np.linspace(0, 1, 5)
    return replace(delivery.at(steps), gantry_deg=(start + turn_deg * steps) % 360)


def _angles(points: list[Dataset], keyword: str) -> np.ndarray:
    angles_deg = [0.0]
    for point in points:
        angle_deg = _number(point, keyword)
        angles_deg.append(angles_deg[-1] if angle_deg is None else angle_deg % 360)
    return np.array(angles_deg[1:])


def _strings(dataset: Dataset, tag: int) -> list[str]:
    """An element's values without pydicom's conversion, which would take most of the reading time."""
    element = dataset.get_item(tag)
    if isinstance(element, RawDataElement):
        return (element.value or b"").decode("ascii").rstrip("\0").split("\\")
    return [str(value) for value in (element.value if element.VM > 1 else [element.value])]


def _number(dataset: Dataset, keyword: str) -> float | None:
    if (value := dataset.get(keyword)) in (None, ""):
        return None
    if not abs(number := float(value)) < 1e12:
        raise InputError(f"impossible {keyword}")
    return number
