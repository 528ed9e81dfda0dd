"""Calculate slab phantoms with ompMC 0.4.0, which is under the GPL and needs an environment of its own.

    python benchmarks/reference_monte_carlo.py FOLDER

It writes one file for each phantom and field, and skips those already there. It imports nothing of ours.
`benchmarks.dose_slabs` compares the engine with them.
"""

import sys
from pathlib import Path

import numpy as np

SSD_MM, DEPTH_MM, HALF_WIDTH_MM = 1000.0, 300.0, 150.0
# Each slab's depths in mm, its material, its density in g/cm³ and its electron density relative to water.
SLABS = {
    "water": (0, 0, "H2O700ICRU", 1.0, 1.0),
    "lung": (50, 150, "LUNG700ICRU", 0.26, 0.258),
    "bone": (50, 80, "ICRPBONE700ICRU", 1.85, 1.737),
}
# Each field's side, half the side of the column that counts as its axis, and the photons that it needs.
FIELDS = {20: (3.75, 150_000), 50: (13.75, 150_000), 100: (31.25, 150_000)}


def main(folder: Path) -> None:
    import ompmc

    folder.mkdir(parents=True, exist_ok=True)
    depths_mm = np.arange(0, DEPTH_MM + 1, 5)
    for side_mm, (axis_mm, histories) in FIELDS.items():
        for name, (top_mm, bottom_mm, material, density, _) in SLABS.items():
            if (path := folder / f"{name}-{side_mm}.npz").exists():
                continue
            half_mm = np.r_[
                np.arange(axis_mm, side_mm * 0.55 + 25, 2.5 if side_mm < 100 else 5), HALF_WIDTH_MM
            ]
            x_mm = np.r_[-half_mm[::-1], half_mm]
            y_mm = np.array([-HALF_WIDTH_MM, -axis_mm, axis_mm, HALF_WIDTH_MM])
            in_slab = (depths_mm[:-1] >= top_mm) & (depths_mm[:-1] < bottom_mm)
            in_slab = np.broadcast_to(in_slab, (len(x_mm) - 1, 3, len(in_slab)))
            geometry = ompmc.Geometry(
                *(edges / 10 for edges in (x_mm, y_mm, depths_mm)),
                ["H2O700ICRU", SLABS["lung"][2], SLABS["bone"][2]],
                np.asfortranarray(np.where(in_slab, density, 1.0)),
                np.asfortranarray(np.where(in_slab, 1 + list(SLABS).index(name), 1), np.int32),
            )
            source = ompmc.CollimatedSource(SSD_MM / 10, *np.array([-1, 1, -1, 1]) * side_mm / 20)
            dose, uncertainty = ompmc.calc_cube(geometry, source, n_histories=histories)
            np.savez(
                path,
                dose=dose[:, 1],
                uncertainty=uncertainty[:, 1],
                x_mm=x_mm,
                depths_mm=depths_mm,
                axis_mm=axis_mm,
            )
            print(path.name, material, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
