"""The dynamic wedge that a jaw's sweep makes, as Varian's linacs build it."""

import re
from dataclasses import replace

import numpy as np

from ml_engine.delivery.model import Delivery, DynamicWedge, LogField
from ml_engine.errors import InputError

_STEPS, _SWEEP_SAMPLES = 400, 60
_LAST_OPENING_MM = 5.0  # the moving jaw stops this far short of the other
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
    growth_per_mm = _growth_per_mm(energy)
    if not growth_per_mm or np.ptp(along_mm[moving]) < _LEAST_SWEEP_FOR_ANGLE_MM:
        return DynamicWedge(None, _ORIENTATIONS_DEG[jaw])

    # Every wedge is an open field plus a 60° wedge, whose share of the MU on the axis is tan(angle) / tan 60°.
    given_mu = field.start_mu + states.mu[moving]
    wedged_mu, open_mu = np.polyfit(np.exp(growth_per_mm * along_mm[moving]), given_mu, 1)
    angle_deg = np.degrees(np.arctan2(np.sqrt(3) * wedged_mu, wedged_mu + open_mu))
    return DynamicWedge(float(angle_deg), _ORIENTATIONS_DEG[jaw])


def sweeping_jaw(wedge: DynamicWedge) -> int:
    """The column of ``Delivery.jaws_mm`` that makes this wedge."""
    if wedge.orientation_deg is None or (orientation_deg := wedge.orientation_deg % 360) not in (0, 180):
        raise InputError("its dynamic wedge is not stated to lie along the Y jaws")
    return _ORIENTATIONS_DEG.index(orientation_deg)


def with_sweep(delivery: Delivery, wedge: DynamicWedge, energy: str) -> Delivery:
    """A planned wedged beam, whose jaws stand still, as the linac gives it: open, and then a jaw closes."""
    if np.ptp(delivery.jaws_mm, axis=0).any():  # the plan spells out the sweep itself
        return delivery
    jaw = sweeping_jaw(wedge)
    if not (growth_per_mm := _growth_per_mm(energy)) or not 0 < (wedge.angle_deg or 0) <= 60:
        raise InputError("its dynamic wedge needs an energy, and an angle of up to 60°")
    if any(np.ptp(values, axis=0).any() for values in (delivery.gantry_deg, *delivery.banks_mm)):
        raise InputError("its leaves or gantry move under a dynamic wedge")
    start_mm, other_mm = delivery.jaws_mm[0, [jaw, jaw ^ 1]] * _CLOSING[jaw]
    along_mm = np.linspace(start_mm, max(other_mm - _LAST_OPENING_MM, start_mm), _SWEEP_SAMPLES)
    wedged = np.tan(np.radians(wedge.angle_deg or 0)) / np.sqrt(3)
    given = 1 - wedged + wedged * np.exp(growth_per_mm * along_mm)
    swept = delivery.at(np.zeros(_SWEEP_SAMPLES + 1))
    swept.jaws_mm[1:, jaw] = along_mm * _CLOSING[jaw]
    return replace(swept, mu=np.r_[0, given / given[-1]] * delivery.total_mu)


def _growth_per_mm(energy: str) -> float | None:
    megavolts = re.match(r"[1-9]\d?(?!\d)", energy)
    return _GROWTH_PER_MM * (int(megavolts[0]) / 10) ** _ENERGY_EXPONENT if megavolts else None
