"""Water-tank scans of a beam model, as the dose engine calculates it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ml_engine.beams.model import BeamModel, nominal_mv
from ml_engine.dose.water import WaterCurve, water_doses
from ml_engine.formats.scans import model as tank

SSD_MM, PROFILE_DEPTH_MM = 900.0, 50.0
NOISE = 0.001


def tank_scans(
    beam: BeamModel, sides_mm: Iterable[float], rng: np.random.Generator | None = None, deepest_mm: int = 250
) -> list[tank.BeamScan]:
    """A diamond's depth dose and crossline profile of each square field. With a generator, they have noise."""
    lines: list[tuple[str, np.ndarray, WaterCurve]] = []
    for side_mm in sides_mm:
        depths_mm, across_mm = np.arange(deepest_mm + 1.0), np.arange(-side_mm // 2 - 30, side_mm // 2 + 31.0)
        for kind, position_mm, place in (
            (tank.DEPTH_DOSE, depths_mm, (depths_mm, 0, 0)),
            (tank.PROFILE, across_mm, (PROFILE_DEPTH_MM, 0, across_mm)),
        ):
            points_mm = np.stack(np.broadcast_arrays(*place), axis=1)
            lines.append((kind, position_mm, WaterCurve((side_mm, side_mm), SSD_MM, points_mm)))
    facts: dict[str, Any] = {
        "axis": tank.CROSSLINE,
        "depth_mm": PROFILE_DEPTH_MM,
        "ssd_mm": SSD_MM,
        "radiation": tank.PHOTONS,
        "energy": nominal_mv(beam.energy),
        "fff": beam.energy.endswith("FFF") or None,
        "detector": "PTW 60019 microDiamond",
    }
    scans = []
    for (kind, position_mm, curve), dose in zip(
        lines, water_doses(beam, [one[2] for one in lines]), strict=True
    ):
        signal = 1e4 * dose * (rng.normal(1, NOISE, len(dose)) if rng else 1)
        scans.append(tank.BeamScan.from_points(kind, position_mm, signal, field_mm=curve.field_mm, **facts))
    return scans
