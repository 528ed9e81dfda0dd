"""The detectors known at installation, and finding one by the name that a file gives it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ml_engine.formats.scans.model import CHAMBER, DIAMOND, DIODE

# Published Gaussian widths are 0.79 of the cavity radius against a diamond, and up to 0.88 against a diode.
SIGMA_PER_RADIUS = 0.81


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
)


def find_detector(name: str | None, catalogue: Iterable[Detector] = CATALOGUE) -> Detector | None:
    """The one detector whose name or alias stands whole in ``name``, ignoring case, spaces and hyphens."""
    words = _words(name or "")[:30]
    runs = {
        "".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)
    }
    found = [d for d in catalogue if any("".join(_words(alias)) in runs for alias in (d.name, *d.aliases))]
    exact = [detector for detector in found if _words(detector.name) == words]
    return (exact or found)[0] if len(exact or found) == 1 else None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.lower())
