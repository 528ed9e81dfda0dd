"""IBA OmniPro-Accept 6 and 7 text exports."""

import re

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, tank, text
from ml_engine.formats.scans.model import Answers, BeamScan

_POINTS = re.compile(r"^[ \t]*Points \[(mm|cm)\]", re.MULTILINE)
_ROW = re.compile(r"[-+]?\d[\d.,]*\s+[-+]?\d[\d.,]*(\s|$)")
_LOCAL_DATES = [f"%{a}{s}%{b}{s}%Y %H:%M:%S" for s in "-/." for a, b in ("dm", "md")]


def matches(head: str) -> bool:
    return bool(_POINTS.search(head))


def read(content: str, answers: Answers) -> list[BeamScan]:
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


def _scan(lines: list[str], points: np.ndarray, mm_per_unit: float) -> BeamScan:
    def line(*labels: str) -> str:
        return next((x for x in lines if x.lower().startswith(labels)), "")

    def value(*labels: str) -> str:
        return re.split(r"[:\t]", line(*labels) + "\t", maxsplit=1)[1].strip()

    def lengths_mm(*labels: str) -> list[float]:
        return [
            length * (text.unit_in(line(*labels)) or mm_per_unit) for length in text.numbers(line(*labels))
        ]

    def centre_mm(axis: str) -> float:
        edges_mm = lengths_mm(f"field position {axis}")
        return round(sum(edges_mm) / 2, 1) + 0.0 if len(edges_mm) == 2 else 0.0

    text.check_count(value("number of points"), len(points), "points")
    text.check_curve_type(value("curvetype", "scan type"))
    beam = text.beam(value("energy", "radiation type and energy"))
    # Version 6 gives both distances on one line, in either order.
    distances_mm = {
        name: length_mm
        for label in ("ssd", "sad")
        for name, length_mm in zip(
            re.findall("ssd|sad", line(label).lower()), lengths_mm(label), strict=False
        )
    }
    detector = value("detector type", "field detector")
    name = re.split(r"(?i)\t|ion chamber|offset to", detector)[0].strip()
    field_mm = text.size(value("field size"), text.unit_in(line("field size")) or mm_per_unit)
    times = (text.date(x, *_LOCAL_DATES) for x in lines if x[:1].isdigit())
    return tank.to_scan(
        points[:, [1, 0, 2]] * mm_per_unit,
        points[:, 3],
        field_mm=field_mm and field_mm[::-1],  # OmniPro gives inline first throughout
        field_centre_mm=(centre_mm("crossline"), centre_mm("inline")),
        ssd_mm=distances_mm.get("ssd"),
        isocentre_mm=distances_mm.get("sad"),
        gantry_deg=text.number(value("gantry")),
        collimator_deg=text.number(value("collimator")),
        medium=text.medium(value("medium", "measurement medium")),
        **beam,
        accessories=text.applicator(value("applicator"), beam["radiation"]),
        wedge_deg=text.number(value("wedge")) or 0.0,
        detector=None if name.lower() in ("undefined", "-") else name,
        detector_class=text.detector_class(detector),
        measured_at=text.date(value("measurement time"), "%Y-%m-%d %H:%M:%S") or next(times, None),
        processing=("smoothed",) if any("Smoothing:" in x for x in lines) else (),
    )
