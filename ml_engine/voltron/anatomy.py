"""A CT and its outlines as imported, before anyone has said which outline is what.

The grid is laid as the patient lies on the couch, so that gantry angles mean the same in every position.
Head first supine, that is DICOM's patient coordinates; otherwise two of the axes are reversed.
"""

import io
import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.voltron.case import Case, Goal, GoalKind, Role
from ml_engine.voltron.grid import Box, Grid, Vector, bounding_box, vector

FORMAT_VERSION = 1
# What (z, y, x) in patient coordinates is multiplied by, to lie on the couch and back again.
SIGNS = {"HFS": (1, 1, 1), "HFP": (1, -1, -1), "FFS": (-1, 1, -1), "FFP": (-1, -1, 1)}
POSITIONS = {
    "HFS": "head first supine",
    "HFP": "head first prone",
    "FFS": "feet first supine",
    "FFP": "feet first prone",
    "HFDL": "head first decubitus left",
    "HFDR": "head first decubitus right",
    "FFDL": "feet first decubitus left",
    "FFDR": "feet first decubitus right",
}


@dataclass(frozen=True, eq=False)
class Region:
    """One outline. Only the box around it is kept, since a structure set can hold a hundred."""

    name: str
    corner: tuple[int, ...]
    inside: np.ndarray  # bool
    kind: str = ""  # DICOM's interpreted type, such as PTV, ORGAN or EXTERNAL
    number: int | None = None  # by which a plan refers to it
    cut_off: bool = False  # it reaches past the CT
    # What a case archive states, and a structure set does not.
    role: Role | None = None
    prescription_gy: float | None = None
    priority: int | None = None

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
    isocentre_mm: Vector | None = None  # this and the goals come only from a case archive
    goals: tuple[Goal, ...] = ()

    @classmethod
    def of(cls, case: Case) -> "Anatomy":
        regions = tuple(
            Region.of(s.name, s.mask, role=s.role, prescription_gy=s.prescription_gy, priority=s.priority)
            for s in case.structures
        )
        return cls(case.hu, case.grid, regions, isocentre_mm=case.isocentre_mm, goals=case.goals)

    def volume_cc(self, region: Region) -> float:
        return int(np.count_nonzero(region.inside)) * math.prod(self.grid.spacing_mm) / 1000

    def to_bytes(self) -> bytes:
        facts = {
            "grid": asdict(self.grid),
            "regions": [{k: v for k, v in vars(each).items() if k != "inside"} for each in self.regions],
            "goals": [asdict(goal) for goal in self.goals],
            **{key: getattr(self, key) for key in ("position", "identity", "notes", "isocentre_mm")},
        }
        masks: dict[str, Any] = {f"region_{n}": each.inside for n, each in enumerate(self.regions)}
        np.savez(data := io.BytesIO(), version=FORMAT_VERSION, facts=json.dumps(facts), hu=self.hu, **masks)
        return data.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Anatomy":
        """Only for what ``to_bytes`` wrote."""
        arrays = np.load(io.BytesIO(data))
        if arrays["version"] > FORMAT_VERSION:
            raise InputError("the case needs a later release of the platform")
        facts = json.loads(arrays["facts"].item())
        regions = tuple(
            Region(**each | {"role": each["role"] and Role(each["role"])}, inside=arrays[f"region_{n}"])
            for n, each in enumerate(facts["regions"])
        )
        return cls(
            arrays["hu"],
            grid_from_json(facts["grid"]),
            regions,
            facts["position"],
            facts["identity"],
            tuple(facts["notes"]),
            facts["isocentre_mm"] and vector(facts["isocentre_mm"]),
            tuple(Goal(**goal | {"kind": GoalKind(goal["kind"])}) for goal in facts["goals"]),
        )


def grid_from_json(grid: dict[str, Any]) -> Grid:
    return Grid(tuple(grid["shape"]), vector(grid["spacing_mm"]), vector(grid["origin_mm"]))


def signs_of(position: str) -> np.ndarray:
    if position not in SIGNS:
        named = f"{position} ({POSITIONS[position]})" if position in POSITIONS else position or "not stated"
        raise InputError(f"the patient position is {named}; the model covers {', '.join(SIGNS)}")
    return np.array(SIGNS[position])


def turned(values: np.ndarray, grid: Grid, position: str) -> tuple[np.ndarray, Grid]:
    """A volume on the couch in patient coordinates, or the reverse. Both grids ascend along every axis."""
    signs = signs_of(position)
    origin_mm = [(sign * grid.axis_mm(axis)).min() for axis, sign in enumerate(signs)]
    flipped = np.flip(values, tuple(np.flatnonzero(signs < 0)))
    return flipped, Grid(grid.shape, grid.spacing_mm, vector(origin_mm))
