"""A CT and its structures, before anyone has said which structure is what."""

import io
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.contours import Contours
from ml_engine.patient.grid import Box, Grid, bounding_box, vector

ANATOMY_VERSION = 2  # version 1 has no contours
MAX_EXTENT_MM = 2500.0
SPACING_RANGE_MM = (0.2, 10.0)
SKIN_HU = -400
_REGION_FACTS = ("name", "corner", "kind", "number", "cut_off", "density")


@dataclass(frozen=True)
class Scanner:
    """The scanner and tube voltage of a CT, which decide its calibration."""

    manufacturer: str = ""
    model: str = ""
    station: str = ""
    serial: str = ""
    kvp: float | None = None

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.manufacturer, self.model, self.station, self.serial)))


@dataclass(frozen=True, eq=False)
class Region:
    """One structure. Only the box around its voxels is kept, since a structure set can hold a hundred."""

    name: str
    corner: tuple[int, ...]
    inside: np.ndarray  # bool
    kind: str = ""  # DICOM's interpreted type, such as PTV, ORGAN or EXTERNAL
    number: int | None = None  # by which a plan refers to it
    cut_off: bool = False  # it reaches past the CT
    contours: Contours | None = None  # none when it was only ever a mask
    density: float | None = None  # the relative electron density that the structure set gives it

    @classmethod
    def of(cls, name: str, mask: np.ndarray, **facts: Any) -> "Region":
        box = bounding_box(mask) if mask.any() else (slice(0, 0),) * 3
        return cls(name, tuple(part.start for part in box), mask[box].copy(), **facts)

    @property
    def box(self) -> Box:
        return tuple(slice(at, at + size) for at, size in zip(self.corner, self.inside.shape, strict=True))

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        mask = np.zeros(shape, bool)
        mask[self.box] = self.inside
        return mask


@dataclass(frozen=True, eq=False)
class Anatomy:
    hu: np.ndarray
    grid: Grid
    regions: tuple[Region, ...]
    position: str = "HFS"
    identity: dict[str, str] = field(default_factory=dict)  # the DICOM elements that an export repeats
    notes: tuple[str, ...] = ()  # what the import changed or left out
    # None for a case archive, and where an earlier release read neither it nor the regions' densities.
    scanner: Scanner | None = None

    def volume_cc(self, region: Region) -> float:
        """The volume inside its contours, or by counting voxels if it has none."""
        if region.contours:
            return region.contours.volume_cc
        return int(np.count_nonzero(region.inside)) * math.prod(self.grid.spacing_mm) / 1000

    def to_bytes(self) -> bytes:
        facts = {
            "grid": asdict(self.grid),
            "regions": [{key: getattr(each, key) for key in _REGION_FACTS} for each in self.regions],
            **{key: getattr(self, key) for key in ("position", "identity", "notes")},
            "scanner": self.scanner and asdict(self.scanner),
        }
        arrays: dict[str, Any] = {"version": ANATOMY_VERSION, "facts": json.dumps(facts), "hu": self.hu}
        for n, each in enumerate(self.regions):
            arrays[f"region_{n}"] = each.inside
            if each.contours:
                arrays |= {f"slabs_{n}": each.contours.slabs_mm, f"edges_{n}": each.contours.edges}
        np.savez(data := io.BytesIO(), **arrays)
        return data.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Anatomy":
        """Read what ``to_bytes`` wrote. It is not for files from outside."""
        arrays = np.load(io.BytesIO(data))
        if arrays["version"] > ANATOMY_VERSION:
            raise InputError("the case needs a later release of the platform")
        facts = json.loads(arrays["facts"].item())
        regions = tuple(
            Region(
                **{key: each[key] for key in _REGION_FACTS if key in each},  # each release stored its own
                inside=arrays[f"region_{n}"],
                contours=Contours(arrays[f"slabs_{n}"], arrays[f"edges_{n}"])
                if f"slabs_{n}" in arrays
                else None,
            )
            for n, each in enumerate(facts["regions"])
        )
        hu = arrays["hu"]
        grid = Grid(hu.shape, vector(facts["grid"]["spacing_mm"]), vector(facts["grid"]["origin_mm"]))
        scanner = Scanner(**facts["scanner"]) if facts.get("scanner") else None
        return cls(hu, grid, regions, facts["position"], facts["identity"], tuple(facts["notes"]), scanner)


def outline_body(hu: np.ndarray) -> np.ndarray:
    """The largest connected part denser than lung, with each slice's holes filled."""
    from scipy import ndimage

    labels, count = ndimage.label(hu > SKIN_HU)
    if not count:
        raise InputError("the CT shows nothing but air")
    largest = labels == np.bincount(labels.ravel())[1:].argmax() + 1
    return np.stack([ndimage.binary_fill_holes(plane) for plane in largest])


def unused_name(name: str, regions: Iterable[Region]) -> str:
    """The name, with a number after it if one of the regions has it already."""
    taken = {region.name for region in regions}
    names = (name, *(f"{name} ({count})" for count in range(2, len(taken) + 2)))
    return next(each for each in names if each not in taken)
