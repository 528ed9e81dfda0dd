"""How fast a plan asks its leaves to move. A plan holds no times, so they follow from the usual top rates."""

from dataclasses import dataclass

import numpy as np

from ml_engine.delivery.mlc import identify_mlc
from ml_engine.delivery.model import PlanBeam, RTPlan, rotation_deg

DOSE_RATE_MU_MIN = 600.0
GANTRY_DEG_S = 6.0
SHARE_OF_MU = 0.95
# The makers' nominal figures, at the isocentre. Agility's is that of its leaves and guides together.
TOP_SPEED_MM_S = {
    "millennium120": 25.0,
    "millennium80": 25.0,
    "hd120": 25.0,
    "halcyon": 50.0,
    "agility": 65.0,
}


@dataclass(frozen=True)
class LeafSpeed:
    beam_number: int
    needed_mm_s: float  # the fastest leaf stays under it for SHARE_OF_MU
    top_mm_s: float | None  # the MLC's, if it is a known one


def leaf_speed(beam: PlanBeam) -> LeafSpeed:
    """The speed that would keep up with the dose rate and the gantry. Moves with the beam off do not count."""
    delivery = beam.delivery
    if not delivery.layers:
        return LeafSpeed(beam.number, 0.0, None)
    mu = np.diff(delivery.mu)
    is_on = mu > 1e-6 * delivery.total_mu
    turned_deg = np.abs(np.diff(rotation_deg(delivery.gantry_deg)))
    time_s = np.maximum(mu / DOSE_RATE_MU_MIN * 60, turned_deg / GANTRY_DEG_S)[is_on]
    speeds_mm_s = np.abs(np.diff(np.hstack(delivery.banks_mm), axis=0)).max(axis=1)[is_on] / time_s
    needed_mm_s = np.quantile(speeds_mm_s, SHARE_OF_MU, weights=mu[is_on], method="inverted_cdf")
    mlc = identify_mlc([layer.boundaries_mm for layer in delivery.layers])
    return LeafSpeed(beam.number, float(needed_mm_s), TOP_SPEED_MM_S.get(mlc))


def fastest_leaves(plan: RTPlan) -> LeafSpeed:
    return max(map(leaf_speed, plan.beams), key=lambda one: one.needed_mm_s)
