"""Make reference doses with pyRadPlan 0.5.0, which needs an environment of its own.

    python benchmarks/reference_planner.py FOLDER/*.geometries.json

``NAME.geometries.json`` lists sets of gantry angles for the case archive ``NAME.npz``. Each becomes a plan
``NAME_C<k>.npz``, optimised on a 2.5 mm grid, unless that is there already. It imports nothing of ours.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

DOSE_GRID_MM = 2.5


def planner_inputs(arrays: Any, gantry_deg: list[float]) -> tuple[Any, Any, Any]:
    import SimpleITK as sitk
    from pyRadPlan import PhotonPlan
    from pyRadPlan.cst import StructureSet, validate_voi
    from pyRadPlan.ct import create_ct
    from pyRadPlan.optimization.objectives import SquaredDeviation, SquaredOverdosing

    def image(values: np.ndarray) -> Any:
        result = sitk.GetImageFromArray(values)
        result.SetSpacing(arrays["spacing_mm"][::-1].tolist())
        result.SetOrigin(arrays["origin_mm"][::-1].tolist())
        return result

    ct = create_ct(cube_hu=image(arrays["hu"].astype(float)))
    kinds = {"Squared Deviation": SquaredDeviation, "Squared Overdosing": SquaredOverdosing}
    goals = json.loads(str(arrays["objectives_json"]))
    columns = (arrays[key].tolist() for key in ("structure_names", "structure_types", "overlap_priority"))
    vois = []
    for name, kind, priority in zip(*columns, strict=True):
        mask = image(arrays[f"mask_{name}"].astype(np.uint8))
        voi = validate_voi(name=name, voi_type=kind, ct_image=ct, mask=mask, overlap_priority=priority)
        voi.objectives = [
            kinds[goal["name"]](priority=goal["penalty"], **goal["parameters"])
            for goal in goals
            if goal["structure"] == name
        ]
        vois.append(voi)
    plan = PhotonPlan(machine="Generic", num_of_fractions=1)
    plan.prop_stf = {
        "gantry_angles": gantry_deg,
        "couch_angles": [0.0] * len(gantry_deg),
        "bixel_width": 5.0,
        "iso_center": arrays["isocentre_mm"][::-1].copy(),
    }
    plan.prop_dose_calc = {"dose_grid": ct.grid.resample(dict.fromkeys("xyz", DOSE_GRID_MM))}
    plan.prop_opt = {"solver": "scipy", "display": False}
    return ct, StructureSet(vois=vois, ct_image=ct), plan


def write_plans(listing: Path) -> None:
    import SimpleITK as sitk
    from pyRadPlan import calc_dose_influence, fluence_optimization, generate_stf

    name = listing.name.removesuffix(".geometries.json")
    for number, gantry_deg in enumerate(json.loads(listing.read_text())):
        if (path := listing.with_name(f"{name}_C{number}.npz")).exists():
            continue
        ct, structures, plan = planner_inputs(np.load(listing.with_name(f"{name}.npz")), gantry_deg)
        beams = generate_stf(ct, structures, plan)
        influence = calc_dose_influence(ct, structures, beams, plan)
        fluence = fluence_optimization(ct, structures, beams, influence, plan)
        dose_gy = sitk.GetArrayFromImage(influence.compute_result_ct_grid(fluence)["physical_dose"])
        np.savez_compressed(path, dose_gy=dose_gy.astype(np.float16), gantry_angles_deg=gantry_deg)
        print(path, flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        write_plans(Path(argument))
