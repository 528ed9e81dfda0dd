"""Make reference doses with pyRadPlan 0.5.0, which needs an environment of its own.

    python benchmarks/reference_planner.py beamlet FILE.npz
    python benchmarks/reference_planner.py plans FOLDER/*.geometries.json

``beamlet`` writes the dose of one beamlet in water, for ``fit_dose_physics``. ``plans`` optimises a plan for
each geometry that ``simulate_phantoms`` listed, and skips those already there. It imports nothing of ours.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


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


def write_beamlet(path: Path) -> None:
    """Gantry 0° onto water whose surface is 100 mm above the isocentre."""
    from pyRadPlan import calc_dose_influence, generate_stf

    spacing_mm, origin_mm = np.full(3, 2.0), np.array([-64.0, -99.0, -64.0])
    water = np.ones((65, 150, 65), bool)
    target = np.zeros_like(water)
    target[32, 50, 32] = True
    arrays = {
        "hu": np.zeros(water.shape),
        "spacing_mm": spacing_mm,
        "origin_mm": origin_mm,
        "isocentre_mm": np.zeros(3),
        "structure_names": np.array(["PTV", "BODY"]),
        "structure_types": np.array(["TARGET", "OAR"]),
        "overlap_priority": np.array([1, 2]),
        "objectives_json": "[]",
        "mask_PTV": target,
        "mask_BODY": water,
    }
    ct, structures, plan = planner_inputs(arrays, [0.0])
    plan.prop_stf["generator"] = "photonSingleBixel"
    plan.prop_dose_calc = {"dose_grid": ct.grid}
    influence = calc_dose_influence(ct, structures, generate_stf(ct, structures, plan), plan)
    dose = influence.physical_dose.flat[0].toarray().reshape(water.shape)
    np.savez_compressed(path, dose=dose, spacing_mm=spacing_mm, origin_mm=origin_mm)


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        {"beamlet": write_beamlet, "plans": write_plans}[sys.argv[1]](Path(argument))
