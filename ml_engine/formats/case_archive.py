"""Cases and their plans as NumPy ``.npz`` archives. docs/dose-model.md lists the arrays."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.anatomy import outline_body
from ml_engine.patient.grid import vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import Goal, GoalKind, PlanningCase, ReferencePlan, Structure
from ml_engine.planning.dvh_goals import parse_goal
from ml_engine.planning.fields import Field, Geometry, geometry_from
from ml_engine.planning.goals import default_goals
from ml_engine.planning.notation import parse_fields, written
from ml_engine.planning.resolution import with_goals

ARCHIVE_VERSION = 1
MAX_ARCHIVE_VOXELS = 512 * 512 * 600
MAX_ARCHIVE_BYTES = 3 * 2**30
MAX_STRUCTURES = 200
MAX_TABLE_BYTES = 2**20
BODY_NAMES = {"body", "external", "patient", "outer contour"}
OBJECTIVES = {
    GoalKind.DEVIATION: ("Squared Deviation", "d_ref"),
    GoalKind.OVERDOSE: ("Squared Overdosing", "d_max"),
}


class _Arrays:
    """An archive's arrays, each unpacked only after its header has passed the limits."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.names = {name.removesuffix(".npy") for name in archive.namelist()}
        if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
            raise InputError(f"the archive unpacks to more than {MAX_ARCHIVE_BYTES // 2**30} GiB")

    def read(self, name: str, volume: bool = False) -> np.ndarray:
        if name not in self.names:
            raise InputError(f"the archive has no array named {name}")
        with self.archive.open(f"{name}.npy") as stream:
            npy = np.lib.format
            short = npy.read_magic(stream) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(stream)
            count = math.prod(shape)
            if volume and (len(shape) != 3 or dtype.kind not in "biuf"):
                raise InputError(f"array {name} is not a volume of numbers")
            if count > MAX_ARCHIVE_VOXELS if volume else count * max(dtype.itemsize, 1) > MAX_TABLE_BYTES:
                raise InputError(f"array {name} is too large")
            if count * dtype.itemsize > self.archive.getinfo(f"{name}.npy").file_size:
                raise InputError(f"array {name} is cut short")
            stream.seek(0)
            array = npy.read_array(stream, allow_pickle=False)
        if volume and dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"array {name} holds values that are not numbers")
        return np.ascontiguousarray(array) if volume else array


@contextmanager
def _opened(source: Path | bytes) -> Iterator[_Arrays]:
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream:
        try:
            arrays = _Arrays(zipfile.ZipFile(stream))
            if "format_version" in arrays.names and arrays.read("format_version") > ARCHIVE_VERSION:
                raise InputError("the archive needs a later release of the platform")
            yield arrays
        except InputError:
            raise
        except Exception as error:  # zipfile, zlib, NumPy and json each have errors of their own
            raise InputError(f"not a readable .npz archive ({type(error).__name__})") from error


def read_case(source: Path | bytes) -> PlanningCase:
    """Read a case archive. Without goals in it the case gets the defaults; without a body, one is outlined."""
    with _opened(source) as arrays:
        hu = arrays.read("hu", volume=True)
        if hu.dtype != np.int16:
            hu = np.rint(hu.astype(np.float32)).clip(-(2**15), 2**15 - 1).astype(np.int16)
        structures = _structures(arrays)
        listed = (
            json.loads(arrays.read("objectives_json").item()) if "objectives_json" in arrays.names else []
        )
        goals = tuple(map(_goal, listed))
        if not any(each.role == RoiRole.BODY for each in structures):
            structures += (Structure("BODY", RoiRole.BODY, outline_body(hu)),)
            goals += default_goals(structures)[-1:] if goals else ()
        spacing, origin, isocentre = (
            vector(arrays.read(name)) for name in ("spacing_mm", "origin_mm", "isocentre_mm")
        )
        case = PlanningCase(hu, spacing, origin, isocentre, structures, goals or default_goals(structures))
        lines = arrays.read("dvh_goals").tolist() if "dvh_goals" in arrays.names else []
        return with_goals(case, map(parse_goal, lines)) if lines else case


def _structures(arrays: _Arrays) -> tuple[Structure, ...]:
    keys = ("structure_names", "structure_types", "overlap_priority", "prescription_gy")
    columns = [arrays.read(key).tolist() for key in keys]
    if len({len(column) for column in columns}) != 1:
        raise InputError(f"{', '.join(keys)} must have the same length")
    if len(columns[0]) > MAX_STRUCTURES:
        raise InputError(f"the archive has more than {MAX_STRUCTURES} structures")
    if len(set(columns[0])) != len(columns[0]):
        raise InputError("two structures have the same name")
    bodies = arrays.read("body_names").tolist() if "body_names" in arrays.names else None
    structures = []
    for name, kind, priority, prescription_gy in zip(*columns, strict=True):
        if kind.upper() not in ("TARGET", "OAR"):
            raise InputError(f"structure {name} is typed {kind}, not TARGET or OAR")
        mask = arrays.read(f"mask_{name}", volume=True).astype(bool, copy=False)
        if kind.upper() == "TARGET":
            structures.append(Structure(name, RoiRole.TARGET, mask, float(prescription_gy), int(priority)))
        else:
            is_body = name.lower() in BODY_NAMES if bodies is None else name in bodies
            structures.append(
                Structure(name, RoiRole.BODY if is_body else RoiRole.OAR, mask, None, int(priority))
            )
    return tuple(structures)


def _goal(entry: dict) -> Goal:
    for kind, (name, parameter) in OBJECTIVES.items():
        if entry["name"] == name:
            dose_gy = float(entry["parameters"][parameter])
            return Goal(entry["structure"], kind, dose_gy, float(entry["penalty"]))
    raise InputError(f"the model has no goal of the kind {entry['name']}")


def read_reference_plan(source: Path | bytes, case: PlanningCase) -> ReferencePlan:
    """Read a plan archive, whose dose must be on the case's grid."""
    with _opened(source) as arrays:
        fields = _fields(arrays)
        dose_gy = arrays.read("dose_gy", volume=True).astype(np.float32)
        if dose_gy.shape != case.hu.shape:
            raise InputError("the dose is not on the case's grid")
        return ReferencePlan(fields, dose_gy)


def _fields(arrays: _Arrays) -> Geometry:
    if "fields" in arrays.names:
        return parse_fields(arrays.read("fields").item())
    gantry_deg = arrays.read("gantry_angles_deg").tolist()
    couch_deg = arrays.read("couch_angles_deg").tolist() if "couch_angles_deg" in arrays.names else []
    if any(couch_deg) and len(couch_deg) != len(gantry_deg):
        raise InputError("couch_angles_deg must have one angle for each of gantry_angles_deg")
    pairs = zip(gantry_deg, couch_deg if any(couch_deg) else repeat(0), strict=False)
    return geometry_from(Field(gantry, couch_deg=couch) for gantry, couch in pairs)


def plan_paths(folder: Path) -> dict[Path, list[Path]]:
    """Each case ``NAME.npz`` in a folder that has plans ``NAME_C<k>.npz``, with those plans."""
    found: dict[Path, list[Path]] = {}
    for plan in sorted(folder.glob("*_C[0-9]*.npz")):
        found.setdefault(plan.with_stem(plan.stem.rpartition("_C")[0]), []).append(plan)
    if not found:
        raise InputError("the folder holds no plan named NAME_C<k>.npz")
    return found


def write_case(case: PlanningCase) -> bytes:
    structures = case.structures
    ranks = sorted({each.rank for each in structures})
    objectives = [
        {
            "structure": goal.structure,
            "name": OBJECTIVES[goal.kind][0],
            "penalty": float(goal.penalty),
            "parameters": {OBJECTIVES[goal.kind][1]: float(goal.dose_gy)},
        }
        for goal in case.goals
    ]
    return _packed(
        {
            "hu": case.hu,
            "spacing_mm": case.spacing_mm,
            "origin_mm": case.origin_mm,
            "isocentre_mm": case.isocentre_mm,
            "structure_names": [each.name for each in structures],
            "structure_types": ["TARGET" if each.role == RoiRole.TARGET else "OAR" for each in structures],
            "body_names": [each.name for each in structures if each.role == RoiRole.BODY],
            "overlap_priority": [ranks.index(each.rank) + 1 for each in structures],
            "prescription_gy": [each.prescription_gy or math.nan for each in structures],
            "objectives_json": json.dumps(objectives),
            **({"dvh_goals": lines} if (lines := list(map(str, case.written_goals))) else {}),
            **{f"mask_{each.name}": each.mask for each in structures},
        }
    )


def write_reference_plan(plan: ReferencePlan) -> bytes:
    if plan.fields == tuple(map(Field, plan.gantry_deg)):
        return _packed({"dose_gy": plan.dose_gy, "gantry_angles_deg": plan.gantry_deg})
    return _packed({"dose_gy": plan.dose_gy, "fields": written(plan.fields)})


def _packed(arrays: Mapping[str, "np.typing.ArrayLike"]) -> bytes:
    # Members carry no date, so the same case always gives the same bytes.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, value in {"format_version": ARCHIVE_VERSION, **arrays}.items():
            with archive.open(f"{name}.npy", "w") as stream:
                np.lib.format.write_array(stream, np.asarray(value), allow_pickle=False)
    return buffer.getvalue()
