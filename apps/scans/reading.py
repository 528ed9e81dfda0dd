"""Turns a file's bytes, and what people have said about it, into scan rows."""

from dataclasses import fields, replace
from datetime import datetime, time
from typing import Any

from django.utils import timezone

from apps.scans.models import Description, Scan, pack
from ml_engine.formats.scans import NeedsAnswer, parse_scans
from ml_engine.formats.scans import model as engine
from ml_engine.profiles.detectors import DetectorSpec, find_detector, with_detector

SCAN_FACTS = [field.name for field in fields(engine.ScanFacts)]


def read(data: bytes, answers: Description, catalogue: list[DetectorSpec]) -> tuple[list[Scan], list[str]]:
    """Return the file's unsaved scans; or no scans, and the names of the answers that are needed first."""
    from ml_engine.profiles.metrics import measure

    try:
        found = parse_scans(data, answers)
    except NeedsAnswer as error:
        return [], list(error.facts)
    rows = []
    for number, parsed in enumerate(found, 1):
        scan = _completed(parsed, answers, catalogue)
        metrics, message = measure(scan)
        rows.append(
            Scan(
                number=number,
                facts=engine.ScanFacts(**{name: getattr(scan, name) for name in SCAN_FACTS}),
                points=pack(scan),
                measured_at=timezone.make_aware(scan.measured_at) if scan.measured_at else None,
                label=scan.label,
                metrics=metrics,
                message=message or "",
            )
        )
    return rows, []


def _completed(scan: engine.BeamScan, answers: Description, catalogue: list[DetectorSpec]) -> engine.BeamScan:
    """Fill a scan's gaps from the answers. Only the detector can be overruled: scanners keep the last one used."""
    said = {name: getattr(answers, name) for name in ("radiation", "energy", "fff", "ssd_mm")}
    said["wedge_direction"] = answers.wedge_direction if scan.wedged else None
    said["depth_mm"] = answers.depth_mm if scan.kind == engine.PROFILE else None
    if side_mm := answers.field_mm:
        said["field_mm"] = (side_mm, answers.field_inline_mm or side_mm)
    if answers.day:
        said["measured_at"] = datetime.combine(answers.day, time(12))
    gaps: dict[str, Any] = {name: value for name, value in said.items() if getattr(scan, name) is None}
    stated = find_detector(answers.detector, catalogue)
    return with_detector(replace(scan, **gaps), stated, catalogue, answers.overrule_detector)
