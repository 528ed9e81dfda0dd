"""The dynamic wedge that a jaw's sweep makes, as Varian's linacs build it."""

import re

import numpy as np

from ml_engine.delivery.model import DynamicWedge, LogField

_STEPS = 400
_LEAST_SWEEP_MM, _LEAST_SWEEP_FOR_ANGLE_MM = 5.0, 20.0
# The thin edge lies where the jaw is heading. For X1, X2, Y1 and Y2: its angle, and which way the jaw closes.
_ORIENTATIONS_DEG, _CLOSING = (270.0, 90.0, 0.0, 180.0), (1, -1, 1, -1)
# How fast a 60° wedge's MU grow across the field at 10 MV, and with energy; fitted to real logs at 6 to 15 MV.
_GROWTH_PER_MM, _ENERGY_EXPONENT = 0.0083, -0.25


def swept_wedge(field: LogField, energy: str) -> DynamicWedge | None:
    """The wedge that a jaw's sweep made, or None if none did. Its angle needs the energy and a long sweep."""
    states = field.planned.at_even_mu(_STEPS)
    sweeps_mm = (states.jaws_mm[-1] - states.jaws_mm[0]) * _CLOSING
    jaw = int(sweeps_mm.argmax())
    along_mm = states.jaws_mm[:, jaw] * _CLOSING[jaw]
    # A jaw that jumps between two segments makes no wedge.
    if sweeps_mm[jaw] < _LEAST_SWEEP_MM or np.diff(along_mm).max() > 0.7 * sweeps_mm[jaw]:
        return None
    moving = along_mm > along_mm[0] + 1
    megavolts = re.match(r"[1-9]\d?(?!\d)", energy)
    if not megavolts or np.ptp(along_mm[moving]) < _LEAST_SWEEP_FOR_ANGLE_MM:
        return DynamicWedge(None, _ORIENTATIONS_DEG[jaw])

    # Every wedge is an open field plus a 60° wedge, whose share of the MU on the axis is tan(angle) / tan 60°.
    growth_per_mm = _GROWTH_PER_MM * (int(megavolts[0]) / 10) ** _ENERGY_EXPONENT
    given_mu = field.start_mu + states.mu[moving]
    wedged_mu, open_mu = np.polyfit(np.exp(growth_per_mm * along_mm[moving]), given_mu, 1)
    angle_deg = np.degrees(np.arctan2(np.sqrt(3) * wedged_mu, wedged_mu + open_mu))
    return DynamicWedge(float(angle_deg), _ORIENTATIONS_DEG[jaw])
