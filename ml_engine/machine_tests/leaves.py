"""Where the leaves lie in a fence: from the plan or the MLC model, checked by the leakage between leaves."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ml_engine.delivery.mlc import MLCS, identify_mlc
from ml_engine.machine_tests.frame import Frame
from ml_engine.machine_tests.patterns import Pickets

_PITCH_MM = 5.0  # all common MLCs have lines on multiples of this, and on few others
_LEAST_LINE = 0.001  # of a picket's height
_CONFIDENCE = 3.0  # standard errors
# The strength of a set of lines against those on multiples of 10 mm, by the leaves' width. Blur can all but
# hide the lines of the narrowest leaves, so those count as absent only where troughs are in their place.
_PRESENT, _ABSENT = {5.0: 0.15, 2.5: 0.05}, {5.0: 0.15, 2.5: -0.2}


@dataclass(frozen=True, eq=False)
class Leaves:
    label: str
    layers_mm: tuple[np.ndarray, ...]  # each layer's boundaries
    key: str = ""  # in ``MLCS``

    @classmethod
    def of_model(cls, key: str) -> "Leaves":
        return cls(MLCS[key].label, MLCS[key].boundaries_mm, key)

    @classmethod
    def of_plan(cls, layers_mm: list[np.ndarray]) -> "Leaves":
        key = identify_mlc(layers_mm)
        return cls.of_model(key) if key else cls("MLC of the plan", tuple(layers_mm))

    @property
    def pairs(self) -> int:
        return sum(len(layer_mm) - 1 for layer_mm in self.layers_mm)

    @property
    def strips_mm(self) -> np.ndarray:
        """The boundaries of the strips that lie within one pair of every layer."""
        edges_mm = np.unique(np.concatenate(self.layers_mm).round(2))
        return edges_mm[np.abs(edges_mm) <= np.abs(self.layers_mm[0]).max() + 0.01]

    def has_line(self, at_mm: float) -> bool:
        return bool(np.abs(self.strips_mm - at_mm).min() < 0.3)


MLCI = Leaves("MLCi", MLCS["millennium80"].boundaries_mm)


@dataclass(frozen=True)
class Lines:
    """What the leakage shows. Each answer is None where it cannot be told."""

    shift_mm: float = 0.0  # of the MLC's middle in the image, as from the panel's sag
    at_mm: tuple[tuple[float, bool], ...] = ()  # whether there are lines like the one at each place

    def allow(self, leaves: Leaves) -> bool:
        return len(leaves.layers_mm) > 1 or all(
            leaves.has_line(mm) == is_there for mm, is_there in self.at_mm
        )


def find_lines(frame: Frame, pickets: Pickets, states_position: bool) -> Lines:
    centres_mm, (bottom_mm, top_mm) = pickets.centres_mm, pickets.ends_mm
    between_mm = (centres_mm[1:] + centres_mm[:-1]) / 2
    columns = np.abs(frame.x_mm[:, None] - between_mm).min(axis=1) < np.diff(centres_mm).min() / 5
    y_mm, profile = frame.y_mm[::-1], frame.values[::-1, columns].mean(axis=1)
    profile = ndimage.gaussian_filter1d(profile, 0.2 / frame.pixel_mm)

    def strengths(places_mm: np.ndarray, pitch_mm: float) -> np.ndarray:
        places_mm = places_mm[(places_mm > bottom_mm + 6) & (places_mm < top_mm - 6)]
        around = np.interp(places_mm[:, None] + np.array([-0.5, 0, 0.5]) * pitch_mm, y_mm, profile)
        return around @ [-0.5, 1, -0.5]

    tens_mm, shifts_mm = np.arange(-100.0, 101, 10), np.arange(-6.5, 6.5, 0.1)
    if top_mm - bottom_mm < 70:
        return Lines()
    sharpness = np.array([np.median(strengths(tens_mm + shift, 2.5)) for shift in shifts_mm])
    best_mm = shifts_mm[sharpness.argmax()]
    if _bounds(strengths(tens_mm + best_mm, 2.5))[0] < _LEAST_LINE:
        return Lines()

    def share(places_mm: np.ndarray, pitch_mm: float) -> bool | None:
        found, sure = (strengths(one + best_mm, pitch_mm) for one in (places_mm, tens_mm))
        if _bounds(sure)[0] < _LEAST_LINE:
            return None
        low, high = np.array(_bounds(found)) / np.median(sure)
        return True if low > _PRESENT[pitch_mm] else False if high < _ABSENT[pitch_mm] else None

    fives = share(tens_mm + _PITCH_MM, _PITCH_MM)
    halves = share(np.arange(-32.5, 33, _PITCH_MM), _PITCH_MM / 2) if fives is not False else None
    pitch_mm = 2 * _PITCH_MM if fives is False else _PITCH_MM / 2 if halves and top_mm < 50 else _PITCH_MM
    # The lines repeat, so the field's own middle says which of them is the MLC's.
    options_mm = best_mm + pitch_mm * np.arange(-3, 4)
    middle_mm = (bottom_mm + top_mm) / 2
    if states_position or abs(middle_mm) > 6.5 or pickets.runs_off:
        middle_mm = 0.0
    shift_mm = float(options_mm[np.argmin(np.abs(options_mm - middle_mm) + 0.3 * np.abs(options_mm))])
    outer_mm = np.r_[np.arange(-195, -110, 10), np.arange(115, 200, 10)] + shift_mm - best_mm
    answers = {5.0: fives, 2.5: halves, 115.0: share(outer_mm, _PITCH_MM) if fives else None}
    return Lines(shift_mm, tuple((mm, answer) for mm, answer in answers.items() if answer is not None))


def _bounds(strengths: np.ndarray) -> tuple[float, float]:
    """Between which their median lies."""
    if len(strengths) < 6:
        return -np.inf, np.inf
    middle = float(np.median(strengths))
    doubt = _CONFIDENCE * 1.5 * float(np.median(np.abs(strengths - middle))) / len(strengths) ** 0.5
    return middle - doubt, middle + doubt


def usual_leaves(manufacturer: str) -> list[Leaves]:
    """The likeliest first."""
    if "elekta" in manufacturer.lower():
        return [Leaves.of_model("agility"), MLCI]
    return [Leaves.of_model(key) for key in ("millennium120", "hd120", "agility", "millennium80")]
