"""What the scan formats share: numbers, units, dates, blocks and the words for a set-up."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model

CORRECTED = "Corrected by deconvolution:"  # opens the comment that marks our exports
MAX_SCANS = 5000
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
_CELL = re.compile(rf"({_NUMBER.pattern})\s*([mc]m|%|[cm]?gy(?:/min|/s)?|[npf][ca]|a\.u\.)?", re.IGNORECASE)
_ABSENT = re.compile(r"|-|-1|0+(?:[.,]0*)?|no|none|no applicator|undefined|open(?: field)?")
_NOT_A_CURVE = re.compile(r"(?i)(?<![a-z])t[mpa]r(?![a-z])|tissue.(?:max|phantom|air)|isodose|^iso$")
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
    """The first number in the text, times ``scale``, or None if there is none."""
    return round(found[0] * scale, 4) if (found := numbers(text)) else None


def quantity(cell: str) -> tuple[float, str] | None:
    """The value and unit of a cell that holds a number and at most a unit of length or of reading."""
    found = _CELL.fullmatch(cell.replace("−", "-").strip())
    return (float(found[1].replace(",", ".")), (found[2] or "").lower()) if found else None


def unit_in(text: str) -> float | None:
    """Millimetres per unit, if the text names one."""
    found = re.search(r"(?<![a-z])(mm|cm)(?![a-z])", text.lower())
    return model.MM_PER_UNIT[found[1]] if found else None


def size(text: str | None, scale: float = 1.0) -> tuple[float, float] | None:
    """A field's two sides, from text such as ``100 x 50``. One number means a square."""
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
    """Refuse a file that holds fewer points or scans than it states."""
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


def medium(text: str | None) -> str:
    """The medium that the text names, which is water by default."""
    words = (text or "").strip().lower()
    return model.WATER if words in ("", "-", "undefined", "h2o") else words


def accessories(stated: Mapping[str, str | None]) -> tuple[str, ...]:
    """The accessories in the beam, from what a file says of each kind. Words for "none" are left out."""
    words = {kind: (said or "").replace(";", ",").strip(" <>") for kind, said in stated.items()}
    return tuple(f"{kind} {said}" for kind, said in words.items() if not _ABSENT.fullmatch(said.lower()))


def applicator(words: str | None, radiation: str | None) -> tuple[str, ...]:
    """A photon beam's applicator, as an accessory. An electron beam always has one, named by its field size."""
    return () if radiation == model.ELECTRONS else accessories({"applicator": words})


def accessory(stated: Iterable[str], kind: str) -> str | None:
    """The file's own word for this kind of accessory, to write it back."""
    return next((one.removeprefix(f"{kind} ") for one in stated if one.startswith(f"{kind} ")), None)


def check_curve_type(words: str | None) -> None:
    """Refuse a tissue ratio or an isodose, whose points alone would pass for a depth dose or a profile."""
    if words and _NOT_A_CURVE.search(words.strip()):
        raise InputError(f"curve type {words.strip()[:30]!r} is neither a profile nor a depth dose")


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
    """How the scan was deconvolved, if one of these comment lines says that it was."""
    return next(
        (line.partition(CORRECTED)[2].strip() or "unstated" for line in lines if CORRECTED in line), None
    )
