"""The detectors known at installation, and finding one by the name that a file gives it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ml_engine.formats.scans.model import CHAMBER, DIAMOND, DIODE, BeamScan

# Published Gaussian widths are 0.79 of the cavity radius against a diamond, and up to 0.88 against a diode.
SIGMA_PER_RADIUS = 0.81
# A name made only of these says what kind of detector it was, or nothing, but not which model.
_GENERAL_WORDS = {
    *("ion", "ionization", "ionisation", "ic", "chamber", "thimble", "cylindrical"),
    *("diode", "semiconductor", "photon", "electron", "diamond"),
    *("field", "detector", "default", "undefined", "unknown", "none", "other"),
}


@dataclass(frozen=True)
class DetectorSpec:
    name: str
    kind: str  # a detector class of ml_engine.formats.scans.model
    diameter_mm: float | None = None  # of the cavity
    length_mm: float | None = None
    sigma_mm: float | None = None  # of the Gaussian that blurs a diamond's profile most like it, if measured
    aliases: tuple[str, ...] = ()

    @property
    def blur_mm(self) -> float:
        """The σ of its blur: as measured, or else estimated from the cavity's radius."""
        return self.sigma_mm or SIGMA_PER_RADIUS * (self.diameter_mm or 0.0) / 2


CATALOGUE = (
    DetectorSpec("SNC 125c", CHAMBER, 4.75, 7.05, aliases=("125c",)),
    DetectorSpec("PTW 31021", CHAMBER, 4.8, 4.8, aliases=("31021", "Semiflex 3D")),
    DetectorSpec("PTW 31022", CHAMBER, 2.9, 2.9, aliases=("31022",)),
    DetectorSpec("PTW 31010", CHAMBER, 5.5, aliases=("31010",)),
    DetectorSpec("PTW 31013", CHAMBER, 5.5, aliases=("31013",)),
    DetectorSpec("PTW 31014", CHAMBER, 2.0, aliases=("31014",)),
    DetectorSpec("PTW 31015", CHAMBER, 2.9, aliases=("31015",)),
    DetectorSpec("PTW 31016", CHAMBER, 2.9, aliases=("31016",)),
    DetectorSpec(
        "PTW 23343", CHAMBER, 5.3, aliases=("23343", "Classic Markus")
    ),  # a disc that faces the beam
    DetectorSpec("IBA CC13", CHAMBER, 6.0, sigma_mm=2.36, aliases=("CC13",)),
    DetectorSpec("IBA CC01", CHAMBER, 2.0, aliases=("CC01",)),
    DetectorSpec("IBA CC04", CHAMBER, 4.0, aliases=("CC04",)),
    DetectorSpec("IBA CC08", CHAMBER, 6.0, aliases=("CC08",)),
    DetectorSpec("IBA FC65", CHAMBER, 6.2, aliases=("FC65",)),
    DetectorSpec("Exradin A16", CHAMBER, 2.4, aliases=("A16",)),
    DetectorSpec("Exradin A26", CHAMBER, 3.3, aliases=("A26",)),
    DetectorSpec("Exradin A1SL", CHAMBER, 4.0, aliases=("A1SL",)),
    DetectorSpec("Exradin A28", CHAMBER, 5.8, aliases=("A28",)),
    DetectorSpec("PTW 60019", DIAMOND, 2.2, aliases=("60019", "microDiamond")),
    DetectorSpec("SNC EDGE", DIODE, 0.8, aliases=("EDGE",)),
    DetectorSpec("PTW 60003", DIAMOND, aliases=("60003",)),
    DetectorSpec("PTW 60008", DIODE, aliases=("60008",)),
    DetectorSpec("PTW 60012", DIODE, aliases=("60012",)),
    DetectorSpec("PTW 60016", DIODE, aliases=("60016",)),
    DetectorSpec("PTW 60017", DIODE, aliases=("60017",)),
    DetectorSpec("PTW 60018", DIODE, aliases=("60018", "Diode SRS")),
    DetectorSpec("PTW 60022", DIODE, aliases=("60022", "microSilicon X")),
    DetectorSpec("PTW 60023", DIODE, aliases=("60023", "microSilicon")),
    DetectorSpec("IBA PFD", DIODE, aliases=("PFD",)),
    DetectorSpec("IBA EFD", DIODE, aliases=("EFD",)),
    DetectorSpec("IBA SFD", DIODE, aliases=("SFD",)),
    DetectorSpec("IBA Razor Diode", DIODE, aliases=("Razor Diode",)),
    DetectorSpec("Exradin D1H", DIODE, aliases=("D1H",)),
    DetectorSpec("Exradin D1V", DIODE, aliases=("D1V",)),
)


def extended_catalogue(own: Iterable[DetectorSpec]) -> list[DetectorSpec]:
    """The catalogue with a clinic's own detectors. One with a built-in's name replaces it, keeping its aliases."""
    entries = {entry.name.lower(): entry for entry in CATALOGUE}
    for entry in own:
        if built_in := entries.get(entry.name.lower()):
            aliases = tuple(dict.fromkeys((*built_in.aliases, *entry.aliases)))
            entry = replace(entry, aliases=aliases)
        entries[entry.name.lower()] = entry
    return [entries[name] for name in sorted(entries)]


def find_detector(name: str | None, catalogue: Iterable[DetectorSpec] = CATALOGUE) -> DetectorSpec | None:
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
    """Whether a detector's name says more than its kind, as "CC13" does and "ion chamber" does not."""
    return not _GENERAL_WORDS.issuperset(_words(name or ""))


def with_detector(
    scan: BeamScan,
    stated: DetectorSpec | None,
    catalogue: Sequence[DetectorSpec] = CATALOGUE,
    overrule: bool = False,
) -> BeamScan:
    """Give a scan the detector that a person states, unless its file names a model or another kind."""
    named = names_a_model(scan.detector) or find_detector(scan.detector, catalogue)
    if stated and (overrule or (not named and scan.detector_class in (None, stated.kind))):
        return replace(scan, detector=stated.name, detector_class=stated.kind)
    return scan


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.lower())
