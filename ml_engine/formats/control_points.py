"""What the linac does from one control point of an RT Plan's beam to the next."""

from dataclasses import replace

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.delivery.model import (
    NO_JAW_MM,
    Delivery,
    LeafLayer,
)
from ml_engine.errors import InputError
from ml_engine.formats.beam_devices import read_devices
from ml_engine.formats.dicom import stated_number, text

_WEIGHT_ROUNDING = 1e-3  # of the final weight


def long_turn_deg(start_deg: float, end_deg: float, direction: str | None) -> float:
    """The clockwise turn of an arc that is given by its two ends, if it goes the long way round, and else 0."""
    if direction not in ("CW", "CC"):
        return 0.0
    sign = 1 if direction == "CW" else -1
    turn_deg = (sign * (end_deg - start_deg)) % 360 or 360
    return sign * turn_deg if turn_deg >= 179 else 0.0


def metal_wedges(item: Dataset) -> list[Dataset]:
    return [one for one in item.get("WedgeSequence") or [] if one.get("WedgeType") != "DYNAMIC"]


def _wedge_in(item: Dataset) -> np.ndarray | None:
    """Whether the wedge is in at each control point. It is in until one says otherwise."""
    if not (wedges := metal_wedges(item)):
        return None
    number, is_in = wedges[0].get("WedgeNumber"), [True]
    for point in item.ControlPointSequence:
        stated = point.get("WedgePositionSequence") or []
        own = [
            text(one, "WedgePosition") for one in stated if one.get("ReferencedWedgeNumber") in (number, None)
        ]
        is_in.append(own[0].upper() != "OUT" if own and own[0] else is_in[-1])
    return np.array(is_in[1:])


def read_delivery(item: Dataset, mu: float) -> tuple[Delivery, float]:
    """The delivery, and how far its collimator is turned beyond the plan's so that leaves travel along x."""
    points = item.ControlPointSequence
    gantry_deg, collimator_deg = (_angles(points, key) for key in ("GantryAngle", "BeamLimitingDeviceAngle"))
    has_couch = stated_number(points[0], "PatientSupportAngle") is not None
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
    weights = [stated_number(point, "CumulativeMetersetWeight") for point in item.ControlPointSequence]
    if weights == [None, None]:
        return np.array([0.0, 1.0])
    weight = np.array(weights, float)
    if not (weight[-1] > weight[0] and np.diff(weight).min() >= -1e-6 * weight[-1]):
        raise InputError("its meterset weights are missing or do not rise")
    stated = stated_number(item, "FinalCumulativeMetersetWeight")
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
    if len(delivery.mu) > 2 or not (turn_deg := long_turn_deg(start, end, direction)):
        return delivery
    steps = np.linspace(0, 1, 5)
    return replace(delivery.at(steps), gantry_deg=(start + turn_deg * steps) % 360)


def _angles(points: list[Dataset], keyword: str) -> np.ndarray:
    angles_deg = [0.0]
    for point in points:
        angle_deg = stated_number(point, keyword)
        angles_deg.append(angles_deg[-1] if angle_deg is None else angle_deg % 360)
    return np.array(angles_deg[1:])
