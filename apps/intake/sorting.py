"""Tells what files are, and which of them belong together."""

from collections.abc import Iterable
from dataclasses import dataclass

from apps.intake.models import Arrival
from ml_engine.formats import group_log_files

MAX_FILE_BYTES = 256 * 2**20
SNIFF_BYTES = 32 * 2**20  # a workbook can only be told whole
SCAN_SUFFIXES = (".mcc", ".rfb", ".snctxt")
TOO_LARGE = f"it is larger than {MAX_FILE_BYTES >> 20} MB"


@dataclass(frozen=True)
class Parcel:
    names: tuple[str, ...]
    is_log: bool


def parcels(names: Iterable[str]) -> list[Parcel]:
    """Other files before logs, so that a plan is usually there when its logs are read."""
    names = sorted(names)
    logs = sorted(group.names for group in group_log_files(names))
    in_logs = {name for group in logs for name in group}
    others = [Parcel((name,), is_log=False) for name in names if name not in in_logs]
    return others + [Parcel(group, is_log=True) for group in logs]


def kind_of(name: str, data: bytes) -> Arrival.Kind:
    """Of a file that is no part of a log, from its first SNIFF_BYTES."""
    from ml_engine.formats.scans import is_scan_file

    if data[128:132] == b"DICM" or data[:2] in (b"\x02\x00", b"\x08\x00") or name.lower().endswith(".dcm"):
        return Arrival.Kind.DICOM
    # By its name too, so that a damaged scan file is rejected rather than passed over.
    return (
        Arrival.Kind.SCAN
        if name.lower().endswith(SCAN_SUFFIXES) or is_scan_file(data)
        else Arrival.Kind.UNKNOWN
    )


def storable(name: str) -> str:
    """A file name that PostgreSQL accepts, even if the file system's is not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
