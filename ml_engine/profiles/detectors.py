"""The detectors known at installation, and finding one by the name that a file gives it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ml_engine.formats.scans.model import CHAMBER, DIAMOND, DIODE, Scan

# Published Gaussian widths are 0.79 of the cavity radius against a diamond, and up to 0.88 against a diode.
SIGMA_PER_RADIUS = 0.81
# A name made only of these says what kind of detector it was, or nothing, but not which model.
_GENERAL_WORDS = {
    *("ion", "ionization", "ionisation", "ic", "chamber", "thimble", "cylindrical"),
    *("diode", "semiconductor", "photon", "electron", "diamond"),
    *("field", "detector", "default", "undefined", "unknown", "none", "other"),
}


@dataclass(frozen=True)
class Detector:
    name: str
    kind: str  # a detector class of ml_engine.formats.scans.model
    diameter_mm: float | None = None  # of the cavity
    length_mm: float | None = None
    sigma_mm: float | None = None  # of the Gaussian that blurs a diamond's profile most like it, if measured
    aliases: tuple[str, ...] = ()

    @property
    def blur_mm(self) -> float:
        return self.sigma_mm or SIGMA_PER_RADIUS * (self.diameter_mm or 0.0) / 2


CATALOGUE = (
    Detector("SNC 125c", CHAMBER, 4.75, 7.05, aliases=("125c",)),
    Detector("PTW 31021", CHAMBER, 4.8, 4.8, aliases=("31021", "Semiflex 3D")),
    Detector("PTW 31022", CHAMBER, 2.9, 2.9, aliases=("31022",)),
    Detector("PTW 31010", CHAMBER, 5.5, aliases=("31010",)),
    Detector("PTW 31013", CHAMBER, 5.5, aliases=("31013",)),
    Detector("PTW 31014", CHAMBER, 2.0, aliases=("31014",)),
    Detector("PTW 31015", CHAMBER, 2.9, aliases=("31015",)),
    Detector("PTW 31016", CHAMBER, 2.9, aliases=("31016",)),
    Detector("PTW 23343", CHAMBER, 5.3, aliases=("23343", "Classic Markus")),  # a disc that faces the beam
    Detector("IBA CC13", CHAMBER, 6.0, sigma_mm=2.36, aliases=("CC13",)),
    Detector("IBA CC01", CHAMBER, 2.0, aliases=("CC01",)),
    Detector("IBA CC04", CHAMBER, 4.0, aliases=("CC04",)),
    Detector("IBA CC08", CHAMBER, 6.0, aliases=("CC08",)),
    Detector("IBA FC65", CHAMBER, 6.2, aliases=("FC65",)),
    Detector("Exradin A16", CHAMBER, 2.4, aliases=("A16",)),
    Detector("Exradin A26", CHAMBER, 3.3, aliases=("A26",)),
    Detector("Exradin A1SL", CHAMBER, 4.0, aliases=("A1SL",)),
    Detector("Exradin A28", CHAMBER, 5.8, aliases=("A28",)),
    Detector("PTW 60019", DIAMOND, 2.2, aliases=("60019", "microDiamond")),
    Detector("SNC EDGE", DIODE, 0.8, aliases=("EDGE",)),
    Detector("PTW 60003", DIAMOND, aliases=("60003",)),
    Detector("PTW 60008", DIODE, aliases=("60008",)),
    Detector("PTW 60012", DIODE, aliases=("60012",)),
    Detector("PTW 60016", DIODE, aliases=("60016",)),
    Detector("PTW 60017", DIODE, aliases=("60017",)),
    Detector("PTW 60018", DIODE, aliases=("60018", "Diode SRS")),
    Detector("PTW 60022", DIODE, aliases=("60022", "microSilicon X")),
    Detector("PTW 60023", DIODE, aliases=("60023", "microSilicon")),
    Detector("IBA PFD", DIODE, aliases=("PFD",)),
    Detector("IBA EFD", DIODE, aliases=("EFD",)),
    Detector("IBA SFD", DIODE, aliases=("SFD",)),
    Detector("IBA Razor Diode", DIODE, aliases=("Razor Diode",)),
    Detector("Exradin D1H", DIODE, aliases=("D1H",)),
    Detector("Exradin D1V", DIODE, aliases=("D1V",)),
)


def extended_catalogue(own: Iterable[Detector]) -> list[Detector]:
    """With a clinic's own detectors. One with a built-in's name takes its place, and keeps its aliases."""
    entries = {entry.name.lower(): entry for entry in CATALOGUE}
    for entry in own:
        if built_in := entries.get(entry.name.lower()):
            aliases = tuple(dict.fromkeys((*built_in.aliases, *entry.aliases)))
            entry = replace(entry, aliases=aliases)
        entries[entry.name.lower()] = entry
    return [entries[name] for name in sorted(entries)]


def find_detector(name: str | None, catalogue: Iterable[Detector] = CATALOGUE) -> Detector | None:
    """The one detector whose name or alias stands whole in ``name``, ignoring case, spaces and hyphens."""
    words = _words(name or "")[:30]
    spans = {
        "".join(words[start:end]): set(range(start, end))
        for start in range(len(words))
        for end in range(start + 1, len(words) + 1)
    }
    matches = [
        (detector, spans[run])
        for detector in catalogue
        for alias in (detector.name, *detector.aliases)
        if (run := "".join(_words(alias))) in spans
    ]
    # A name inside a longer one, as microSilicon is inside microSilicon X, is not meant.
    found = {detector for detector, span in matches if not any(span < other for _, other in matches)}
    exact = {detector for detector in found if _words(detector.name) == words}
    return (exact or found).pop() if len(exact or found) == 1 else None


def names_a_model(name: str | None) -> bool:
    return not _GENERAL_WORDS.issuperset(_words(name or ""))


def with_detector(
    scan: Scan, stated: Detector | None, catalogue: Sequence[Detector] = CATALOGUE, overrule: bool = False
) -> Scan:
    """Give a scan the detector that a person states, unless its file names a model or another kind."""
    named = names_a_model(scan.detector) or find_detector(scan.detector, catalogue)
    if stated and (overrule or (not named and scan.detector_class in (None, stated.kind))):
        return replace(scan, detector=stated.name, detector_class=stated.kind)
    return scan


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.lower())
