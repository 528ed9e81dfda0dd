"""Tells which files belong together, and which importer takes them."""

from collections.abc import Collection, Iterable

from apps.intake.importers import IMPORTERS
from apps.intake.importers.base import Candidate
from apps.intake.models import Arrival
from ml_engine.formats.packing import by_decompressed_name, is_packed

MAX_FILE_BYTES = 256 * 2**20
SNIFF_BYTES = 32 * 2**20  # a workbook can only be told whole
TOO_LARGE = f"it is larger than {MAX_FILE_BYTES >> 20} MB"
HIDDEN = "its name starts with a dot"


def group_files(names: Iterable[str]) -> list[tuple[str, ...]]:
    """Group the names that belong together, compressed or not. Every name appears once.

    Lone files come first, so that a plan is usually there when its logs are read.
    """
    names = sorted(names)
    ungrouped = by_decompressed_name(names)
    groups: list[tuple[str, ...]] = []
    for importer in IMPORTERS:
        groups += sorted(tuple(map(ungrouped.pop, group)) for group in importer.groups(sorted(ungrouped)))
    grouped = {name for group in groups for name in group}
    return [(name,) for name in names if name not in grouped] + groups


def is_hidden(name: str) -> bool:
    """Whether the name starts with a dot, as macOS's "._" twins and the drafts of copying tools do."""
    return name.rstrip("/").rpartition("/")[2].startswith(".")


def kind_of(candidate: Candidate) -> str:
    """The kind of the first importer that takes the file, or else packed or unknown."""
    if any(map(is_packed, candidate.names)):
        return Arrival.PACKED
    asked = [] if is_hidden(candidate.names[0]) else IMPORTERS
    return next((importer.kind for importer in asked if importer.takes(candidate)), Arrival.UNKNOWN)


def why_unknown(name: str) -> str:
    """Why no importer takes a file of this name."""
    *others, last = (importer.description for importer in IMPORTERS)
    return HIDDEN if is_hidden(name) else f"it is not {', '.join(others)} or {last}"


def kind_labels() -> dict[str, str]:
    own = {Arrival.PACKED: "Compressed or zipped", Arrival.UNKNOWN: "Unknown"}
    return {importer.kind: importer.label for importer in IMPORTERS} | own


def storable(name: str) -> str:
    """A file name that PostgreSQL accepts, even if the file system's is not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def unused_name(name: str, taken: Collection[str]) -> str:
    """A name that is not taken. A name that comes twice gets a numbered subfolder, and keeps its ending."""
    folder, slash, base = name.rpartition("/")
    number = len(taken)
    while name in taken:
        number += 1
        name = f"{folder}{slash}{number}/{base}"
    return name
