"""Where a beam's primary photons go."""

from collections.abc import Iterator

import numpy as np

from ml_engine.beams.model import SOURCE_AXIS_MM
from ml_engine.delivery.apertures import openings, strips
from ml_engine.dose.irradiation import Irradiation
from ml_engine.dose.views import Aim

_STATES, _ANGLE_STEP_DEG = 120, 10.0


def cones(irradiation: Irradiation, points_mm: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each direction, the way that photons travel and which points lie behind the box around all openings."""
    states = irradiation.delivery.at_even_mu(_STATES)
    left_mm, right_mm, height_mm = openings(states)
    if not (is_open := height_mm > 0).any():
        return
    rows, edges_mm = np.flatnonzero(is_open.any(axis=0)), strips(states).edges_mm
    low_mm = left_mm[is_open].min(), max(edges_mm[rows[0]], states.jaws_mm[:, 2].min())
    high_mm = right_mm[is_open].max(), min(edges_mm[rows[-1] + 1], states.jaws_mm[:, 3].max())
    couch_deg = np.zeros(_STATES) if states.couch_deg is None else states.couch_deg
    angles_deg = np.column_stack([states.gantry_deg, states.collimator_deg, couch_deg])
    from_isocentre_mm = points_mm - irradiation.isocentre_mm
    for state in np.unique(angles_deg // _ANGLE_STEP_DEG, axis=0, return_index=True)[1]:
        axes = Aim(irradiation.isocentre_mm, *angles_deg[state]).axes
        x_mm, y_mm, along_mm = axes @ from_isocentre_mm.T
        spread = 1 + along_mm / SOURCE_AXIS_MM
        is_lit = (low_mm[0] * spread <= x_mm) & (x_mm <= high_mm[0] * spread)
        yield axes[2], is_lit & (low_mm[1] * spread <= y_mm) & (y_mm <= high_mm[1] * spread)
