"""What an image's RT Plan says of a machine test."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, signal

from ml_engine.delivery.model import Delivery, LeafLayer, PlanBeam, RTPlan
from ml_engine.machine_tests.results import Angles, ImageHeader

_IN_STEP_MM = 3.0  # further than any error that a test plan holds on purpose
_LEAST_TRAVEL_MM = 10.0
_SAMPLES, _BIN_MM = 4000, 0.25


@dataclass(frozen=True)
class PlannedFence:
    pickets_mm: np.ndarray
    gap_mm: float
    pairs: frozenset[int]  # those of the first layer that take part, from 0
    y_jaws_mm: tuple[float, float]


def beam_of(header: ImageHeader, plan: RTPlan | None) -> PlanBeam | None:
    """The beam that the image names. Imagers do not always count as the plan does, so its label comes first."""
    if not plan or header.plan_uid not in ("", plan.uid):
        return None
    named = [beam for beam in plan.beams if beam.name and beam.name == header.label]
    numbered = [beam for beam in plan.beams if beam.number == header.beam_number]
    return next((beams[0] for beams in (named, numbered, plan.beams) if len(beams) == 1), None)


def with_planned_angles(angles: Angles, beam: PlanBeam | None) -> Angles:
    """The plan fills in what the image leaves out. An axis that turns has no angle."""
    if not beam:
        return angles
    for name, stated in vars(angles).items():
        if (planned := getattr(beam.delivery, name)) is not None:
            if np.ptp(np.unwrap(planned, period=360)) > 1:
                angles = replace(angles, **{name: None})
            elif stated is None:
                angles = replace(angles, **{name: round(float(planned[0]), 1) % 360})
    return angles


def _travelling(delivery: Delivery) -> tuple[LeafLayer, np.ndarray]:
    """The first layer, and which of its pairs travel between the jaws."""
    layer = delivery.layers[0]
    middles_mm = (layer.boundaries_mm[:-1] + layer.boundaries_mm[1:]) / 2
    is_inside = (middles_mm > delivery.jaws_mm[:, 2].min()) & (middles_mm < delivery.jaws_mm[:, 3].max())
    travel_mm = np.maximum(np.ptp(layer.x1_mm, axis=0), np.ptp(layer.x2_mm, axis=0))
    return layer, is_inside & (travel_mm > _LEAST_TRAVEL_MM)


def is_modulated(beam: PlanBeam) -> bool:
    """Whether its pairs move each in their own way, as for a patient. In a test they move as one."""
    if not beam.delivery.layers:
        return False
    layer, travels = _travelling(beam.delivery)
    if not travels.any():
        return False
    banks_mm = np.concatenate([layer.x1_mm[:, travels], layer.x2_mm[:, travels]])
    apart_mm = np.abs(banks_mm - np.median(banks_mm, axis=1, keepdims=True)).max(axis=0)
    return bool((apart_mm > _IN_STEP_MM).mean() > 0.25)


def planned_fence(beam: PlanBeam | None) -> PlannedFence | None:
    """Its pickets are where a narrow gap dwells."""
    if not beam or not beam.delivery.layers or not beam.delivery.total_mu or is_modulated(beam):
        return None
    layer, travels = _travelling(beam.delivery.at_even_mu(_SAMPLES))
    if not travels.any():
        return None
    x1_mm, x2_mm = (np.median(bank[:, travels], axis=1) for bank in (layer.x1_mm, layer.x2_mm))
    centres_mm = (x1_mm + x2_mm) / 2
    bins_mm = np.arange(centres_mm.min() - 5, centres_mm.max() + 5, _BIN_MM)
    dwell = ndimage.uniform_filter1d(np.histogram(centres_mm, bins_mm)[0].astype(float), 3)
    peaks, _ = signal.find_peaks(dwell, prominence=0.4 * dwell.max(), distance=3 / _BIN_MM, width=(0, 12))
    at_pickets = [np.abs(centres_mm - bins_mm[peak]) < 1 for peak in peaks]
    if len(peaks) < 3:
        return None
    pickets_mm = np.array([np.median(centres_mm[at]) for at in at_pickets])
    gap_mm = float(np.median((x2_mm - x1_mm)[np.any(at_pickets, axis=0)]))
    if gap_mm > np.diff(pickets_mm).min() / 2:
        return None
    jaws_mm = float(beam.delivery.jaws_mm[:, 2].max()), float(beam.delivery.jaws_mm[:, 3].min())
    return PlannedFence(pickets_mm, gap_mm, frozenset(np.flatnonzero(travels).tolist()), jaws_mm)
