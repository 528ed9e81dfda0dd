"""Varian Dynalogs (Clinac, Trilogy): one text file for each leaf bank."""

import re

import numpy as np
from numba import njit

from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import Delivery, LeafLayer, LogField, MachineLog, angle_difference, rotation_deg
from ml_engine.errors import InputError
from ml_engine.formats.checks import checked, clean_text
from ml_engine.formats.log_files import time_in_name
from ml_engine.formats.text import decode

ROW_INTERVAL_S = 0.05
FULL_DOSE = 25000
_DOSE, _HOLD, _GANTRY, _COLLIMATOR, _Y1, _Y2, _X1, _X2, _LEAVES = 0, 2, 6, 7, 8, 9, 10, 11, 14
_HEADER_LINES = 6
_BY_PAIRS = {60: "millennium120", 40: "millennium80"}


def parse_dynalog(name: str, bank_a: bytes, bank_b: bytes, mlc: str, leaf_scale: float) -> MachineLog:
    (header, a), (other_header, b) = _bank(bank_a, "A"), _bank(bank_b, "B")
    if a.shape != b.shape:
        raise InputError(f"the Dynalog's banks differ in size: A has {len(a)} rows and B {len(b)}")
    if re.findall(r"\w+", header[2]) != re.findall(r"\w+", other_header[2]) or not np.array_equal(
        a[:, _DOSE], b[:, _DOSE]
    ):
        raise InputError("the Dynalog's banks are from different deliveries")
    pairs = (a.shape[1] - _LEAVES) // 4
    mlc_known = bool(mlc) or pairs == 40
    mlc = mlc or _BY_PAIRS[pairs]
    boundaries_mm = MLCS[mlc].boundaries_mm[0]
    if len(boundaries_mm) != pairs + 1:
        raise InputError(f"the Dynalog has {pairs} leaf pairs, which does not fit the {MLCS[mlc].label} MLC")
    if not 1.5 < leaf_scale < 2.5:
        raise InputError("the Dynalog leaf scale must be between 1.5 and 2.5")

    gantry_deg, collimator_deg = ((180 - a[:, column] / 10) % 360 for column in (_GANTRY, _COLLIMATOR))
    is_arc = (
        np.abs(angle_difference(a[:, _DOSE] / 10, a[:, _GANTRY] / 10)).max() < 3 and a[:, _DOSE].max() <= 3600
    )
    if is_arc:
        turned_deg = rotation_deg(gantry_deg)
        done = np.maximum.accumulate(turned_deg / (turned_deg[-1] or 1))
    elif a[:, _DOSE].min() < 0 or a[:, _DOSE].max() > FULL_DOSE:
        raise InputError(f"the Dynalog's dose fraction is outside 0 to {FULL_DOSE}")
    else:
        done = np.maximum.accumulate(a[:, _DOSE] / FULL_DOSE)
    # The first row can come a moment after the beam began.
    start = float(done[0]) if done[0] > 0.01 else 0.0
    done = np.r_[0.0, done[1:] - start]
    jaws_mm = a[:, [_X1, _X2, _Y1, _Y2]] * np.array([-1.0, 1, -1, 1])

    def delivery(column: int) -> Delivery:
        x1_mm, x2_mm = (
            np.multiply(bank[:, column::4], sign * leaf_scale / 100, dtype=np.float32)
            for bank, sign in ((b, -1), (a, 1))
        )
        layer = LeafLayer(boundaries_mm, x1_mm, x2_mm)
        return checked(Delivery(done, (layer,), jaws_mm, gantry_deg, collimator_deg))

    plan = re.fullmatch(r"(\d+(?:\.\d+)+)\W+(\d{1,9})", header[2])
    field = LogField(
        name=f"Beam {plan[2]}" if plan else "",
        planned=delivery(_LEAVES),
        delivered=delivery(_LEAVES + 1),
        interval_s=ROW_INTERVAL_S,
        beam_held=a[:, _HOLD] != 0,
        beam_number=int(plan[2]) if plan else None,
        log_format="dynalog",
        meter="gantry" if is_arc else "fraction",
        start_mu=start,
        interrupted=bool(not is_arc and start + done[-1] < 0.999),
        mlc_known=mlc_known,
    )
    *names, patient_id = (part.strip(' "') for part in re.split("[,;]", header[1]))
    in_name = re.fullmatch(r".\d{14}_(.+)\.dlg", name, re.IGNORECASE)
    return MachineLog(
        format="dynalog",
        kind="treatment",
        fields=(field,) if done[-1] > 0 else (),
        delivered_at=time_in_name(name, first=True),
        patient_id=patient_id if len(names) >= 2 else clean_text(in_name[1]) if in_name else "",
        patient_name="^".join(names).strip("^") if len(names) >= 2 else "",
        plan_uid=plan[1] if plan else "",
        version=header[0],
        mlc=mlc if mlc_known else "",
        notes=() if done[-1] > 0 else ("The beam was stopped before any MU was given.",),
    )


def _bank(data: bytes, bank: str) -> tuple[list[str], np.ndarray]:
    try:
        utf8 = decode(data, unix_line_ends=False).encode()  # changing them takes as long as reading the rows
    except InputError as error:
        raise InputError(f"bank {bank} is not a Dynalog: {error}") from None
    lines = utf8[: 2**16].splitlines(keepends=True)[:16]
    # Pass over a title above the header, and the separators that a spreadsheet pads lines with.
    header = [clean_text(line.decode(errors="ignore").replace("\t", ",")) for line in lines]
    header = [line.rstrip(",; ").strip('"') for line in header]
    above = next((n for n, line in enumerate(header) if line.upper() == "B"), 0)
    header, lines = header[above : above + _HEADER_LINES], lines[: above + _HEADER_LINES]
    if len(header) < _HEADER_LINES or header[0].upper() != "B":
        raise InputError(
            f"bank {bank} is not a Dynalog: it must start with six header lines, the first being B"
        )
    if header[4] not in map(str, _BY_PAIRS):
        raise InputError(f"line 5 of Dynalog bank {bank} must give 40 or 60 leaves")
    width = _LEAVES + 4 * int(header[4])
    text = np.frombuffer(utf8, np.uint8, offset=sum(map(len, lines)))
    table = np.empty((len(text) // (2 * width) + 2, width), np.int32)
    rows, bad_line = _read_integers(text, table)
    if bad_line:
        raise InputError(f"line {len(lines) + bad_line} of Dynalog bank {bank} is not {width} whole numbers")
    if rows < 2:
        raise InputError(f"Dynalog bank {bank} has fewer than two rows")
    return header, table[:rows]


@njit(cache=True, nogil=True)
def _read_integers(text: np.ndarray, table: np.ndarray) -> tuple[int, int]:
    """Fill the table faster than NumPy can. Gives the rows read, and the number of any bad line."""
    flat, width = table.reshape(-1), table.shape[1]
    count, row_start, line, value, sign, digits = 0, 0, 1, 0, 1, 0
    for at in range(len(text) + 1):
        byte = text[at] if at < len(text) else 10
        if 48 <= byte <= 57:
            value, digits = value * 10 + (byte - 48), digits + 1
            continue
        if digits:
            if digits > 9 or byte == 45 or count == len(flat):
                return 0, line
            flat[np.uint64(count)] = sign * value
            count, value, sign, digits = count + 1, 0, 1, 0
            if byte == 44:
                continue
        elif sign < 0:
            return 0, line
        if byte == 45:
            sign = -1
        elif byte == 10 or (byte == 13 and at + 1 < len(text) and text[at + 1] != 10):
            if count - row_start not in (0, width):
                return 0, line
            row_start, line = count, line + 1
        elif byte not in (44, 13, 32, 9, 59, 34):  # comma, return, space, tab, semicolon, quote
            return 0, line
    return count // width, 0
