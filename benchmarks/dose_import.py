"""Reading a DICOM case's CT and contours, against the usual way with pydicom and scikit-image."""

import json
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pydicom
from skimage.draw import polygon

from ml_engine.formats.case_sources import load_case


def usual_volumes_cc(folder: Path) -> dict[str, float]:
    """Volumes by pydicom and scikit-image, for one evenly spaced, head first supine series, with no checks."""
    files = [pydicom.dcmread(path) for path in folder.glob("*.dcm")]
    slices = sorted(
        (each for each in files if each.Modality == "CT"), key=lambda s: s.ImagePositionPatient[2]
    )
    hu = np.stack(
        [each.pixel_array * float(each.RescaleSlope) + float(each.RescaleIntercept) for each in slices]
    )
    origin_mm = np.array(slices[0].ImagePositionPatient, float)[::-1]
    spacing_mm = np.array([slices[1].ImagePositionPatient[2] - origin_mm[0], *slices[0].PixelSpacing], float)
    structures = next(each for each in files if each.Modality == "RTSTRUCT")
    names = {each.ROINumber: each.ROIName for each in structures.StructureSetROISequence}
    volumes_cc = {}
    for region in structures.ROIContourSequence:
        mask = np.zeros(hu.shape, bool)
        for contour in region.get("ContourSequence", []):
            z, y, x = (
                (np.array(contour.ContourData, float).reshape(-1, 3)[:, ::-1] - origin_mm) / spacing_mm
            ).T
            mask[round(z[0])][polygon(y, x, hu.shape[1:])] ^= True
        volumes_cc[names[region.ReferencedROINumber]] = float(mask.sum() * spacing_mm.prod() / 1000)
    return volumes_cc


def our_volumes_cc(folder: Path) -> dict[str, float]:
    anatomy = load_case(folder).anatomy
    return {region.name: anatomy.volume_cc(region) for region in anatomy.regions}


def timed(read: Callable[[Path], dict[str, float]], folder: Path) -> tuple[float, dict[str, float]]:
    started_s = time.process_time()
    volumes_cc = read(folder)
    return time.process_time() - started_s, volumes_cc


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    (ours_s, ours_cc), (usual_s, usual_cc) = (
        timed(read, args.folder) for read in (our_volumes_cc, usual_volumes_cc)
    )
    apart = max(abs(ours_cc[name] / cc - 1) for name, cc in usual_cc.items() if cc > 1)
    result = {
        "ours_s": ours_s,
        "usual_s": usual_s,
        "ratio": usual_s / ours_s,
        "volumes_apart_percent": 100 * apart,
    }
    print(
        json.dumps(result) if args.json else "\n".join(f"{key}: {value:.2f}" for key, value in result.items())
    )


if __name__ == "__main__":
    main()
