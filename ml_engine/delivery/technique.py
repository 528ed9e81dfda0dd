"""The technique of a beam, told from how it moves, alike for a plan and for its log."""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ml_engine.delivery.model import Delivery, rotation_deg

Technique = Literal["static", "dynamic_wedge", "step_and_shoot", "sliding_window", "arc", "vmat"]

TECHNIQUES: dict[Technique, str] = {
    "static": "Static",
    "dynamic_wedge": "Dynamic wedge",
    "step_and_shoot": "Step and shoot",
    "sliding_window": "Sliding window",
    "arc": "Arc, fixed aperture",
    "vmat": "VMAT",
}

_MU_STEPS = 400
_JITTER_MM = 0.25
_STILL_MM = 1.0


def gantry_travel_deg(delivery: Delivery) -> float:
    """The span of gantry angles at which MU was given."""
    turned_deg = rotation_deg(delivery.gantry_deg)
    mu, total_mu = delivery.mu, delivery.total_mu
    # A log's first trace of MU can share a sample with the end of the move from the beam before.
    if np.ptp(np.interp(np.linspace(0.02, 0.98, 50) * total_mu, mu, turned_deg)) < 1:
        return 0.0
    on = np.diff(mu) > 1e-6 * total_mu
    return float(np.ptp(np.r_[turned_deg[:-1][on], turned_deg[1:][on]])) if on.any() else 0.0


def technique(delivery: Delivery) -> Technique:
    """Classify a beam by how it moves. Give a plan's beam or a log's expected values, since actual ones jitter."""
    states = delivery.at_even_mu(_MU_STEPS)
    leaves_mm = np.hstack(states.banks_mm) if states.layers else np.zeros((_MU_STEPS, 1))
    leaves_move = np.ptp(leaves_mm, axis=0).max() > _STILL_MM
    if gantry_travel_deg(delivery) > 2:
        return "vmat" if leaves_move else "arc"
    if not leaves_move:
        return "dynamic_wedge" if np.ptp(states.jaws_mm, axis=0).max() > 5 * _STILL_MM else "static"
    # Over a few steps of MU, a jump between segments is one step, while sliding leaves move in every step.
    steps_mm = np.abs(np.diff(leaves_mm, axis=0)).max(axis=1)
    moved_mm = np.abs(leaves_mm[4:] - leaves_mm[:-4]).max(axis=1)
    sliding = (moved_mm > _JITTER_MM) & (sliding_window_view(steps_mm, 4).max(axis=1) < 0.6 * moved_mm)
    return "sliding_window" if sliding.mean() > 0.25 else "step_and_shoot"
