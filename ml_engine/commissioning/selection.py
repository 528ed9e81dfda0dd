"""Which of a tank's scans belong to one beam, and what measured them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ml_engine.beams.model import nominal_mv
from ml_engine.formats.scans.model import CHAMBER, DIAGONAL, ELECTRONS, PROFILE, BeamScan
from ml_engine.profiles.detectors import CATALOGUE, DetectorSpec, find_detector
from ml_engine.profiles.metrics import FFF, measure
from ml_engine.profiles.results import ProfileMetrics

Files = Mapping[str, Sequence[BeamScan]]  # each file's scans, by its name
USUAL_CHAMBER = "IBA CC13"  # like the other scanning chambers of about 0.125 cm³
_SHOWS_FILTER_MM = 200  # in a smaller field, an unflattened profile can pass for flat


class FiledScan(NamedTuple):
    file: str
    scan: BeamScan


def _open_profile(scan: BeamScan) -> ProfileMetrics | None:
    """The metrics of a shallow profile through the middle of an open field; None for any other scan."""
    is_plain = not (scan.wedged or scan.accessories or scan.axis == DIAGONAL or abs(scan.offset_mm) > 1)
    if scan.kind != PROFILE or not is_plain or not scan.field_mm or not 0 < (scan.depth_mm or 0) <= 110:
        return None
    found, _ = measure(scan)
    return found if isinstance(found, ProfileMetrics) else None


def _looks_unflattened(scan: BeamScan) -> bool | None:
    """What a profile's shape says of the flattening filter, or None if it cannot tell."""
    if not (found := _open_profile(scan)):
        return None
    return True if found.shape == FFF else False if found.width_mm >= 0.9 * _SHOWS_FILTER_MM else None


def _are_unflattened(scans: Sequence[BeamScan], wanted: bool) -> list[bool | None]:
    """Whether each of one file's scans, all of one nominal energy, is without the filter. None is unknown.

    Many formats cannot say, and others say "flattened" unless told, so the profiles' shapes count too.
    """
    if any(scan.fff for scan in scans):
        return [bool(scan.fff or _looks_unflattened(scan)) for scan in scans]
    looks = [_looks_unflattened(scan) for scan in scans]
    if len(seen := set(looks) - {None}) == 1:
        return [*seen] * len(scans)
    return looks if seen else [False if scan.fff is False and wanted else None for scan in scans]


class Chosen(NamedTuple):
    scans: list[FiledScan]
    doubtful: list[tuple[FiledScan, str]]  # they may be of this beam or of another, and why that is unknown
    notes: list[str]


def scans_of_beam(files: Files, energy: str, *, only_stated: bool = False) -> Chosen:
    """The scans of one beam, such as "10FFF". What a file does not say is taken from the others, if they agree.

    Where nothing says, scans are taken as this beam's, since a person gave them for it. ``only_stated`` is for
    scans that nobody did: one without an energy is then passed over, and one without a sign of FFF is flattened.
    """
    megavolts, wanted = nominal_mv(energy), energy.endswith("FFF")
    everything = [scan for scans in files.values() for scan in scans]
    has_other_energies = any(
        scan.radiation == ELECTRONS or scan.energy not in (None, megavolts) for scan in everything
    )
    candidates: list[tuple[FiledScan, bool | None]] = []
    for file, scans in files.items():
        own = [scan for scan in scans if scan.radiation != ELECTRONS and scan.energy in (None, megavolts)]
        candidates += zip((FiledScan(file, scan) for scan in own), _are_unflattened(own, wanted), strict=True)
    kinds = {kind for _, kind in candidates} - {None}
    if any(scan.fff for scan in everything):
        unstated: bool | None = False  # whoever marked some scans as FFF would have marked these
    else:
        unstated = None if len(kinds) > 1 else next(iter(kinds), wanted and not only_stated)
    chosen = Chosen([], [], [])
    for one, kind in candidates:
        if (kind := unstated if kind is None else kind) not in (None, wanted):
            continue
        if one.scan.energy is None and (has_other_energies or only_stated):
            chosen.doubtful.append((one, "its energy is not stated, and the scans are of several"))
        elif kind is None:
            chosen.doubtful.append((one, "it may be with or without the flattening filter, as others are"))
        else:
            chosen.scans.append(FiledScan(one.file, replace(one.scan, energy=megavolts, fff=wanted or None)))
            if one.scan.energy is None:
                chosen.notes.append(f"{one.file} does not state the energy, so it is taken as {energy}.")
            if wanted and not kinds:
                chosen.notes.append(f"Nothing in {one.file} shows that it is of an FFF beam, as is assumed.")
    return chosen._replace(notes=list(dict.fromkeys(chosen.notes)))


def _is_blurred(scans: Sequence[BeamScan], mlc: str) -> bool:
    """Whether these profiles' penumbras are too wide for a diode's or a diamond's.

    Once the growth with depth and field size is taken off, real 6 to 15 MV scans of Varian linacs show
    2.3 to 2.8 mm with those, and 4.4 to 5.8 mm with a scanning chamber. An Elekta's is 1.5 mm wider.
    """
    excess_mm = [
        found.penumbra_mm - 0.012 * scan.depth_mm - 0.008 * found.width_mm - 0.08 * (scan.energy or 6)
        for scan in scans
        if (found := _open_profile(scan)) and found.penumbra_mm and scan.depth_mm and found.width_mm < 240
    ]
    return bool(excess_mm and np.median(excess_mm) > (4.4 if mlc == "agility" else 3.1))


def detector_blurs_mm(
    scans: Sequence[FiledScan], mlc: str, catalogue: Sequence[DetectorSpec] = CATALOGUE
) -> tuple[list[float], list[str]]:
    """The σ by which its detector blurred each scan, and a note on each file that does not say what that was."""
    usual = find_detector(USUAL_CHAMBER, catalogue)
    assert usual

    def stated_mm(scan: BeamScan) -> float | None:
        detector = find_detector(scan.detector, catalogue)
        kind = detector.kind if detector else scan.detector_class
        if scan.corrected or scan.kind != PROFILE or kind not in (None, CHAMBER):
            return 0.0
        return detector.blur_mm if detector else None

    stated = [stated_mm(one.scan) for one in scans]
    unknown: dict[str, list[BeamScan]] = {}
    for one, blur_mm in zip(scans, stated, strict=True):
        if blur_mm is None:
            unknown.setdefault(one.file, []).append(one.scan)
    judged = {file: usual.blur_mm if _is_blurred(own, mlc) else 0.0 for file, own in unknown.items()}
    notes = [
        f"{file} names no known detector. "
        + (
            f"Its penumbras are as wide as a scanning chamber's, so the blur of an {usual.name} is allowed for."
            if blur_mm
            else "Its penumbras show no chamber's blur, so none is allowed for."
        )
        for file, blur_mm in judged.items()
    ]
    return [judged[one.file] if own is None else own for one, own in zip(scans, stated, strict=True)], notes
