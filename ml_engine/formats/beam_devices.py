"""The jaws and leaves of an RT Plan's beam, from DICOM's classic or enhanced beam-limiting sequences."""

from dataclasses import dataclass

import numpy as np
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from ml_engine.errors import InputError
from ml_engine.formats.dicom import text

_MAX_DEVICES, _MAX_PAIRS = 6, 256
_POSITIONS, _TYPE = Tag("LeafJawPositions"), Tag("RTBeamLimitingDeviceType")
_JAW_PAIR, _LEAF_PAIRS = "130330", "130331"  # DICOM's codes for the kinds of device
_ORIENTATIONS = {"130334": "X", "130335": "Y"}


@dataclass(frozen=True, eq=False)
class Device:
    """A pair of jaws or a layer of leaves, in the collimator's frame."""

    axis: str  # that it travels along: "X" or "Y"
    positions_mm: np.ndarray  # (control points, 2, pairs), the negative side first
    boundaries_mm: np.ndarray | None = None  # (pairs + 1,), rising along the other axis; None for jaws


def read_devices(beam: Dataset) -> list[Device]:
    return _devices(beam, beam.ControlPointSequence)


def leaf_boundaries_mm(beam: Dataset) -> list[np.ndarray]:
    """Each leaf layer's boundaries. Only the first control point is read."""
    devices = _devices(beam, beam.ControlPointSequence[:1])
    return [device.boundaries_mm for device in devices if device.boundaries_mm is not None]


def _devices(beam: Dataset, points: list[Dataset]) -> list[Device]:
    enhanced = beam.get("EnhancedRTBeamLimitingDeviceSequence")
    classic = beam.get("BeamLimitingDeviceSequence")
    is_enhanced = enhanced and (
        not classic or beam.get("EnhancedRTBeamLimitingDeviceDefinitionFlag") == "YES"
    )
    items = (enhanced if is_enhanced else classic) or []
    if not 0 < len(items) <= _MAX_DEVICES:
        raise InputError("its list of jaws and leaves is missing or damaged")
    return (_enhanced if is_enhanced else _classic)(items, points)


def _classic(items: list[Dataset], points: list[Dataset]) -> list[Device]:
    kinds = [str(item.RTBeamLimitingDeviceType).removeprefix("ASYM") for item in items]
    tables = [_empty_table(points, int(item.NumberOfLeafJawPairs)) for item in items]
    # Two layers can share a type, so their numbers of leaves tell them apart.
    names = [(kind, table.shape[1]) for kind, table in zip(kinds, tables, strict=True)]
    for row, point in enumerate(points):
        free: list[tuple[str, int] | None] = list(names)
        for given in point.get("BeamLimitingDevicePositionSequence") or []:
            values = _strings(given, _POSITIONS)
            name = (_strings(given, _TYPE)[0].strip().removeprefix("ASYM"), len(values))
            if name not in free:
                raise _misfit(row)
            _set_row(tables[free.index(name)], row, list(map(float, values)))
            free[free.index(name)] = None

    devices = []
    for item, kind, table in zip(items, kinds, tables, strict=True):
        positions_mm = _carried_forward(table).reshape(len(points), 2, -1)
        if kind in ("X", "Y") and positions_mm.shape[2] == 1:
            devices.append(Device(kind, positions_mm))
        elif kind.startswith(("MLCX", "MLCY")):
            boundaries_mm = _boundaries(item.get("LeafPositionBoundaries"), positions_mm)
            devices.append(Device(kind[3], positions_mm, boundaries_mm))
        else:
            raise InputError(f"collimator type {kind[:16]!r} is not supported")
    return devices


def _enhanced(items: list[Dataset], points: list[Dataset]) -> list[Device]:
    openings: dict[int, dict[int, Dataset]] = {int(item.DeviceIndex): {} for item in items}
    if len(openings) < len(items):
        raise InputError("two of its jaws or leaf layers have the same index")
    for row, point in enumerate(points):
        for opening in point.get("EnhancedRTBeamLimitingOpeningSequence") or []:
            by_row = openings.get(int(opening.ReferencedDeviceIndex))
            if by_row is None or row in by_row:
                raise _misfit(row)
            by_row[row] = opening
    return [_enhanced_device(item, openings[int(item.DeviceIndex)], points) for item in items]


def _enhanced_device(item: Dataset, openings: dict[int, Dataset], points: list[Dataset]) -> Device:
    kind = item.DeviceTypeCodeSequence[0]
    if kind.CodeValue not in (_JAW_PAIR, _LEAF_PAIRS):
        raise InputError(f"collimator type {text(kind, 'CodeMeaning')[:32]!r} is not supported")
    is_jaw = kind.CodeValue == _JAW_PAIR
    delimiters = (item.get("ParallelRTBeamDelimiterDeviceSequence") or [Dataset()])[0]
    if delimiters.get("ParallelRTBeamDelimiterOpeningMode") == "BINARY":
        raise InputError("binary leaves, which are either open or closed, are not supported")
    axis = _axis(item, delimiters)

    table = _empty_table(points, 1 if is_jaw else int(delimiters.NumberOfParallelRTBeamDelimiters))
    offsets_mm = _empty_table(points, 1)
    offsets_mm[0] = 0
    for row, opening in openings.items():
        for keyword, filled in (
            ("ParallelRTBeamDelimiterPositions", table),
            ("RTBeamLimitingDeviceOffset", offsets_mm),
        ):
            if (values := opening.get(keyword)) is not None:
                _set_row(filled, row, values)
    along_mm, across_mm = _carried_forward(offsets_mm).T
    positions_mm = (_carried_forward(table) + along_mm[:, None]).reshape(len(points), 2, -1)
    if is_jaw:
        return Device(axis, positions_mm)
    if np.ptp(across_mm):
        raise InputError("leaves that shift sideways during the beam are not supported")
    boundaries_mm = _boundaries(delimiters.get("ParallelRTBeamDelimiterBoundaries"), positions_mm)
    boundaries_mm += across_mm[0]
    if axis == "Y":  # turned by 90°, the device counts its leaves along the collimator's −x
        return Device(axis, positions_mm[:, :, ::-1], -boundaries_mm[::-1])
    return Device(axis, positions_mm, boundaries_mm)


def _axis(item: Dataset, delimiters: Dataset) -> str:
    angle_deg = float(item.BeamModifierOrientationAngle) % 360
    if not (axis := {0.0: "X", 90.0: "Y"}.get(round(angle_deg, 2))):
        raise InputError(f"jaws or leaves mounted at {angle_deg:g}° to the collimator are not supported")
    for label in delimiters.get("ParallelRTBeamDelimiterDeviceOrientationLabelCodeSequence") or []:
        if (named := _ORIENTATIONS.get(label.CodeValue, axis)) != axis:
            raise InputError(
                f"its {named} jaws or leaves are mounted at {angle_deg:g}°, which is along {axis}"
            )
    return axis


def _empty_table(points: list[Dataset], pairs: int) -> np.ndarray:
    if not 0 < pairs <= _MAX_PAIRS:
        raise InputError("its list of jaws and leaves is missing or damaged")
    return np.full((len(points), 2 * pairs), np.nan)


def _set_row(table: np.ndarray, row: int, values: list[float]) -> None:
    if np.shape(values) != table.shape[1:]:
        raise _misfit(row)
    table[row] = values
    if np.isnan(table[row]).any():  # it would pass for a device that has not moved
        raise InputError(f"control point {row} has a position that is not a number")


def _carried_forward(table: np.ndarray) -> np.ndarray:
    """Fill each row that a control point left out, because the device had not moved, from the row before."""
    is_given = ~np.isnan(table[:, 0])
    if not is_given[0]:
        raise InputError("its first control point leaves out a jaw or the leaves")
    return table[is_given][np.cumsum(is_given) - 1]


def _boundaries(values: list[float] | None, positions_mm: np.ndarray) -> np.ndarray:
    boundaries_mm = np.array(values or [], float)
    if boundaries_mm.shape != (positions_mm.shape[2] + 1,) or not (np.diff(boundaries_mm) > 0).all():
        raise InputError("its leaf boundaries are missing or do not rise")
    return boundaries_mm


def _misfit(row: int) -> InputError:
    return InputError(f"control point {row} has positions that fit none of its jaws or leaves")


def _strings(dataset: Dataset, tag: int) -> list[str]:
    """An element's values without pydicom's conversion, which would take most of the reading time."""
    element = dataset.get_item(tag)
    if isinstance(element, RawDataElement):
        return (element.value or b"").decode("ascii").rstrip("\0").split("\\")
    return [str(value) for value in (element.value if element.VM > 1 else [element.value])]
