"""A CT's axial slices as small pictures. They are stored beside the anatomy, which is too large for a page to read."""

import io
import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from apps.files.services import read
from apps.imaging.models import StructureSet
from ml_engine.patient.anatomy import SKIN_HU, Anatomy, Region
from ml_engine.patient.grid import Grid, bounding_box, vector
from ml_engine.patient.roles import RoiRole, StatedDose, body_of, guess_roles

WINDOW_HU = (-600, 600)  # shows lung, soft tissue and bone at once
MAX_PIXELS = 256
MARGIN_VOXELS = 4


@dataclass(frozen=True, eq=False)
class Slice:
    """The part of an axial CT slice that holds the patient."""

    grey: np.ndarray  # (y, x), uint8
    x_mm: np.ndarray
    y_mm: np.ndarray
    targets: dict[str, list[np.ndarray]]  # outlines, by structure


def pictures_of(anatomy: Anatomy) -> bytes:
    """Each slice that shows the patient, and every structure's mask, since only a plan says which are targets."""
    grid, body = anatomy.grid, body_of(anatomy.regions)  # without a body, the couch counts too
    is_patient = body.mask(grid.shape) if body else anatomy.hu > SKIN_HU
    arrays: dict[str, Any] = {}
    for index in np.flatnonzero(is_patient.any(axis=(1, 2))):
        _, *box = bounding_box(is_patient[index, None], MARGIN_VOXELS)
        step = -(-max(part.stop - part.start for part in box) // MAX_PIXELS)
        rows, columns = (slice(part.start, part.stop, step) for part in box)
        grey = np.interp(anatomy.hu[index, rows, columns], WINDOW_HU, (0, 255))
        arrays[f"grey_{index}"] = grey.astype(np.uint8)
        arrays[f"x_{index}"], arrays[f"y_{index}"] = grid.axis_mm(2)[columns], grid.axis_mm(1)[rows]
    regions = []
    for number, one in enumerate(anatomy.regions):
        arrays[f"region_{number}"] = np.packbits(one.inside, axis=-1)
        regions.append({"name": one.name, "corner": one.corner, "kind": one.kind, "number": one.number})
    np.savez(data := io.BytesIO(), facts=json.dumps({"grid": asdict(grid), "regions": regions}), **arrays)
    return data.getvalue()


def slice_at(
    pictures: bytes, z_mm: float, stated: Sequence[StatedDose] = (), target_names: Collection[str] = ()
) -> Slice | None:
    """None if the CT does not reach that far, or shows only air there. Unless named, the targets are guessed."""
    arrays = np.load(io.BytesIO(pictures))
    facts = json.loads(arrays["facts"].item())
    grid = Grid(
        tuple(facts["grid"]["shape"]), *(vector(facts["grid"][key]) for key in ("spacing_mm", "origin_mm"))
    )
    index = round((z_mm - grid.origin_mm[0]) / grid.spacing_mm[0])
    if f"grey_{index}" not in arrays:
        return None
    regions = []
    for number, one in enumerate(facts["regions"]):
        own = index - one["corner"][0]
        bits = arrays[f"region_{number}"][max(own, 0) : max(own + 1, 0)]
        regions.append(Region(**one, inside=np.unpackbits(bits, axis=-1).view(bool)))
    targets = {
        region.name: _outlines_mm(region, grid)
        for region, (role, _) in zip(regions, guess_roles(regions, stated), strict=True)
        if (region.name in target_names if target_names else role == RoiRole.TARGET) and region.inside.size
    }
    return Slice(arrays[f"grey_{index}"], arrays[f"x_{index}"], arrays[f"y_{index}"], targets)


def _outlines_mm(region: Region, grid: Grid) -> list[np.ndarray]:
    """Of a region's first slice, each as points of (x, y)."""
    from contourpy import contour_generator

    first_mm = [grid.origin_mm[axis] + (region.corner[axis] - 1) * grid.spacing_mm[axis] for axis in (2, 1)]
    lines: Any = contour_generator(z=np.pad(region.inside[0], 1).astype(float)).lines(0.5)
    return [first_mm + line * grid.spacing_mm[:0:-1] for line in lines]


def stored_pictures(structures: StructureSet) -> bytes:
    """Those of a structure set that has been read. Releases up to 0.2.0 stored none."""
    if sha256 := structures.known.pictures:
        return read(sha256)
    return pictures_of(Anatomy.from_bytes(read(structures.anatomy_id or "")))
