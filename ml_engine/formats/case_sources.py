"""The files of a case, from a folder or a zip, and a case read from either or from an archive."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ml_engine.delivery.outline import PlanOutline
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case
from ml_engine.formats.checks import clean_text
from ml_engine.formats.dicom import MAX_DICOM_BYTES, open_dicom
from ml_engine.formats.dicom_headers import DicomHeader, NotOfACase, belongs, identify, slices_for
from ml_engine.formats.packing import zip_members
from ml_engine.formats.rtdose import MARK, is_prediction, read_dose
from ml_engine.formats.rtplan_outline import parse_outline
from ml_engine.formats.rtstruct import read_anatomy
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.dose import Dose
from ml_engine.patient.grid import Grid
from ml_engine.patient.positions import turned
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Geometry, gantry_angles
from ml_engine.planning.notation import written
from ml_engine.progress import Progress, silent

MAX_CASE_FILES = 10_000
Readers = dict[str, Callable[[], bytes]]  # by file name; a CT is too large to hold twice


@dataclass(frozen=True, eq=False)
class ImportedCase:
    """A patient's anatomy, with their RT Plans and RT Doses, which are read only when asked for."""

    anatomy: Anatomy
    scanned: Grid  # the CT's own grid, which is the anatomy's unless that was averaged
    related: dict[DicomHeader, str] = field(default_factory=dict)  # with their files' names
    readers: Readers = field(default_factory=dict)
    archived: PlanningCase | None = None  # if it came from a case archive, which also states goals

    def plans(self) -> list[PlanOutline]:
        plans = []
        for header, name in self.related.items():
            if header.modality == "RTPLAN":
                with naming(name):
                    plans.append(parse_outline(self.readers[name]()))
        return plans

    def planned_dose(self, file_name: str = "") -> Dose:
        """The one dose of a whole plan. ``file_name`` chooses among several."""
        doses, refusals = {}, []
        plans = {header.uid: name for header, name in self.related.items() if header.modality == "RTPLAN"}
        for header, name in self.related.items():
            if header.modality == "RTDOSE" and file_name in ("", name, Path(name).name):
                groups = None
                with suppress(KeyError, InputError):  # a dose can be read without its plan
                    groups = parse_outline(self.readers[plans[header.refers_to]]()).fraction_groups
                try:
                    doses[name] = read_dose(self.readers[name](), self.anatomy.position, groups)
                except InputError as error:
                    refusals.append(f"{Path(name).name}: {error}")
        if len(doses) > 1:
            raise InputError(f"choose one of the doses: {', '.join(doses)}")
        if not doses:
            raise InputError(
                refusals[0] if refusals else "no RT Dose fits the structure set's patient and frame"
            )
        return doses.popitem()[1]


def is_zip(start: bytes) -> bool:
    return start[:2] == b"PK" and start[128:132] != b"DICM"


def archive_kind(stream: IO[bytes]) -> str:
    """What a zip is: "case", "plan" or "prediction" for one of the ``.npz`` archives, and else "zip"."""
    names = {name for name, _ in zip_members(stream, MAX_DICOM_BYTES)}
    kinds = {"prediction.npy": "prediction", "hu.npy": "case", "dose_gy.npy": "plan"}
    return next((kind for name, kind in kinds.items() if name in names), "zip")


def zip_readers(stream: IO[bytes] | Path) -> Readers:
    """A function that reads each member of a zip, by name. Nothing is written to disk."""
    if len(members := zip_members(stream, MAX_DICOM_BYTES)) > MAX_CASE_FILES:
        raise InputError(f"the zip holds more than {MAX_CASE_FILES:,} files")
    return {clean_text(name, 1000): read for name, read in members}


def folder_readers(folder: Path) -> Readers:
    def read(path: Path) -> bytes:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, MAX_DICOM_BYTES + 1))

    readers: Readers = {}
    for parent, _, names in os.walk(folder):
        paths = (Path(parent, name) for name in names)
        readers |= {str(path.relative_to(folder)): partial(read, path) for path in paths if path.is_file()}
        if len(readers) > MAX_CASE_FILES:
            raise InputError(f"the folder holds more than {MAX_CASE_FILES:,} files")
    return readers


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the file's name before any error. A file of another kind is passed over."""
    try:
        yield
    except NotOfACase:
        pass
    except InputError as error:
        raise InputError(f"{Path(name).name}: {error}") from None


def headers_of(readers: Readers) -> dict[DicomHeader, str]:
    """What each file of a case is, with its name."""
    names: dict[DicomHeader, str] = {}
    for name in sorted(readers):
        with naming(name):
            names[identify(readers[name]())] = name
    return names


def read_dicom_case(readers: Readers, structure_set: str = "", progress: Progress = silent) -> ImportedCase:
    """Read a structure set and its CT. ``structure_set`` is a label or file name, to choose among several."""
    names = headers_of(readers)
    sets = [header for header in names if header.modality == "RTSTRUCT"]
    chosen = [header for header in sets if structure_set in ("", header.label, Path(names[header]).name)]
    if not sets:
        raise InputError("there is no RT Structure Set" if names else "there is no CT or DICOM RT file")
    if len(chosen) != 1:
        listed = ", ".join(Path(names[header]).name for header in sets)
        raise InputError(f"choose one of the structure sets: {listed}")
    slices = slices_for(chosen[0], names)
    files = (readers[names[header]]() for header in slices)
    anatomy, ct = read_anatomy(readers[names[chosen[0]]](), files, len(slices), progress)
    related = {header: name for header, name in names.items() if belongs(header, chosen[0])}
    return ImportedCase(anatomy, ct.scanned, related, readers)


def load_case(path: Path, structure_set: str = "", progress: Progress = silent) -> ImportedCase:
    """Read a case from a DICOM folder, a zip of one, or a case archive."""
    if path.is_dir():
        return read_dicom_case(folder_readers(path), structure_set, progress)
    with path.open("rb") as stream:
        if not is_zip(stream.read(132)):
            raise InputError("not a DICOM folder, a zip of one or a case archive")
        kind = archive_kind(stream)
    if kind == "zip":
        return read_dicom_case(zip_readers(path), structure_set, progress)
    if kind != "case":
        raise InputError("the archive holds a dose, not a case")
    case = read_case(path)
    return ImportedCase(case.anatomy, case.grid, archived=case)


def write_prediction_archive(
    dose_gy: np.ndarray,
    grid: Grid,
    position: str,
    *,
    fields: Geometry,
    model: str,
    scale: float = 1.0,
    spread_gy: np.ndarray | None = None,
) -> bytes:
    """Write a predicted dose as an ``.npz``: like an RT Dose, in patient coordinates with axes ascending."""
    spread: dict[str, Any] = {} if spread_gy is None else {"spread_gy": turned(spread_gy, grid, position)[0]}
    dose_gy, grid = turned(dose_gy, grid, position)
    np.savez_compressed(
        data := io.BytesIO(),
        format_version=1,
        dose_gy=dose_gy,
        spacing_mm=grid.spacing_mm,
        origin_mm=grid.origin_mm,
        gantry_angles_deg=gantry_angles(fields),
        fields=written(fields, position),
        scale_factor=scale,
        prediction=MARK,
        model=model,
        **spread,
    )
    return data.getvalue()


def holds_prediction(data: bytes) -> bool:
    """Whether a file is a predicted dose that this platform wrote."""
    try:
        if is_zip(data):
            return archive_kind(io.BytesIO(data)) == "prediction"
        with open_dicom(data, pixels=False) as dataset:
            return is_prediction(dataset)
    except InputError:
        return False
