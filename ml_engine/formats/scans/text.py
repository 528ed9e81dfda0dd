"""What the scan formats share: numbers, dates, blocks and lines through the tank."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model
from ml_engine.formats.scans.model import Scan

CORRECTED = "Corrected by deconvolution:"  # opens the comment that marks our exports
MAX_SCANS = 5000
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
_CLASSES = {
    model.ARRAY: r"starcheck|octavius|profiler|array|\blda",
    model.DIAMOND: r"diamond|^dia$",
    model.DIODE: r"diode|semicond|^dio$|^sem$",
    model.CHAMBER: r"chamber|thimble|markus|roos|^ion$|^cha$",
}


def numbers(text: str | None) -> list[float]:
    """The numbers in a header's value, such as ``100 x 100 mm``."""
    return [float(found.replace(",", ".")) for found in _NUMBER.findall((text or "")[:300])]


def number(text: str | None, scale: float = 1.0) -> float | None:
    return round(found[0] * scale, 4) if (found := numbers(text)) else None


def cell_number(cell: str) -> float | None:
    """The value of a cell that holds a number and nothing else, but for a percent sign."""
    cell = cell.replace("−", "-").removesuffix("%").rstrip()
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def unit_in(text: str) -> float | None:
    """Millimetres per unit, if the text names one."""
    found = re.search(r"(?<![a-z])(mm|cm)(?![a-z])", text.lower())
    return model.MM_PER_UNIT[found[1]] if found else None


def size(text: str | None, scale: float = 1.0) -> tuple[float, float] | None:
    sides = [round(side * scale, 2) for side in numbers(text)[:2]]
    return (sides[0], sides[-1]) if sides and min(sides) > 0 else None


def table(rows: Sequence[str], columns: int) -> np.ndarray:
    """The first numbers of each row of points."""
    points = []
    for row in rows:
        if cells := row.replace(",", ".").split()[:columns]:
            try:
                points.append([float(cells[column]) for column in range(columns)])
            except (ValueError, IndexError):
                raise InputError(f"a row of points is not {columns} numbers: {row.strip()[:40]!r}") from None
    if not points:
        raise InputError("a scan has no points")
    return np.array(points)


def limit_scans(count: int) -> None:
    if count > MAX_SCANS:
        raise InputError(f"the file holds more than {MAX_SCANS:,} scans")


def check_count(stated: str | None, found: int, what: str) -> None:
    if (count := number(stated)) is not None and count > found:
        raise InputError(f"the file is cut short: it holds {found} of {count:.0f} {what}")


def blocks(lines: Sequence[str], begin: str, end: str) -> Iterator[list[str]]:
    """The stripped lines between each line that matches ``begin`` and the next that matches ``end``."""
    marker = re.compile(f"(?P<begin>{begin})|{end}")
    start, count = None, 0
    for index, line in enumerate(lines):
        if not (found := marker.match(line)):
            continue
        if found["begin"] and start is not None:
            break
        if found["begin"]:
            start = index + 1
        elif start is not None:
            limit_scans(count := count + 1)
            yield list(lines[start:index])
            start = None
    if start is not None:
        raise InputError(f"the file is cut short: the block at line {start} never ends")


def stripped_lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n")]


def date(text: str | None, *layouts: str) -> datetime | None:
    """The time, if the layouts that fit agree on it: 04/02 is not guessed."""
    readings = set()
    for layout in layouts:
        try:
            readings.add(datetime.strptime((text or "").strip(), layout))  # noqa: DTZ007 (the scanner's clock)
        except ValueError:
            continue
    return readings.pop() if len(readings) == 1 and min(readings).year >= 1970 else None


def detector_class(text: str | None) -> str | None:
    words = (text or "").strip().lower()
    return next((name for name, pattern in _CLASSES.items() if re.search(pattern, words)), None)


def radiation(text: str | None) -> str | None:
    words = (text or "").lower()
    if re.search(r"pho|^x$", words):
        return model.PHOTONS
    if re.search(r"^el|electron|mev", words):
        return model.ELECTRONS
    return model.PHOTONS if "mv" in words else None


def beam(text: str | None) -> dict[str, Any]:
    """The facts in words such as ``6 MV (FFF)``."""
    return {
        "energy": number(text),
        "radiation": radiation(text),
        "fff": "fff" in (text or "").lower() or None,
    }


def axis_in(text: str) -> str | None:
    patterns = {
        model.DIAGONAL: r"diag",
        model.CROSSLINE: r"cross[- _]?(line|plane)",
        model.INLINE: r"in[- _]?(line|plane)",
        model.DEPTH: r"depth|pdd",
    }
    return next((axis for axis, pattern in patterns.items() if re.search(pattern, text.lower())), None)


def correction_mark(lines: Sequence[str]) -> str | None:
    return next(
        (line.partition(CORRECTED)[2].strip() or "unstated" for line in lines if CORRECTED in line), None
    )


def from_tank(xyz_mm: np.ndarray, signal: np.ndarray, **facts: Any) -> Scan:
    """A scan from (crossline, inline, depth) points; its axis is the direction in which they move."""
    if not (np.abs(xyz_mm) <= model.MAX_POSITION_MM).all():
        raise InputError(f"a scan has a position beyond {model.MAX_POSITION_MM:.0f} mm")
    x_mm, y_mm, z_mm = xyz_mm.T
    across, along, down = np.ptp(xyz_mm, axis=0)
    if down > max(across, along):
        offset_mm = float(np.hypot(np.median(x_mm), np.median(y_mm)).round(1))
        return Scan.from_points(model.DEPTH_DOSE, z_mm, signal, offset_mm=offset_mm, **facts)
    facts["depth_mm"] = float(np.median(z_mm).round(1))
    if min(across, along) > 0.1 * max(across, along):
        falling = bool((x_mm - x_mm.mean()) @ (y_mm - y_mm.mean()) < 0)
        position_mm = (x_mm * across + y_mm * (-along if falling else along)) / np.hypot(across, along)
        return Scan.from_points(
            model.PROFILE, position_mm, signal, axis=model.DIAGONAL, falling=falling, **facts
        )
    axis, moving_mm, fixed_mm = (
        (model.CROSSLINE, x_mm, y_mm) if across >= along else (model.INLINE, y_mm, x_mm)
    )
    offset_mm = float(np.median(fixed_mm).round(1)) + 0.0
    return Scan.from_points(model.PROFILE, moving_mm, signal, axis=axis, offset_mm=offset_mm, **facts)


def to_tank(scan: Scan) -> np.ndarray:
    """Rows of (crossline, inline, depth, percent) in IEC 61217, for formats that hold relative dose."""
    scan = scan.oriented()
    at_mm, one = scan.position_mm, np.ones_like(scan.position_mm)
    depth_mm, offset_mm = one * (scan.depth_mm or 0.0), one * scan.offset_mm
    aspect = np.array(scan.field_mm or (1.0, 1.0))
    cosine, sine = aspect / np.hypot(*aspect)
    columns = {
        model.DEPTH: (offset_mm, 0 * one, at_mm),
        model.CROSSLINE: (at_mm, offset_mm, depth_mm),
        model.INLINE: (offset_mm, at_mm, depth_mm),
        model.DIAGONAL: (at_mm * cosine, at_mm * (-sine if scan.falling else sine), depth_mm),
    }[scan.axis or ""]
    peak = scan.signal.max()
    on_axis = np.interp(0.0, at_mm, scan.signal) if scan.kind == model.PROFILE else peak
    # A field that misses the axis has only scatter there.
    return np.column_stack([*columns, 100 * scan.signal / (on_axis if on_axis > 0.25 * peak else peak)])


def require(scans: Sequence[Scan], format_name: str, *facts: str) -> None:
    """Refuse to write a header that would have to be invented."""
    for index, scan in enumerate(scans, 1):
        for fact in facts:
            if getattr(scan, fact) is None and (fact != "depth_mm" or scan.kind == model.PROFILE):
                name = fact.removesuffix("_mm").replace("ssd", "SSD").replace("field", "field size")
                raise InputError(f"{format_name} needs the {name} of scan {index}, which is not known")
        if scan.signal.max() <= 0:
            raise InputError(f"scan {index} has no signal")
