"""How today's reader and checks differ from what was stored for a file. Nothing here writes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from apps.files import services as files
from apps.scans import reading, selectors
from apps.scans.models import Scan, ScanFile
from ml_engine.errors import InputError
from ml_engine.profiles.results import ProfileMetrics

_SHOWN_NUMBERS = 12
_WORDS = {
    "offset_mm": "distance off axis (mm)",
    "offset_inline_mm": "inline distance off axis (mm)",
    "angle_deg": "angle to the crossline (°)",
    "depth_mm": "depth (mm)",
    "field_mm": "field size (mm)",
    "field_centre_mm": "field's centre (mm)",
    "ssd_mm": "SSD (mm)",
    "isocentre_mm": "distance from source to isocentre (mm)",
    "gantry_deg": "gantry angle (°)",
    "collimator_deg": "collimator angle (°)",
    "fan_line": "mark of a fan line",
    "fff": "FFF mark",
    "wedge_deg": "wedge angle (°)",
    "accessories": "list of accessories",
    "w2cad_type": "w2CAD curve type",
    "w2cad_tags": "list of other w2CAD tags",
    "corrected": "mark of correction",
}
# What is taken for granted where a stored scan lacks the fact, so that reading it changes nothing.
_USUAL = {
    "gantry_deg": (0,),
    "collimator_deg": (0,),
    "isocentre_mm": (1000,),
    "w2cad_type": ("OPD", "OPP", "DPR"),
}
_ROUNDED = ("offset_mm", "offset_inline_mm", "angle_deg")  # a tank's positions jitter by tenths
_COMPARED_OTHERWISE = ("mirrored", "falling", "diagonal_deg")


def differences(file: ScanFile) -> list[str]:
    """Read a file's original again, and say in sentences where its stored scans differ. Empty if nowhere."""
    if file.withdrawal:
        return []
    data = files.read(file.stored_id)
    try:
        found, needs = reading.read(data, file.answers, selectors.catalogue())
    except InputError as error:
        return [f"The file is now refused: {error}."]
    stored = list(file.scans.filter(current=True).select_related("correction__model"))
    if needs and stored:
        return [f"The file cannot be read without its {' and '.join(needs)}, which was guessed."]
    if len(found) != len(stored):
        return [f"The file holds {len(found)} scan(s), not {len(stored)}."]
    numbers = defaultdict(list)
    for old, new in zip(stored, found, strict=True):
        for words in (*changes(old, new), *_faults(old, new)):
            numbers[words].append(old.number)
    return [f"{_scans(own)}: {words}." for words, own in numbers.items()]


def changes(old: Scan, new: Scan) -> Iterator[str]:
    """Where two readings of one scan differ in their points or their set-up. The date is no part of either."""
    before, after = old.measured.oriented(), new.measured.oriented()
    points = np.array([after.position_mm, after.signal])
    if not _same(points, [before.position_mm, before.signal]):
        turned = _same(points, [-before.position_mm[::-1], before.signal[::-1]])
        yield "the stored curve is mirrored" if turned else "the stored positions or readings differ"
    names = [name for name in reading.SCAN_FACTS if name not in _COMPARED_OTHERWISE]
    for name in (*names, "angle_deg") if after.axis == "diagonal" else names:
        was, now = getattr(before, name), getattr(after, name)
        unchanged = abs(was - now) < 0.5 if name in _ROUNDED else was == now
        if not unchanged and not (was is None and now in _USUAL.get(name, ())):
            words = _WORDS.get(name, name.replace("_", " "))
            yield f"the {words} is now read as {_shown(now)}, and was stored as {_shown(was)}"


def _faults(old: Scan, new: Scan) -> Iterator[str]:
    """What was worked out from a scan and would not be today."""
    from ml_engine.deconvolution.ringing import ringing
    from ml_engine.profiles.response import Response

    if (new.metrics.stray_readings if new.metrics else 0) != (
        old.metrics.stray_readings if old.metrics else 0
    ):
        yield "the stored metrics count a stray reading as part of the beam"
    if old.corrected and old.correction and old.correction.model and isinstance(old.metrics, ProfileMetrics):
        sigma_mm = Response(**old.correction.model.card.config["response"]).sigma_mm
        if reason := ringing(
            old.measured, old.corrected, old.metrics.left_mm, old.metrics.right_mm, sigma_mm
        ):
            yield f"the stored correction is not sound: {reason}"


def _same(points: np.ndarray, others: list[np.ndarray]) -> bool:
    return points.shape == np.shape(others) and np.allclose(points, others, rtol=1e-6, atol=0)


def _shown(value: Any) -> str:
    if value is None or value == ():
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return f"({', '.join(map(_shown, value))})"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _scans(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _SHOWN_NUMBERS} more" if len(numbers) > _SHOWN_NUMBERS else ""
    return f"{'Scans' if len(numbers) > 1 else 'Scan'} {', '.join(map(str, numbers[:_SHOWN_NUMBERS]))}{more}"
