"""Simulated scans: of a plain made-up field, and of a shipped beam as the engine calculates it."""

from functools import cache

import numpy as np
from scipy.special import erf

from ml_engine.beams.shipped import shipped_beam
from ml_engine.formats.scans.model import BeamScan
from ml_engine.simulation.beam_scans import tank_scans

BEAM = shipped_beam("6X", "millennium120")
FACTS = {"energy": 6.0, "radiation": "photons", "ssd_mm": 900.0}


def profile(side_mm=100, depth_mm=100, *, sigma_mm=2.2, off_mm=0.0, peak=0.0, tilt_per_mm=0.0, **facts):
    """``peak`` makes it unflattened: the share by which it falls 100 mm off the axis."""
    half_mm = side_mm / 2 * (900 + depth_mm) / 1000
    x_mm = np.arange(-round(half_mm) - 30, round(half_mm) + 31.0)
    inside = (1 + erf((half_mm - np.abs(x_mm - off_mm)) / sigma_mm / 2**0.5)) / 2
    signal = 2 + 98 * inside * (1 - peak * np.abs(x_mm) / 100) * np.exp(tilt_per_mm * x_mm)
    facts = FACTS | {"axis": "crossline", "depth_mm": depth_mm, "field_mm": (side_mm, side_mm)} | facts
    return BeamScan.from_points("profile", x_mm, signal, **facts)


def depth_dose(side_mm=100, start_mm=-3, end_mm=300, scale=1.0, **facts):
    z_mm = np.arange(start_mm, end_mm + 1.0)
    signal = scale * np.exp(-z_mm / 200) * (1 - 0.6 * np.exp(-z_mm.clip(0) / 4))
    return BeamScan.from_points(
        "depth_dose", z_mm, signal, **FACTS | {"field_mm": (side_mm, side_mm)} | facts
    )


@cache
def calculated_scans():
    """The fields are small and shallow, so that this is quick."""
    return tank_scans(BEAM, (30, 40, 50), deepest_mm=110)


def skip_the_fit(monkeypatch):
    """Make every fit return its start, and give the list that collects what each was shown."""
    shown = []

    def fit(start, curves, factors=None, progress=None):
        shown.append((curves, factors))
        return start

    monkeypatch.setattr("ml_engine.commissioning.procedure.fit", fit)
    return shown
