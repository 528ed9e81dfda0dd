"""PTW Mephysto ``.mcc``."""

from collections.abc import Sequence

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import Answers, Scan

_DATE = "%d-%b-%Y %H:%M:%S"
_PROCESSING = {"SMOOTHED_CORR": "smoothed", "SYMMETRY_CORR": "symmetrised", "MODIFIED_CORR": "edited"}
_CURVES = {model.DEPTH: "PDD", model.CROSSLINE: "CROSSPLANE_PROFILE", model.INLINE: "INPLANE_PROFILE"}
_DETECTORS = {
    model.CHAMBER: "THIMBLE_CHAMBER",
    model.DIODE: "DOSIMETRY_DIODE",
    model.DIAMOND: "DIAMOND_DETECTOR",
}


def matches(head: str) -> bool:
    return "BEGIN_SCAN" in head


def read(content: str, answers: Answers) -> list[Scan]:
    lines = text.stripped_lines(content)
    scans = [_scan(block) for block in text.blocks(lines, r"BEGIN_SCAN(\s|$)", r"END_SCAN(\s|$)")]
    if "BEGIN_SCAN_DATA" in content and "END_SCAN_DATA" not in content:
        raise InputError("the file is cut short: END_SCAN_DATA is missing")
    return scans


def _scan(lines: list[str]) -> Scan:
    keys = {key.strip(): value.strip() for key, _, value in (x.partition("=") for x in lines if "=" in x)}
    points = text.table([row for rows in text.blocks(lines, "BEGIN_DATA", "END_DATA") for row in rows], 2)
    curve = keys.get("SCAN_CURVETYPE", "")
    axis = next((axis for axis, name in _CURVES.items() if name == curve), None)
    if axis is None:
        raise InputError(f"curve type {curve[:30]!r} is neither a profile nor a depth dose")
    own, other = ("INPLANE", "CROSSPLANE") if axis == model.INLINE else ("CROSSPLANE", "INPLANE")
    against = {
        "INPLANE": keys.get("INPLANE_AXIS_DIR") == "GUN_TARGET",
        "CROSSPLANE": keys.get("CROSSPLANE_AXIS_DIR") == "RIGHT_LEFT",
    }
    if axis == model.DEPTH:
        other = "CROSSPLANE"
    diagonal = keys.get("SCAN_DIAGONAL", "NOT_DIAGONAL")
    if axis != model.DEPTH and (diagonal != "NOT_DIAGONAL" or text.number(keys.get("SCAN_ANGLE"))):
        axis = model.DIAGONAL
    corrected = text.correction_mark([keys.get("COMMENT", "")])
    kind_of_detector = text.detector_class(keys.get("DETECTOR"))
    return Scan.from_points(
        model.DEPTH_DOSE if axis == model.DEPTH else model.PROFILE,
        *points.T,
        axis=axis,
        mirrored=axis in (model.INLINE, model.CROSSLINE) and against[own],
        falling=diagonal == "SECOND_DIAGONAL",
        depth_mm=text.number(keys.get("SCAN_DEPTH")),
        offset_mm=text.number(keys.get(f"SCAN_OFFAXIS_{other}"), -1 if against[other] else 1) or 0.0,
        field_mm=text.size(f"{keys.get('FIELD_CROSSPLANE', 0)} {keys.get('FIELD_INPLANE', 0)}"),
        ssd_mm=text.number(keys.get("SSD")),
        radiation=text.radiation(keys.get("MODALITY")),
        energy=text.number(keys.get("ENERGY")),
        fff={"FF": False, "FFF": True}.get(keys.get("FILTER", "")),
        wedge_deg=text.number(keys.get("WEDGE_ANGLE")) or 0.0,
        detector=keys.get("DETECTOR_NAME") or (keys["DETECTOR"] if kind_of_detector == model.ARRAY else None),
        detector_class=kind_of_detector,
        measured_at=text.date(keys.get("MEAS_DATE"), _DATE),
        processing=tuple(
            word
            for flag, word in _PROCESSING.items()
            if flag in keys.get("CORRECTIONS", "") and not (corrected and flag == "MODIFIED_CORR")
        ),
        corrected=corrected,
    )


def write(scans: Sequence[Scan]) -> str:
    text.require(scans, "an .mcc file", "axis", "depth_mm")
    lines = ["BEGIN_SCAN_DATA", "\tFORMAT=CC-Export V1.9"]
    for index, scan in enumerate(map(Scan.oriented, scans), 1):
        lines += [f"\tBEGIN_SCAN  {index}"]
        for key, value in _header(scan).items():
            if value is not None:
                lines += [f"\t\t{key}={value}" if isinstance(value, str) else f"\t\t{key}={value:.2f}"]
        rows = (f"\t\t\t{x:.3f}\t\t{y:.5E}" for x, y in zip(scan.position_mm, scan.signal, strict=True))
        lines += ["\t\tBEGIN_DATA", *rows, "\t\tEND_DATA", f"\tEND_SCAN  {index}"]
    return "\r\n".join([*lines, "END_SCAN_DATA", ""])


def _header(scan: Scan) -> dict[str, str | float | None]:
    crossline_mm, inline_mm = scan.field_mm or (None, None)
    done = {*scan.processing, *(["edited"] if scan.corrected else [])}
    diagonal = "SECOND" if scan.falling else "FIRST" if scan.axis == model.DIAGONAL else "NOT"
    return {
        "TASK_NAME": "tba PDD Profiles",
        "COMMENT": scan.corrected and f"{text.CORRECTED} {scan.corrected}",
        "MEAS_DATE": scan.measured_at.strftime(_DATE) if scan.measured_at else None,
        "MODALITY": {model.PHOTONS: "X", model.ELECTRONS: "EL"}.get(scan.radiation or ""),
        "INPLANE_AXIS_DIR": "TARGET_GUN",
        "CROSSPLANE_AXIS_DIR": "LEFT_RIGHT",
        "DEPTH_AXIS_DIR": "UP_DOWN",
        "ENERGY": scan.energy,
        "SSD": scan.ssd_mm,
        "WEDGE_ANGLE": scan.wedge_deg,
        "FIELD_INPLANE": inline_mm,
        "FIELD_CROSSPLANE": crossline_mm,
        "FIELD_TYPE": "RECTANGULAR",
        "DETECTOR": _DETECTORS.get(scan.detector_class or ""),
        "DETECTOR_NAME": scan.detector,
        "FILTER": None if scan.fff is None else "FFF" if scan.fff else "FF",
        "SCAN_CURVETYPE": _CURVES.get(scan.axis or "", _CURVES[model.INLINE]),
        "SCAN_DEPTH": scan.depth_mm,
        "SCAN_OFFAXIS_INPLANE": scan.offset_mm if scan.axis == model.CROSSLINE else 0.0,
        "SCAN_OFFAXIS_CROSSPLANE": 0.0 if scan.axis == model.CROSSLINE else scan.offset_mm,
        "SCAN_ANGLE": 0.0,
        "SCAN_DIAGONAL": f"{diagonal}_DIAGONAL",
        "MEAS_UNIT": "A.U.",
        "CORRECTIONS": "".join(f"{flag};" for flag, word in _PROCESSING.items() if word in done) or None,
    }
