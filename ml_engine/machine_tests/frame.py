"""A portal image made ready to measure: cleaned, bright where the beam is, and at the isocentre's scale."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from pydicom.dataset import Dataset
from scipy import ndimage

from ml_engine.errors import InputError
from ml_engine.formats.dicom import OpenedFile, open_dicom
from ml_engine.formats.rtimage import MAX_IMAGE_BYTES, parse_rt_image

MM_PER_INCH = 25.4
_USUAL_AXIS_DISTANCE_MM = 1000.0
_RIM_MM = 1.5  # a panel's outermost pixels are often dead or saturated
_LEAST_PIXELS = 64
_LEAST_SIGNAL_TO_NOISE = 5.0
_ODD_PIXEL = 0.3  # of the image's range, from its neighbours
_ODD_CLUSTER = 0.6  # of the image's range, beyond that range
_LEAST_BAND = 8  # rows
_LEAST_CROSSINGS = 6  # the sides of three pickets
_COARSE_MM = 0.7
_LEAST_TURN_DEG = 0.15  # less moves a leaf's middle by under 0.3 mm at 100 mm, and is not worth resampling


class UnfitImage(InputError):
    """A sound image on a grid that no machine test has. It may still serve portal dosimetry."""


@dataclass(frozen=True, eq=False)
class Frame:
    """As seen from the source: x grows along a row, and y towards the first row."""

    values: np.ndarray  # about 0 in the dark and 1 at the brightest
    pixel_mm: float
    centre_mm: complex = 0j  # x + iy, from the beam's axis
    is_seen: np.ndarray | None = None  # once turned, which pixels are on the panel

    @property
    def x_mm(self) -> np.ndarray:
        return self.centre_mm.real + _centred(self.values.shape[1]) * self.pixel_mm

    @property
    def y_mm(self) -> np.ndarray:
        return self.centre_mm.imag - _centred(self.values.shape[0]) * self.pixel_mm

    @cached_property
    def coarse(self) -> "Frame":
        """Smoothed to pixels of about 0.7 mm, which is enough to tell what it shows."""
        step = max(1, round(_COARSE_MM / self.pixel_mm))
        rows, columns = (count // step * step for count in self.values.shape)
        kept = self.cut(slice(0, rows), slice(0, columns))
        smooth = _median_of_nine(kept.values)
        total = sum(smooth[row::step, column::step] for row in range(step) for column in range(step))
        return Frame(np.asarray(total) / step**2, self.pixel_mm * step, kept.centre_mm)

    def cut(self, rows: slice, columns: slice) -> "Frame":
        middle_row, middle_column = ((one.start + one.stop - 1) / 2 for one in (rows, columns))
        centre_mm = complex(self.x_mm[0], self.y_mm[0]) + complex(middle_column, -middle_row) * self.pixel_mm
        is_seen = None if self.is_seen is None else self.is_seen[rows, columns]
        return Frame(self.values[rows, columns], self.pixel_mm, centre_mm, is_seen)

    def within(self, left_mm: float, right_mm: float, bottom_mm: float, top_mm: float) -> "Frame":
        rows = np.searchsorted(-self.y_mm, [-top_mm, -bottom_mm])
        return self.cut(slice(*rows), slice(*np.searchsorted(self.x_mm, [left_mm, right_mm])))

    def moved(self, by_mm: complex) -> "Frame":
        return replace(self, centre_mm=self.centre_mm + by_mm)

    def sampled(self, points_mm: np.ndarray, order: int = 3) -> np.ndarray:
        """Its values at points x + iy. Beyond the panel, they are those of the nearest edge."""
        x_mm, y_mm, room_mm = points_mm.real, points_mm.imag, 8 * self.pixel_mm
        near = self.within(
            x_mm.min() - room_mm, x_mm.max() + room_mm, y_mm.min() - room_mm, y_mm.max() + room_mm
        )
        return ndimage.map_coordinates(near.values, near._places(points_mm), order=order, mode="nearest")

    def around(self, centre_mm: complex, size_mm: complex, pixel_mm: float, order: int = 1) -> "Frame":
        """Resampled to a width + i height about a point."""
        rows, columns = (round(side_mm / pixel_mm) for side_mm in (size_mm.imag, size_mm.real))
        return Frame(self.sampled(centre_mm + _grid_mm(rows, columns, pixel_mm), order), pixel_mm, centre_mm)

    def _places(self, points_mm: np.ndarray) -> np.ndarray:
        return np.array([self.y_mm[0] - points_mm.imag, points_mm.real - self.x_mm[0]]) / self.pixel_mm

    def turned(self, angle_deg: float, order: int = 3) -> "Frame":
        """The frame of a collimator at this angle, in which the leaves travel along x."""
        quarters = round(angle_deg / 90)
        values = np.rot90(self.values, -quarters)
        upright = Frame(values, self.pixel_mm, self.centre_mm * (-1j) ** quarters)
        if abs(rest_deg := angle_deg - 90 * quarters) < _LEAST_TURN_DEG:
            return upright
        turn = np.exp(1j * np.radians(rest_deg))
        height, width = np.abs([[turn.real, turn.imag], [turn.imag, turn.real]]) @ values.shape
        points_mm = upright.centre_mm + turn * _grid_mm(round(height), round(width), self.pixel_mm)
        rows, columns = upright._places(points_mm)
        is_seen = (
            (rows >= 0) & (rows <= values.shape[0] - 1) & (columns >= 0) & (columns <= values.shape[1] - 1)
        )
        return Frame(upright.sampled(points_mm, order), self.pixel_mm, upright.centre_mm / turn, is_seen)


def _centred(count: int) -> np.ndarray:
    return np.arange(count) - (count - 1) / 2


def _grid_mm(rows: int, columns: int, pixel_mm: float) -> np.ndarray:
    """The points x + iy of a frame's pixels, from its centre."""
    return (_centred(columns) - 1j * _centred(rows)[:, None]) * pixel_mm


def read_frame(data: bytes) -> tuple[Frame, str]:
    """The image and a fingerprint of its pixels. InputError if it is blank or damaged."""
    with open_dicom(bytes(data), max_bytes=MAX_IMAGE_BYTES) as dataset:
        if not (pixels := dataset.get("PixelData") or dataset.get("FloatPixelData")):
            raise InputError("the file holds no image; it may be cut short")
        dataset.RadiationMachineSAD = dataset.get("RadiationMachineSAD") or _USUAL_AXIS_DISTANCE_MM
        _drop_false_position(dataset)
        opened = OpenedFile(data)
        opened.dataset = dataset
    image = parse_rt_image(opened)
    values, (down_mm, along_mm) = image.values.astype(np.float32), [1, 1j] @ image.steps_mm
    if not math.isclose(abs(down_mm), abs(along_mm), rel_tol=1e-3):
        raise UnfitImage("its pixels are not square")
    pixel_mm, half_mm = abs(along_mm), (np.array(values.shape) - 1) / 2 @ [down_mm, along_mm]
    centre_mm = complex(*image.first_pixel_mm) + half_mm
    if (down_mm / along_mm).imag > 0:
        values = values[::-1]
    rim = math.ceil(_RIM_MM / pixel_mm)
    if min(values.shape) - 2 * rim < _LEAST_PIXELS or pixel_mm > 1.5:
        raise UnfitImage("it is too small or too coarse")
    panel = Frame(_cleaned(values[rim:-rim, rim:-rim]), float(pixel_mm))
    frame = panel.turned(-float(np.angle(along_mm, deg=True))).moved(centre_mm)
    return frame, hashlib.sha256(pixels).hexdigest()


def _drop_false_position(dataset: Dataset) -> None:
    """Some writers give a first pixel that is nowhere near the panel's corner. The image is then centred."""
    position_mm, spacing_mm = dataset.get("RTImagePosition"), dataset.get("ImagePlanePixelSpacing")
    if position_mm and spacing_mm and not dataset.get("RTImageOrientation"):
        corner_mm = complex(-dataset.Columns, dataset.Rows) * spacing_mm[0] / 2
        if abs(complex(*position_mm) - corner_mm) > 0.5 * abs(corner_mm):
            del dataset.RTImagePosition


def _median_of_nine(values: np.ndarray) -> np.ndarray:
    """Each pixel's 3 × 3 median, twenty times faster than SciPy's filter: every patient's image passes here."""

    def ordered(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, ...]:
        low, high = np.minimum(a, b), np.maximum(a, b)
        return np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)

    padded = np.pad(values, 1, mode="reflect")
    by_rank = ordered(padded[:-2], padded[1:-1], padded[2:])
    nearest = (ordered(one[:, :-2], one[:, 1:-1], one[:, 2:])[2 - rank] for rank, one in enumerate(by_rank))
    return ordered(*nearest)[1]


def _cleaned(values: np.ndarray) -> np.ndarray:
    """Only odd pixels are replaced, since a filter over all of them would blunt the pickets."""
    smooth = _median_of_nine(values)
    broad = _median_of_nine(smooth[::2, ::2])
    low, high = float(broad.min()), float(broad.max())
    span, grain = high - low, np.abs(values - smooth)
    if span <= _LEAST_SIGNAL_TO_NOISE * 1.5 * np.median(grain[::3, ::3]):
        raise InputError("the image is blank: it shows no beam")
    values = np.where(grain > _ODD_PIXEL * span, smooth, values)
    is_beyond = np.abs(values - (low + high) / 2) > (0.5 + _ODD_CLUSTER) * span
    rows, columns = np.nonzero(is_beyond | _is_spot(values, _ODD_PIXEL * span))
    values[rows, columns] = broad[rows // 2, columns // 2]
    _refuse_part_missing(smooth)
    return (high - values) / span if _is_inverted(broad > (low + high) / 2) else (values - low) / span


def _is_inverted(is_high: np.ndarray) -> bool:
    """Tags on the scale's direction are often wrong. The panel's edge is mostly outside the beam.

    A fence that overflows the panel can light more than half of its edge, but not of its area.
    """
    edges = is_high[0], is_high[-1], is_high[:, 0], is_high[:, -1]
    of_edge, of_area = np.concatenate(edges).mean(), is_high.mean()
    is_striped = max(np.count_nonzero(np.diff(edge)) for edge in edges) >= _LEAST_CROSSINGS
    return bool((of_area if is_striped and abs(of_area - 0.5) > abs(of_edge - 0.5) else of_edge) > 0.5)


def _is_spot(values: np.ndarray, by: float) -> np.ndarray:
    """Pixels far above or below all eight that lie three pixels away. A picket runs on in some direction."""
    (rows, columns), padded = values.shape, np.pad(values, 3, mode="reflect")
    ring = [padded[r : r + rows, c : c + columns] for r in (0, 3, 6) for c in (0, 3, 6) if (r, c) != (3, 3)]
    return (values > reduce(np.maximum, ring) + by) | (values < reduce(np.minimum, ring) - by)


def _refuse_part_missing(values: np.ndarray) -> None:
    """A read-out that broke off leaves a band of one value, with no penumbra towards it."""
    for lines in (values, values.T):
        ranges = np.ptp(lines, axis=1)
        is_flat = ranges == 0
        borders = np.flatnonzero(np.diff(is_flat))
        is_abrupt = np.maximum(ranges[borders], ranges[borders + 1]) > _ODD_PIXEL * ranges.max()
        # An image drawn without noise or blur has such borders too, but on both sides of its field.
        is_drawn = len(borders) > 2 or (is_flat[0] and is_flat[-1] and is_abrupt.all())
        if is_abrupt.any() and is_flat.sum() > _LEAST_BAND and not is_drawn:
            raise InputError("part of the image is missing: a band of it holds one value")
