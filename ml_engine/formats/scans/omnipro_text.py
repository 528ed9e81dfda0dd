"""IBA OmniPro-Accept 6 and 7 text exports."""

import re

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import Answers, Scan

_POINTS = re.compile(r"^[ \t]*Points \[(mm|cm)\]", re.MULTILINE)
_ROW = re.compile(r"[-+]?\d[\d.,]*\s+[-+]?\d[\d.,]*(\s|$)")
_LOCAL_DATES = [f"%{a}{s}%{b}{s}%Y %H:%M:%S" for s in "-/." for a, b in ("dm", "md")]


def matches(head: str) -> bool:
    return bool(_POINTS.search(head))


def read(content: str, answers: Answers) -> list[Scan]:
    header, *rest = _POINTS.split(content)
    text.limit_scans(len(rest) // 2)
    scans = []
    for unit, body in zip(rest[::2], rest[1::2], strict=True):
        lines = [line for line in text.stripped_lines(body)[1:] if line and not line.startswith("Inline")]
        # What follows the points is the next scan's header; a row after that means damage among the points.
        count = next((index for index, line in enumerate(lines) if not _ROW.match(line)), len(lines))
        if any(_ROW.match(line) for line in lines[count:]):
            raise InputError(f"a row of points is not 4 numbers: {lines[count][:40]!r}")
        scans.append(
            _scan(text.stripped_lines(header), text.table(lines[:count], 4), model.MM_PER_UNIT[unit])
        )
        header = "\n".join(lines[count:])
    return scans


def _scan(lines: list[str], points: np.ndarray, mm_per_unit: float) -> Scan:
    def line(*labels: str) -> str:
        return next((x for x in lines if x.lower().startswith(labels)), "")

    def value(*labels: str) -> str:
        return re.split(r"[:\t]", line(*labels) + "\t", maxsplit=1)[1].strip()

    text.check_count(value("number of points"), len(points), "points")
    distances = line("ssd", "sad, ssd")
    distances_mm = [length * (text.unit_in(distances) or mm_per_unit) for length in text.numbers(distances)]
    detector = value("detector type", "field detector")
    name = re.split(r"(?i)\t|ion chamber|offset to", detector)[0].strip()
    field_mm = text.size(value("field size"), text.unit_in(line("field size")) or mm_per_unit)
    times = (text.date(x, *_LOCAL_DATES) for x in lines if x[:1].isdigit())
    return text.from_tank(
        points[:, [1, 0, 2]] * mm_per_unit,
        points[:, 3],
        field_mm=field_mm and field_mm[::-1],  # OmniPro gives inline first throughout
        ssd_mm=distances_mm[-1 if distances.lower().startswith("sad") else 0] if distances_mm else None,
        **text.beam(value("energy", "radiation type and energy")),
        wedge_deg=text.number(value("wedge")) or 0.0,
        detector=None if name.lower() in ("undefined", "-") else name,
        detector_class=text.detector_class(detector),
        measured_at=text.date(value("measurement time"), "%Y-%m-%d %H:%M:%S") or next(times, None),
        processing=("smoothed",) if any("Smoothing:" in x for x in lines) else (),
    )
