"""Simulated machine tests with known errors: RT Images, and the results of a Machine Performance Check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from scipy import ndimage, special

from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import Delivery, LeafLayer, PlanBeam, RTPlan
from ml_engine.formats.rtdose import item
from ml_engine.simulation.portal_file import portal_image_bytes

MORNING = datetime.fromisoformat("2025-03-03T07:30")
PICKETS_MM = (-60.0, -40.0, -20.0, 0.0, 20.0, 40.0, 60.0)
CARDINAL_VIEWS = ((180.0, 0.0, 0.0), (270.0, 0.0, 0.0), (0.0, 0.0, 0.0), (90.0, 0.0, 0.0))
_SCATTER_SHARE, _SCATTER_MM = 0.06, 6.0
_TRANSMISSION, _LINE_TRANSMISSION, _LINE_MM = 0.015, 0.02, 0.5
# Each test's first edge, its segments' pitch and number, and the gap between two (negative where they overlap).
_VMAT = {"dose_rate_gantry_speed": (-62.0, 20.0, 7, 0.8), "leaf_speed": (-60.0, 30.0, 4, -0.5)}


@dataclass(frozen=True, kw_only=True)
class Imager:
    """A linac's portal imager at one time."""

    machine_name: str = "TB1"
    serial_number: str = ""
    station_name: str = ""
    taken_at: datetime = MORNING
    patient_identifier: str = "QA"
    plan_uid: str = ""
    energy: str = "6X"
    pixel_mm: float = 0.672  # on the panel
    shape: tuple[int, int] = (384, 512)
    source_distance_mm: float = 1000.0
    sag_mm: tuple[float, float] = (0.0, 0.0)  # where the beam's axis meets the image, which no tag states
    blur_mm: float = 0.7  # a standard deviation
    noise: float = 0.003  # of the brightest pixel
    is_dose: bool = False
    states_angles: bool = True
    seed: int = 0

    @property
    def step_mm(self) -> float:
        return self.pixel_mm * 1000 / self.source_distance_mm

    def later(self, minutes: float) -> "Imager":
        return replace(self, taken_at=self.taken_at + timedelta(minutes=minutes), seed=self.seed + 1)

    def points_mm(self, collimator_deg: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's x and y in the collimator's frame."""
        y, x = ((np.arange(count) - (count - 1) / 2) * self.step_mm for count in self.shape)
        points = (x - self.sag_mm[0]) + 1j * (y[:, None] - self.sag_mm[1])
        points *= np.exp(-1j * np.radians(collimator_deg))
        return points.real, points.imag

    def write(self, dose: np.ndarray, label: str, view: Sequence[float] = (0, 0, 0), **tags: Any) -> bytes:
        """An RT Image of ``dose``, whose rows run along +y. ``view`` is the gantry, collimator and couch."""
        noise = np.random.default_rng(self.seed).standard_normal(dose.shape, np.float32)
        dose = dose + (0.02 + self.noise * noise) * dose.max()
        if self.states_angles:
            names = ("GantryAngle", "BeamLimitingDeviceAngle", "PatientSupportAngle")
            tags = dict(zip(names, view, strict=True)) | tags
        if not self.is_dose:
            tags = {"ImageType": ["ORIGINAL", "PRIMARY", "PORTAL"], "RescaleType": "US"} | tags
        megavolts = int("".join(filter(str.isdigit, self.energy)))
        stated = {
            "PatientID": self.patient_identifier,
            "RTImageLabel": label,
            "RadiationMachineName": self.machine_name,
            "StationName": self.station_name,
            "DeviceSerialNumber": self.serial_number,
            "RTImageDescription": f"{self.energy} [MV], simulated",
            "ExposureSequence": [item(KVP=1000 * megavolts)],
            "ReferencedBeamNumber": 1,
        }
        sid_mm, when = self.source_distance_mm, self.taken_at
        return portal_image_bytes(
            dose, self.step_mm, taken_at=when, plan_uid=self.plan_uid, sid_mm=sid_mm, **stated | tags
        )


IMAGER = Imager()


def _exposed(imager: Imager, boxes: Sequence[Sequence[float]], collimator_deg: float = 0.0) -> np.ndarray:
    """The image of rectangles, each as x1, x2, y1, y2 and weight in the collimator's frame."""
    x_mm, y_mm = imager.points_mm(collimator_deg)
    if collimator_deg:  # drawn upright on a finer grid, and then turned
        step_mm = imager.step_mm / 2
        columns_mm, rows_mm = (np.arange(one.min(), one.max() + step_mm, step_mm) for one in (x_mm, y_mm))
    else:
        columns_mm, rows_mm = x_mm[0], y_mm[:, 0]
    x1, x2, y1, y2, weight = np.array(boxes, float).T[:, :, None]
    dose = np.zeros((len(rows_mm), len(columns_mm)))
    for share, sigma_mm in ((1 - _SCATTER_SHARE, imager.blur_mm), (_SCATTER_SHARE, _SCATTER_MM)):
        across = special.ndtr((rows_mm - y1) / sigma_mm) - special.ndtr((rows_mm - y2) / sigma_mm)
        along = special.ndtr((columns_mm - x1) / sigma_mm) - special.ndtr((columns_mm - x2) / sigma_mm)
        dose += (share * weight * across).T @ along
    if not collimator_deg:
        return dose
    places = [(y_mm - rows_mm[0]) / step_mm, (x_mm - columns_mm[0]) / step_mm]
    return ndimage.map_coordinates(dose, places, order=1, mode="nearest")


def picket_fence(
    imager: Imager = IMAGER,
    *,
    mlc: str = "millennium120",
    offsets_mm: Mapping[int, Any] | None = None,
    gaps_mm: Mapping[int, Any] | None = None,
    gantry_deg: float = 0.0,
    collimator_deg: float = 0.0,
    pickets_mm: Sequence[float] = PICKETS_MM,
    gap_mm: float = 4.0,
    jaws_mm: tuple[float, float] = (-100.0, 100.0),
    leaks: bool = True,
    **tags: Any,
) -> bytes:
    """Errors are by pair, counted from 1 in DICOM's order. Each is one number, or one for each picket."""
    edges_mm = MLCS[mlc].boundaries_mm[0].clip(*jaws_mm)
    centres_mm = np.array(pickets_mm)
    boxes: list[Sequence[float]] = []
    for pair in (np.flatnonzero(np.diff(edges_mm)) + 1).tolist():
        at_mm = centres_mm + (offsets_mm or {}).get(pair, 0)
        half_mm = np.maximum(gap_mm + np.array((gaps_mm or {}).get(pair, 0)), 0) / 2
        sides_mm = zip(at_mm - half_mm, at_mm + half_mm, strict=True)
        boxes += [(*sides, edges_mm[pair - 1], edges_mm[pair], 1) for sides in sides_mm]
    field_mm, count = (centres_mm.min() - 15, centres_mm.max() + 15), len(centres_mm)
    boxes.append((*field_mm, edges_mm[0], edges_mm[-1], _TRANSMISSION * count))
    for line_mm in np.unique(edges_mm)[1:-1] if leaks else ():
        boxes.append((*field_mm, line_mm - _LINE_MM / 2, line_mm + _LINE_MM / 2, _LINE_TRANSMISSION * count))
    dose = _exposed(imager, boxes, collimator_deg)
    return imager.write(dose, "Picket fence", (gantry_deg, collimator_deg, 0), **tags)


def fence_plan(
    uid: str,
    *,
    mlc: str = "millennium120",
    collimator_deg: float = 0.0,
    pickets_mm: Sequence[float] = PICKETS_MM,
    gap_mm: float = 4.0,
    jaws_mm: tuple[float, float] = (-100.0, 100.0),
) -> RTPlan:
    """The plan of ``picket_fence``, step and shoot."""
    edges_mm = MLCS[mlc].boundaries_mm[0]
    centres_mm = np.repeat(pickets_mm, 2)[:, None] + np.zeros(len(edges_mm) - 1)
    points = np.ones(len(centres_mm))
    delivery = Delivery(
        mu=10.0 * ((np.arange(len(points)) + 1) // 2),
        layers=(LeafLayer(edges_mm, centres_mm - gap_mm / 2, centres_mm + gap_mm / 2),),
        jaws_mm=np.outer(points, [min(pickets_mm) - 15, max(pickets_mm) + 15, *jaws_mm]),
        gantry_deg=0 * points,
        collimator_deg=collimator_deg * points,
    )
    beam = PlanBeam(1, "Picket fence", delivery, "6X", IMAGER.machine_name)
    return RTPlan(uid, "Picket fence", IMAGER.patient_identifier, "", (beam,), {1: 1}, intent="MACHINE_QA")


def vmat_test(
    test: str,
    imager: Imager = IMAGER,
    *,
    errors_percent: Mapping[int, float] | None = None,
    collimator_deg: float = 0.0,
) -> tuple[bytes, bytes]:
    """The test, and its open field a minute later. Errors are by segment, counted from 1."""
    first_mm, pitch_mm, count, gap_mm = _VMAT[test]
    starts_mm = first_mm + gap_mm / 2 + pitch_mm * np.arange(count)
    boxes = [
        (at_mm, at_mm + pitch_mm - gap_mm, -100, 100, 1 + (errors_percent or {}).get(number, 0) / 100)
        for number, at_mm in enumerate(starts_mm, 1)
    ]
    x_mm, y_mm = imager.points_mm(collimator_deg)
    beam = 1 - (np.hypot(x_mm, y_mm) / (250 if "FFF" in imager.energy else 600)) ** 2
    view = (0, collimator_deg, 0)
    whole = [(boxes[0][0], boxes[-1][1], -100, 100, 1)]
    return (
        imager.write(beam * _exposed(imager, boxes, collimator_deg), "VMAT test", view),
        imager.later(1).write(beam * _exposed(imager, whole, collimator_deg), "Open field", view),
    )


def winston_lutz(
    imager: Imager = IMAGER,
    *,
    ball_mm: Sequence[float] = (0.0, 0.0, 0.0),
    views: Sequence[Sequence[float]] = CARDINAL_VIEWS,
    field_mm: float = 24.0,
    diameter_mm: float = 6.0,
    attenuation: float = 0.25,
) -> list[bytes]:
    """An image a minute, at each gantry, collimator and couch angle. The ball is placed in IEC fixed, at couch 0."""
    images = []
    x_mm, y_mm = imager.points_mm()
    for view in views:
        gantry, _, couch = np.radians(view)
        turned = complex(*ball_mm[:2]) * np.exp(1j * couch)
        seen_mm = turned.real * np.cos(gantry) - ball_mm[2] * np.sin(gantry), turned.imag
        squared = ((x_mm - seen_mm[0]) ** 2 + (y_mm - seen_mm[1]) ** 2) / (diameter_mm / 2) ** 2
        shadow = ndimage.gaussian_filter(np.sqrt((1 - squared).clip(0)), imager.blur_mm / imager.step_mm)
        field = _exposed(imager, [(*[-field_mm / 2, field_mm / 2] * 2, 1)], view[1])
        images.append(imager.write(field * (1 - attenuation * shadow), "Ball", view))
        imager = imager.later(1)
    return images


def performance_check(
    serial_number: str = "1234",
    taken_at: datetime = MORNING,
    energy: str = "6X",
    output_percent: float = 0.3,
    leaf_errors_mm: Mapping[tuple[int, int], float] | None = None,
) -> tuple[str, bytes]:
    """A check's folder name and its Results.csv. Errors by (bank, leaf) make it a geometry check."""
    rows = [
        ("BeamGroup/BeamOutputChange [%]", output_percent, 2.0),
        ("BeamGroup/BeamUniformityChange [%]", 0.2, 2.0),
        ("BeamGroup/BeamCenterShift [mm]", 0.1, 0.5),
    ]
    beam = energy.lower().replace("fff", "xFFF")
    template = f"BeamCheckTemplate{beam}"
    if leaf_errors_mm is not None:
        template = f"GeometryCheckTemplate{beam}MVkV"
        rows.insert(0, ("IsoCenterGroup/IsoCenterSize [mm]", 0.3, 0.5))
        for bank, letter in ((1, "A"), (0, "B")):
            leaves = {leaf: leaf_errors_mm.get((bank, leaf), 0.1) for leaf in range(11, 51)}
            group = "CollimationGroup/MLCGroup/MLC"
            rows.append((f"{group}MaxOffset{letter} [mm]", max(leaves.values(), key=abs), 1.0))
            rows += [(f"{group}Leaves{letter}/MLCLeaf{leaf} [mm]", mm, 1.0) for leaf, mm in leaves.items()]
        rows.append(("GantryGroup/GantryAbsolute [°]", 0.05, 0.3))
    lines = ["Name [Unit], Value, Threshold, Evaluation Result"]
    for name, value, threshold in rows:
        lines.append(f"{name}, {value:g}, {threshold:g}, {'Pass' if abs(value) <= threshold else 'Fail'}")
    folder = f"NDS-WKS-SN{serial_number}-{taken_at:%Y-%m-%d-%H-%M-%S}-0001-{template}"
    return folder, "".join(f"{line}\r\n" for line in lines).encode()
