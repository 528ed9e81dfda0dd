"""Elekta treatment record files (TRF) from an Agility head."""

import re
import struct
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import numpy as np

from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import NO_JAW_MM, Delivery, LeafLayer, LogField, MachineLog
from ml_engine.errors import InputError
from ml_engine.formats.checks import MAX_BEAMS_IN_FILE, MAX_MU, checked, clean_text, couch_readings
from ml_engine.formats.text import decode

TRF_INTERVAL_S = 0.04
STATE_ITEM, DOSE_ITEM, GANTRY_ITEM, COLLIMATOR_ITEM, Y2_JAW, Y1_JAW = 2543, 2238, 2224, 2225, 2060, 2061
COUCH_ITEM = 2226  # its rotation, in whole degrees where every other position is in tenths
WEDGE_ITEM, WEDGE_IN, WEDGE_OUT = 2541, 1, 2
COUCH_TRAVEL, LEAF_GUIDES = (2227, 2228, 2229), (2064, 2065)
# Elekta's banks Y2 and Y1 are DICOM's X1 and X2, with the leaves numbered from the other end.
X1_LEAVES, X2_LEAVES = range(2459, 2379, -1), range(2539, 2459, -1)
READING, ACTUAL, ERROR = 111, 129, 220  # the expected position is the actual one plus the error
RADIATING, ENDED_WELL, FAULT = 42, 46, 47
LAYOUTS = {1: ("<i2", 0), 2: ("<i2", 8), 3: ("<i2", 8), 4: ("<i4", 8)}  # values, and bytes of clock
_ENDINGS = (45, ENDED_WELL, FAULT)


def parse_trf(data: bytes) -> MachineLog:
    strings, at = [], 0
    for _ in range(4):
        length = data[at] if at < len(data) else 0
        strings.append(data[at + 1 : at + 1 + length])
        at += 1 + length
    delivered_at = _time(*(clean_text(one.decode("ascii", "replace")) for one in strings[:2]))
    field_name, serial = (clean_text(decode(one)) for one in strings[2:])
    if len(data) < at + 16:
        raise InputError("the TRF is cut short inside its header")
    stated_tenths, layout, count = struct.unpack_from("<dii", data, at)
    if layout not in LAYOUTS:
        raise InputError(f"TRF layout {layout} is not supported; 1 to 4 are")
    start = at + 16 + 4 * count
    if not (0 < count < 2000 and start <= len(data) and 0 <= stated_tenths <= 10 * MAX_MU):
        raise InputError("the TRF's header is damaged")
    items = np.frombuffer(data, "<i2", 2 * count, at + 16).reshape(-1, 2).tolist()
    columns = {(item, part): column for column, (item, part) in enumerate(items)}
    # A Unity lists all that an Agility does, its 160 leaves included, but for the guides that carry them.
    listed = {item for item, _ in columns}
    if listed.issuperset(COUCH_TRAVEL) and listed.isdisjoint(LEAF_GUIDES):
        raise InputError(
            "the TRF lists no leaf guides, so it is from an Elekta Unity or another head with leaves of its "
            "own width; only Agility heads are supported"
        )
    value_type, clock_bytes = LAYOUTS[layout]
    row_type = np.dtype([("clock", "u1", (clock_bytes,)), ("values", value_type, (count,))])
    if (len(data) - start) % row_type.itemsize or len(data) - start < 2 * row_type.itemsize:
        raise InputError("the TRF is cut short")
    table = np.frombuffer(data, row_type, offset=start)["values"]

    def read(items: range | list[int], part: int, rows: slice = slice(None)) -> np.ndarray:
        if missing := [item for item in items if (item, part) not in columns]:
            raise InputError(f"the TRF lacks item {missing[0]}; only Agility heads are supported")
        return table[rows][:, [columns[item, part] for item in items]]

    def delivery(rows: slice, mu: np.ndarray, expected: bool) -> Delivery:
        def position(items: range | list[int]) -> np.ndarray:
            tenths = read(items, ACTUAL, rows).astype(np.float32, order="C")
            return (tenths + read(items, ERROR, rows) if expected else tenths) / 10

        y1, y2, gantry, collimator = position([Y1_JAW, Y2_JAW, GANTRY_ITEM, COLLIMATOR_ITEM]).astype(float).T
        wide = np.full(len(mu), NO_JAW_MM)
        layer = LeafLayer(MLCS["agility"].boundaries_mm[0], position(X1_LEAVES), position(X2_LEAVES))
        jaws_mm, couch_deg = np.column_stack([-wide, wide, -y1, y2]), None
        if (
            COUCH_ITEM,
            ACTUAL,
        ) in columns:  # where it stood is what counts, and is too coarse to have an error
            couch_deg = couch_readings(read([COUCH_ITEM], ACTUAL, rows)[:, 0].astype(float))
        wedge_in = None
        if (WEDGE_ITEM, READING) in columns:  # a row's MU were given since the row before
            is_in = read([WEDGE_ITEM], READING, rows)[:, 0] == WEDGE_IN
            wedge_in = np.r_[is_in[1:], is_in[-1]]
        return Delivery(mu, (layer,), jaws_mm, gantry % 360, collimator % 360, couch_deg, wedge_in)

    state, dose = read([STATE_ITEM, DOSE_ITEM], READING).astype(np.int64).T
    if value_type == "<i2":
        dose %= 2**16  # past 3276.7 MU
    # The meter goes back to 0 for each beam; a reading that merely slips is no new beam.
    resets = np.flatnonzero(dose[1:] < dose[:-1] / 2) + 1
    if len(resets) > MAX_BEAMS_IN_FILE:
        raise InputError("the TRF's dose readings are damaged")
    label = field_name.partition("/")[2] or field_name
    fields = []
    for first, end in pairwise([0, *resets, len(dose)]):
        mu = np.r_[0, np.maximum.accumulate(dose[first:end])[1:]] / 10
        if not (rising := np.flatnonzero(np.diff(mu) > 0)).size:
            continue
        if mu.min() < 0:
            raise InputError("the TRF's dose readings are damaged")
        # Before and after the beam, axes are on their way elsewhere and may hold no value at all.
        rows, mu = slice(first + rising[0], first + rising[-1] + 2), mu[rising[0] : rising[-1] + 2]
        planned, delivered = (checked(delivery(rows, mu, expected)) for expected in (True, False))
        fields.append(
            LogField(
                label,
                planned,
                delivered,
                TRF_INTERVAL_S,
                state[rows] != RADIATING,
                log_format="trf",
                couch_sense_known=False,
            )
        )

    truncated = state[-1] not in _ENDINGS
    if fields:
        # The header gives the MU of all beams together, so the last beam answers for any difference.
        last, before_mu = fields[-1], sum(field.delivered.total_mu for field in fields[:-1])
        beam_mu = stated_tenths / 10 - before_mu if stated_tenths / 10 > before_mu + 0.1 else None
        rounding_mu = 0.1 * len(fields) + 0.01  # the meter drops each beam's hundredths
        if beam_mu and len(fields) > 1 and abs(beam_mu - last.delivered.total_mu) <= rounding_mu:
            beam_mu = last.delivered.total_mu
        short = not beam_mu or last.delivered.total_mu < beam_mu - rounding_mu
        last = replace(last, beam_mu=beam_mu, interrupted=bool(short and state[-1] == FAULT))
        fields[-1] = replace(last, truncated=bool(short and truncated))
    if len(fields) > 1:
        fields = [replace(field, name=f"{label} ({n})".strip()) for n, field in enumerate(fields, 1)]
    return MachineLog(
        format="trf",
        kind="treatment",
        fields=tuple(fields),
        delivered_at=delivered_at,
        plan_name=field_name,
        machine_serial=serial,
        version=str(layout),
        mlc="agility",
        truncated=bool(truncated),
        notes=() if fields else ("The beam was stopped before any MU was given.",),
    )


def _time(utc: str, offset: str) -> datetime:
    shift = re.fullmatch(r"([+-])([01]\d):?([0-5]\d)", offset)
    zone = timezone(
        int(shift[1] + "1") * timedelta(hours=int(shift[2]), minutes=int(shift[3])) if shift else timedelta()
    )
    try:
        return datetime.strptime(utc.replace("-", "/"), "%y/%m/%d %H:%M:%S %z").astimezone(zone)
    except ValueError:
        raise InputError("not a TRF: it does not start with a time") from None
