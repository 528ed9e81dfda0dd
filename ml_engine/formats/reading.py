"""Read a delivery log or an RT Plan, from a path or from bytes."""

import os
import time
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from ml_engine.delivery.mlc import mlc_key
from ml_engine.delivery.model import MachineLog, RTPlan
from ml_engine.errors import InputError
from ml_engine.formats.log_files import group_log_files
from ml_engine.formats.packing import by_decompressed_name, decompress, decompressed_name

# A trajectory log stops recording at about 67 MB.
MAX_LOG_OR_PLAN_BYTES = 128 * 2**20
DYNALOG_LEAF_SCALE = 1.96078


def parse_log(
    files: Mapping[str, bytes], *, mlc: str | None = None, leaf_scale: float = DYNALOG_LEAF_SCALE
) -> MachineLog:
    """Read the files of one log, by name. ``mlc`` and ``leaf_scale`` serve Dynalogs only."""
    groups = group_log_files(files)
    if not groups:
        raise InputError("not a delivery log: expected a .bin, .dlg or .trf file")
    if len(groups) > 1:
        raise InputError("these files do not belong to one log")
    (group,) = groups
    if group.waiting:
        raise InputError(group.waiting)
    contents = [files[name] for name in group.names]
    _check_size(max(map(len, contents)))
    if not contents[0]:
        raise InputError("the file is empty")
    name = group.names[0].rpartition("/")[2]
    if group.format == "trajectory":
        from ml_engine.formats.trajectory import parse_trajectory

        return parse_trajectory(name, *contents)
    if group.format == "trf":
        from ml_engine.formats.trf import parse_trf

        return parse_trf(contents[0])
    if len(contents) == 1:
        raise InputError("a Dynalog's name must start with its bank, A or B")
    from ml_engine.formats.dynalog import parse_dynalog

    return parse_dynalog(name, contents[0], contents[1], mlc_key(mlc) if mlc else "", leaf_scale)


def read_log(
    path: str | os.PathLike[str], *, mlc: str | None = None, leaf_scale: float = DYNALOG_LEAF_SCALE
) -> MachineLog:
    """Read the log that this file is part of, with its sidecar or partner from the same folder.

    Either may be compressed, as in ``log.bin.gz``.
    """
    path = Path(path)
    data = _read(path)
    changed = path.parent.stat().st_mtime
    # A folder is listed once for all its logs, unless it changed so lately that its time may not show more.
    listing = _logs_in if time.time() - changed > 5 else _logs_in.__wrapped__
    names = listing(path.parent.resolve(), changed).get(path.name, (path.name,))
    files = {
        decompressed_name(name): decompress(name, data if name == path.name else _read(path.with_name(name)))
        for name in names
    }
    return parse_log(files, mlc=mlc, leaf_scale=leaf_scale)


@lru_cache(maxsize=4)
def _logs_in(folder: Path, changed: float) -> dict[str, tuple[str, ...]]:
    on_disk = by_decompressed_name(path.name for path in folder.iterdir())
    groups = [tuple(on_disk[name] for name in group.names) for group in group_log_files(on_disk)]
    return {name: names for names in groups for name in names}


def parse_plan(data: bytes) -> RTPlan:
    from ml_engine.formats.dicom import open_dicom
    from ml_engine.formats.rtplan import plan_from_dataset

    with open_dicom(data, max_bytes=MAX_LOG_OR_PLAN_BYTES, pixels=False) as dataset:
        return plan_from_dataset(dataset)


def read_plan(path: str | os.PathLike[str]) -> RTPlan:
    return parse_plan(_read(Path(path)))


def _read(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    return path.read_bytes()


def _check_size(size: int) -> None:
    if size > MAX_LOG_OR_PLAN_BYTES:
        raise InputError(f"the file is larger than {MAX_LOG_OR_PLAN_BYTES // 2**20} MB")
