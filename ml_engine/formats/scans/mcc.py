"""PTW Mephysto ``.mcc``."""

from collections.abc import Sequence
from typing import Any

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, notes, refusals, text
from ml_engine.formats.scans.model import Answers, BeamScan

_DATE = "%d-%b-%Y %H:%M:%S"
_PROCESSING = {"SMOOTHED_CORR": "smoothed", "SYMMETRY_CORR": "symmetrised", "MODIFIED_CORR": "edited"}
_CURVES = {model.DEPTH: "PDD", model.CROSSLINE: "CROSSPLANE_PROFILE", model.INLINE: "INPLANE_PROFILE"}
_DETECTORS = {
    model.CHAMBER: "THIMBLE_CHAMBER",
    model.DIODE: "DOSIMETRY_DIODE",
    model.DIAMOND: "DIAMOND_DETECTOR",
    model.ARRAY: "ARRAY",
}
_NOTED = ("wedge_direction", "processing", "w2cad_type", "w2cad_tags")  # in COMMENT, between bars


def matches(head: str) -> bool:
    return "BEGIN_SCAN" in head


def read(content: str, answers: Answers) -> list[BeamScan]:
    lines = text.stripped_lines(content)
    scans = [_scan(block) for block in text.blocks(lines, r"BEGIN_SCAN(\s|$)", r"END_SCAN(\s|$)")]
    if "BEGIN_SCAN_DATA" in content and "END_SCAN_DATA" not in content:
        raise InputError("the file is cut short: END_SCAN_DATA is missing")
    return scans


def _scan(lines: list[str]) -> BeamScan:
    keys = {key.strip(): value.strip() for key, _, value in (x.partition("=") for x in lines if "=" in x)}
    points = text.table([row for rows in text.blocks(lines, "BEGIN_DATA", "END_DATA") for row in rows], 2)
    # What turns a distance along the file's crossplane and inplane axes into IEC 61217's.
    sense = {
        "CROSSPLANE": -1 if keys.get("CROSSPLANE_AXIS_DIR") == "RIGHT_LEFT" else 1,
        "INPLANE": -1 if keys.get("INPLANE_AXIS_DIR") == "GUN_TARGET" else 1,
    }
    comment = keys.get("COMMENT", "")
    corrected = text.correction_mark([comment])
    wedge_deg = text.number(keys.get("WEDGE_ANGLE")) or 0.0
    kind_of_detector = text.detector_class(keys.get("DETECTOR"))
    array = keys["DETECTOR"] if kind_of_detector == model.ARRAY and keys["DETECTOR"] != "ARRAY" else None
    facts: dict[str, Any] = {
        "depth_mm": text.number(keys.get("SCAN_DEPTH")),
        "field_mm": text.size(f"{keys.get('FIELD_CROSSPLANE', 0)} {keys.get('FIELD_INPLANE', 0)}"),
        "field_centre_mm": _pair_mm(keys, "COLL_OFFSET", sense),
        "field_shape": keys.get("FIELD_TYPE", "").lower(),
        "ssd_mm": text.number(keys.get("SSD")),
        "isocentre_mm": text.number(keys.get("ISOCENTER")),
        "gantry_deg": text.number(keys.get("GANTRY")),
        "collimator_deg": text.number(keys.get("COLL_ANGLE")),
        "medium": text.medium(keys.get("MEAS_MEDIUM")),
        "radiation": text.radiation(keys.get("MODALITY")),
        "energy": text.number(keys.get("ENERGY")),
        "fff": {"FF": False, "FFF": True}.get(keys.get("FILTER", "")),
        "wedge_deg": wedge_deg,
        "accessories": text.accessories(
            {"block": keys.get("BLOCK"), "wedge": None if wedge_deg else keys.get("WEDGE")}
        ),
        "detector": keys.get("DETECTOR_NAME") or array,
        "detector_class": kind_of_detector,
        "measured_at": text.date(keys.get("MEAS_DATE"), _DATE),
        "processing": tuple(
            word
            for flag, word in _PROCESSING.items()
            if flag in keys.get("CORRECTIONS", "") and not (corrected and flag == "MODIFIED_CORR")
        ),
        "corrected": corrected,
    }
    noted = notes.read(notes.by_label(comment.split("|")), _NOTED)
    # The scanning software may have processed one of our exports since.
    said = noted.get("processing", ())
    since = [word for word in facts["processing"] if not any(one.startswith(word) for one in said)]
    noted["processing"] = (*said, *since)
    return BeamScan.from_points(
        position_mm=points[:, 0], signal=points[:, 1], **_line(keys, sense), **facts | noted
    )


def _pair_mm(keys: dict[str, str], name: str, sense: dict[str, int]) -> tuple[float, ...]:
    return tuple(text.number(keys.get(f"{name}_{axis}"), sign) or 0.0 for axis, sign in sense.items())


def _line(keys: dict[str, str], sense: dict[str, int]) -> dict[str, Any]:
    """Where in the tank the scan runs."""
    curve, diagonal = keys.get("SCAN_CURVETYPE", ""), keys.get("SCAN_DIAGONAL", "NOT_DIAGONAL")
    axis = next((axis for axis, name in _CURVES.items() if name == curve), None)
    if axis is None:
        raise InputError(f"curve type {curve[:30]!r} is neither a profile nor a depth dose")
    if inclination_deg := text.number(keys.get("INCLINATION_ANGLE")):
        raise InputError(f"a scan is inclined by {inclination_deg:g}°, so its depths are not known")
    crossline_mm, inline_mm = _pair_mm(keys, "SCAN_OFFAXIS", sense)
    if axis == model.DEPTH:
        return {"kind": model.DEPTH_DOSE, "offset_mm": crossline_mm, "offset_inline_mm": inline_mm}
    line = {"kind": model.PROFILE, "offset_mm": crossline_mm if axis == model.INLINE else inline_mm}
    if diagonal != "NOT_DIAGONAL":
        return line | {"axis": model.DIAGONAL, "falling": diagonal == "SECOND_DIAGONAL"}
    # SCAN_ANGLE turns the line from the file's crossplane axis toward its inplane axis.
    angle_deg = (text.number(keys.get("SCAN_ANGLE")) or 0.0) + (90 if axis == model.INLINE else 0)
    angle_deg = (sense["INPLANE"] * (angle_deg if sense["CROSSPLANE"] > 0 else 180 - angle_deg)) % 360
    if angle_deg % 90 == 0:
        return line | {
            "axis": model.INLINE if angle_deg % 180 else model.CROSSLINE,
            "mirrored": angle_deg >= 180,
        }
    slope_deg = round((angle_deg + 90) % 180 - 90, 2)
    return line | {
        "axis": model.DIAGONAL,
        "mirrored": 90 < angle_deg < 270,
        "falling": slope_deg < 0,
        "diagonal_deg": abs(slope_deg),
    }


def write(scans: Sequence[BeamScan]) -> str:
    refusals.check(
        scans,
        "an .mcc file",
        ("axis", "depth_mm"),
        refusals.fan_line,
        refusals.only_w2cad_describes,
        refusals.accessory_other_than("block", "wedge"),
    )
    lines = ["BEGIN_SCAN_DATA", "\tFORMAT=CC-Export V1.9"]
    for index, scan in enumerate(map(BeamScan.oriented, scans), 1):
        lines += [f"\tBEGIN_SCAN  {index}"]
        for key, value in _header(scan).items():
            if value is not None:
                lines += [f"\t\t{key}={value}" if isinstance(value, str) else f"\t\t{key}={value + 0.0:.2f}"]
        rows = (f"\t\t\t{x:.3f}\t\t{y:.5E}" for x, y in zip(scan.position_mm, scan.signal, strict=True))
        lines += ["\t\tBEGIN_DATA", *rows, "\t\tEND_DATA", f"\tEND_SCAN  {index}"]
    return "\r\n".join([*lines, "END_SCAN_DATA", ""])


def _header(scan: BeamScan) -> dict[str, str | float | None]:
    crossline_mm, inline_mm = scan.field_mm or (None, None)
    done = {*(words.partition(" ")[0] for words in scan.processing), *(["edited"] if scan.corrected else [])}
    comments = notes.comments(scan, _NOTED) + (
        [f"{text.CORRECTED} {scan.corrected}"] if scan.corrected else []
    )
    angled = scan.axis == model.DIAGONAL and scan.diagonal_deg is not None
    named = "NOT" if angled or scan.axis != model.DIAGONAL else "SECOND" if scan.falling else "FIRST"
    # As PTW's own files have them, so that these mean what their source meant.
    inplane = -1 if angled or named == "SECOND" else 1
    curve = _CURVES[model.CROSSLINE] if angled else _CURVES.get(scan.axis or "", _CURVES[model.INLINE])
    offsets_mm = {
        _CURVES[model.DEPTH]: (scan.offset_mm, scan.offset_inline_mm),
        _CURVES[model.CROSSLINE]: (0.0, scan.offset_mm),
        _CURVES[model.INLINE]: (scan.offset_mm, 0.0),
    }[curve]
    return {
        "TASK_NAME": "tba PDD Profiles",
        "COMMENT": " | ".join(comments) or None,
        "MEAS_DATE": scan.measured_at.strftime(_DATE) if scan.measured_at else None,
        "MODALITY": {model.PHOTONS: "X", model.ELECTRONS: "EL"}.get(scan.radiation or ""),
        "ISOCENTER": scan.isocentre_mm,
        "INPLANE_AXIS_DIR": "TARGET_GUN" if inplane > 0 else "GUN_TARGET",
        "CROSSPLANE_AXIS_DIR": "LEFT_RIGHT",
        "DEPTH_AXIS_DIR": "UP_DOWN",
        "ENERGY": scan.energy,
        "SSD": scan.ssd_mm,
        "BLOCK": text.accessory(scan.accessories, "block"),
        "WEDGE": text.accessory(scan.accessories, "wedge"),
        "WEDGE_ANGLE": scan.wedge_deg,
        "FIELD_INPLANE": inline_mm,
        "FIELD_CROSSPLANE": crossline_mm,
        "FIELD_TYPE": scan.field_shape.upper(),
        "GANTRY": scan.gantry_deg,
        "COLL_ANGLE": scan.collimator_deg,
        "COLL_OFFSET_INPLANE": inplane * scan.field_centre_mm[1],
        "COLL_OFFSET_CROSSPLANE": scan.field_centre_mm[0],
        "DETECTOR": _DETECTORS.get(scan.detector_class or ""),
        "DETECTOR_NAME": scan.detector,
        "FILTER": None if scan.fff is None else "FFF" if scan.fff else "FF",
        "SCAN_CURVETYPE": curve,
        "SCAN_DEPTH": scan.depth_mm,
        "SCAN_OFFAXIS_INPLANE": inplane * offsets_mm[1],
        "SCAN_OFFAXIS_CROSSPLANE": offsets_mm[0],
        "SCAN_ANGLE": inplane * scan.angle_deg if angled else 0.0,
        "SCAN_DIAGONAL": f"{named}_DIAGONAL",
        "MEAS_MEDIUM": scan.medium.upper(),
        "MEAS_UNIT": "A.U.",
        "CORRECTIONS": "".join(f"{flag};" for flag, word in _PROCESSING.items() if word in done) or None,
    }
