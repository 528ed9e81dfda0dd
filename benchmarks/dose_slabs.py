"""The dose engine against Monte Carlo in lung and bone slabs.

    python benchmarks/reference_monte_carlo.py FOLDER    # in ompMC's own environment
    python -m benchmarks.dose_slabs FOLDER

The beam is fitted to the Monte Carlo depth doses in water alone, and each field is scaled by its dose in water.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.reference_monte_carlo import DEPTH_MM, FIELDS, HALF_WIDTH_MM, SLABS, SSD_MM
from ml_engine.beams.model import RADII_MM, SOURCE_AXIS_MM, BeamModel
from ml_engine.beams.shipped import shipped_beam
from ml_engine.dose.engine import open_field, relative_dose
from ml_engine.dose.fitting import MeasuredCurve, fit
from ml_engine.dose.irradiation import Irradiation
from ml_engine.dose.medium import water_tank
from ml_engine.dose.water import WaterCurve

JUDGED_MM = (15, 250)


def middles(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def on_axis(values: np.ndarray) -> np.ndarray:
    return values[len(values) // 2]


def bare_beam(references: dict[int, Any]) -> BeamModel:
    """A point source with no head, as the Monte Carlo has it."""
    beam = shipped_beam("6X", "")
    nothing = dict.fromkeys(("narrow_share", "wide_share", "backscatter", "contamination"), 0.0)
    head = beam.head.model_copy(update=nothing | {"source_sigma_mm": (0.3, 0.3)})
    spectrum = beam.spectrum.model_copy(update={"softening": 0.0})
    beam = beam.model_copy(
        update={"head": head, "spectrum": spectrum, "radial_fluence": (1.0,) * len(RADII_MM)}
    )
    curves = []
    for side_mm, reference in references.items():
        depths_mm = middles(reference["depths_mm"])
        kept = depths_mm < JUDGED_MM[1]
        curve = WaterCurve((side_mm, side_mm), SSD_MM, np.outer(depths_mm[kept], [1, 0, 0]))
        curves.append(MeasuredCurve(curve, "depth_dose", on_axis(reference["dose"])[kept]))
    return fit(beam, curves)


def calculated(beam: BeamModel, side_mm: int, name: str, reference: Any) -> np.ndarray:
    """The engine's dose in the Monte Carlo's bins, as (across, depth)."""
    top_mm, bottom_mm, _, density, electron_density = SLABS[name]
    tank = water_tank(HALF_WIDTH_MM, HALF_WIDTH_MM, DEPTH_MM)
    z_mm, y_mm, x_mm = map(tank.grid.axis_mm, range(3))
    in_slab = (y_mm > top_mm) & (y_mm < bottom_mm)
    tank.density[:, in_slab] = electron_density
    dose = relative_dose(
        tank, [Irradiation(open_field(side_mm, side_mm), beam, (0, SOURCE_AXIS_MM - SSD_MM, 0))]
    )
    dose[:, in_slab] *= electron_density / density  # Monte Carlo gives the dose to the slab's own material
    plane = dose[np.abs(z_mm) < reference["axis_mm"]].mean(axis=0).T

    def binned(at_mm: np.ndarray, edges_mm: np.ndarray) -> np.ndarray:
        inside = (at_mm > edges_mm[:-1, None]) & (at_mm < edges_mm[1:, None])
        return inside / inside.sum(axis=1, keepdims=True)

    return binned(x_mm, reference["x_mm"]) @ plane @ binned(y_mm, reference["depths_mm"]).T


def main(folder: Path) -> None:
    water = {side_mm: np.load(folder / f"water-{side_mm}.npz") for side_mm in FIELDS}
    beam = bare_beam(water)
    print("On the axis, in percent of the local dose: mean, mean in the slab, worst, Monte Carlo's own noise")
    for side_mm, reference in water.items():
        depths_mm = middles(reference["depths_mm"])
        judged = (depths_mm > JUDGED_MM[0]) & (depths_mm < JUDGED_MM[1])
        scale = np.mean(
            (on_axis(reference["dose"]) / on_axis(calculated(beam, side_mm, "water", reference)))[judged]
        )
        for name, (top_mm, bottom_mm, *_) in SLABS.items():
            slab = np.load(folder / f"{name}-{side_mm}.npz")
            error = 100 * np.abs(
                scale * on_axis(calculated(beam, side_mm, name, slab)) / on_axis(slab["dose"]) - 1
            )
            inside = (depths_mm > top_mm) & (depths_mm < bottom_mm) if bottom_mm else judged
            noise = 100 * on_axis(slab["uncertainty"])[judged].mean()
            figures = error[judged].mean(), error[inside].mean(), error[judged].max(), noise
            print(f"{side_mm:4} mm {name:6}", *(f"{each:5.1f}" for each in figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
