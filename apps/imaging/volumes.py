"""Volumes in the file store, and as the viewer fetches them."""

import gzip
import io
import json
import math
from typing import Any

import numpy as np
from django.http import HttpResponse

from apps.files.models import StoredFile
from apps.files.services import read, store
from apps.imaging.models import AnatomyFacts
from ml_engine.errors import InputError
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.dose import Dose
from ml_engine.patient.grid import Box, Grid, nearest, vector
from ml_engine.patient.positions import signs_of

FORMAT_VERSION = 1
UNKNOWN = 2**16 - 1
MAX_SHOWN_VOXELS = 12_000_000
MARGIN_VOXELS = 3


def store_volume(values: np.ndarray) -> StoredFile:
    """Store a dose or gamma map in 16 bits, like an RT Dose. NaN stays NaN."""
    step = max(float(np.nanmax(values)), 1e-6) / 65000
    levels = np.nan_to_num(np.rint(values / step), nan=UNKNOWN).astype("<u2")
    np.savez(data := io.BytesIO(), version=FORMAT_VERSION, step=step, levels=levels)
    return store(data.getvalue())


def _levels(sha256: str | None) -> tuple[np.ndarray, float]:
    arrays = np.load(io.BytesIO(read(sha256 or "")))
    if arrays["version"] > FORMAT_VERSION:
        raise InputError("the dose needs a later release of the platform")
    return arrays["levels"], float(arrays["step"])


def read_volume(sha256: str | None) -> np.ndarray:
    levels, step = _levels(sha256)
    return np.where(levels == UNKNOWN, np.float32("nan"), levels * np.float32(step))


def shown_part(anatomy: Anatomy) -> list[list[int]]:
    """Start, stop and step along each axis: the structures with a margin, thinned to what a browser can hold."""
    boxes = [region.box for region in anatomy.regions if region.inside.size]
    ends = [
        (
            max(min(box[axis].start for box in boxes) - MARGIN_VOXELS, 0),
            min(max(box[axis].stop for box in boxes) + MARGIN_VOXELS, size),
        )
        for axis, size in enumerate(anatomy.grid.shape)
    ]
    step = math.ceil(math.sqrt(math.prod(stop - start for start, stop in ends) / MAX_SHOWN_VOXELS))
    return [[*ends[0], 1], [*ends[1], step], [*ends[2], step]]


def _shown(facts: AnatomyFacts) -> Box:
    return tuple(slice(*part) for part in facts.shown)


def _packed(header: dict[str, Any], *arrays: np.ndarray) -> bytes:
    """Gzipped: the header's length in four bytes, the header as JSON, then the arrays."""
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 4)  # typed arrays start on a whole element
    return gzip.compress(b"".join([len(text).to_bytes(4, "little"), text, *(a.tobytes() for a in arrays)]), 1)


def anatomy_for_viewer(facts: AnatomyFacts, sha256: str | None) -> bytes:
    """A stored anatomy's CT and masks, cropped and packed for the browser."""
    anatomy, shown = Anatomy.from_bytes(read(sha256 or "")), _shown(facts)
    hu, regions, masks = anatomy.hu[shown].astype("<i2"), [], []
    for region in anatomy.regions:
        starts = [
            max(-((part.start - at) // part.step), 0) for part, at in zip(shown, region.corner, strict=True)
        ]
        own = zip(shown, starts, region.corner, strict=True)
        masks.append(region.inside[tuple(slice(p.start + n * p.step - at, None, p.step) for p, n, at in own)])
        regions.append({"name": region.name, "corner": starts, "shape": masks[-1].shape})
    header = {
        "shape": hu.shape,
        "spacing": [
            part.step * step_mm for part, step_mm in zip(shown, anatomy.grid.spacing_mm, strict=True)
        ],
        "origin": anatomy.grid.crop(shown).origin_mm,
        "signs": signs_of(anatomy.position).tolist(),
        "regions": regions,
    }
    return _packed(header, hu, *masks)


def volume_for_viewer(
    facts: AnatomyFacts, sha256: str, grid: Grid | None = None, *, smooth: bool = True
) -> bytes:
    """A dose or gamma map, cropped like the CT and packed for the browser.

    One that has a ``grid`` of its own is resampled: by the nearest voxel, unless it is ``smooth``.
    """
    levels, step = _levels(sha256)
    if not grid:
        return _packed({"step": step, "unknown": UNKNOWN}, levels[_shown(facts)])
    shape = tuple(len(range(*part)) for part in facts.shown)
    spacing_mm = vector(np.multiply(facts.grid.spacing_mm, [part[2] for part in facts.shown]))
    shown = Grid(shape, spacing_mm, facts.grid.crop(_shown(facts)).origin_mm)
    if smooth:
        values = Dose(np.where(levels == UNKNOWN, np.float32("nan"), levels), grid).on(shown)
        levels = np.nan_to_num(np.rint(values), nan=UNKNOWN).astype("<u2")
    else:  # the border holds for everything outside
        wider = Grid(
            tuple(size + 2 for size in grid.shape),
            grid.spacing_mm,
            vector(np.subtract(grid.origin_mm, grid.spacing_mm)),
        )
        levels = nearest(np.pad(levels, 1, constant_values=UNKNOWN), wider, shown)
    return _packed({"step": step, "unknown": UNKNOWN}, levels)


def for_browser(packed: bytes) -> HttpResponse:
    return HttpResponse(packed, content_type="application/octet-stream", headers={"Content-Encoding": "gzip"})
