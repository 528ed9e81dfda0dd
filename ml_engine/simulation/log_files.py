"""Write simulated fields as the files that linacs write. Each function gives their contents by name."""

import io
import re
import struct
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ml_engine.delivery.mlc import MLCS, identify_mlc
from ml_engine.delivery.model import NO_JAW_MM, Delivery, LeafLayer, LogField, RTPlan, angle_difference
from ml_engine.delivery.technique import gantry_travel_deg
from ml_engine.formats import trajectory_file as raw
from ml_engine.formats import trf
from ml_engine.formats.reading import DYNALOG_LEAF_SCALE

Files = dict[str, bytes]

_POINTS = 10  # control points given to each sub-beam


def save(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in files]


def trajectory_files(
    plan: RTPlan,
    fields: Sequence[LogField],
    at: datetime,
    *,
    version: str = "3.0",
    sidecar: bool = True,
    serial: str = "",
) -> Files:
    """Write one log, auto-sequenced if given several fields. Without an MLC, a Millennium 120 stands open."""
    first = fields[0]
    mlc = next(
        (identify_mlc([a.boundaries_mm for a in f.planned.layers]) for f in fields if f.planned.layers), None
    )
    mlc = "millennium120" if mlc is None else mlc
    codes = {key: code for code, key in raw.MLC_CODES.items()}
    if mlc not in codes:
        raise ValueError("a trajectory log needs a Varian MLC")
    parts, records, mu_before = [], b"", np.full(2, first.start_mu, float)
    for n, field in enumerate(fields):
        progress = (field.start_mu + field.planned.mu) / (field.beam_mu or field.planned.total_mu or 1)
        point = (_POINTS + 1) * n + _POINTS * np.minimum(progress, 1)
        sides = [_axes(d, mlc, mu) for d, mu in zip((field.planned, field.delivered), mu_before, strict=True)]
        shared = {raw.HOLD: 2.0 * field.beam_held, raw.CONTROL_POINT: point}
        parts.append(
            {axis: np.stack([(s | shared)[axis] for s in sides], axis=-1) for axis in sides[0] | shared}
        )
        mu_before += (field.planned.total_mu, field.delivered.total_mu)
        name = field.name.encode("utf-7" if version == "3.0" else "utf-8")
        layout = f"<iffi{raw.NAME_BYTES[version[0]]}s32x"
        records += struct.pack(layout, max((_POINTS + 1) * n - 1, 0), field.beam_mu or 0, 120, n, name)
    axes = {axis: np.concatenate([part[axis] for part in parts]) for axis in sorted(parts[0])}
    count = len(axes[raw.MU])
    couch_axes = range(6, 10 if version == "2.1" else 12)
    axes = {axis: np.zeros((count, 2)) for axis in couch_axes} | axes
    order = sorted(axes)
    if version == "5.1":
        axes[raw.CLOCK] = np.repeat(np.arange(count)[:, None] * first.interval_s, 2, axis=1)
        order = [raw.CLOCK, *order[::-1]]
    tables = [axes[axis].reshape(count, -1, 2) for axis in order]

    about = {"Patient ID": plan.patient_id, "Plan Name": plan.label, "Plan UID": plan.uid}
    mu, energy = f"{first.beam_mu or 0:.4f}", first.energy.replace("X", "x").replace("FFF", "xFFF")
    header = struct.pack(
        "<16s16s3i", raw.SIGNATURE, version.encode(), 1024, round(first.interval_s * 1000), len(order)
    )
    header += np.array([*order, *(table.shape[1] for table in tables)], "<i4").tobytes()
    header += struct.pack("<5i", 1, len(fields), fields[-1].truncated, count, codes[mlc])
    if version >= "4":
        text = _lines(
            about | {"Original MU": mu, "Remaining MU": "0", "Energy": energy, "BeamName": first.name}
        )
        header += struct.pack(f"<{raw.METADATA_BYTES}s?6s", text, mlc == "halcyon", serial.encode())
    data = header.ljust(raw.HEADER_BYTES, b"\0") + records + np.hstack(tables, dtype="<f4").tobytes()
    stem = _file_name(f"{plan.patient_id}_{plan.label}_{first.name}_{at:%Y%m%d%H%M%S}")
    files = {f"{stem}.bin": data + struct.pack("<H", raw.crc(data))}
    if sidecar:
        beam = {
            "Beam Number ": first.beam_number,
            "Beam Name ": first.name,
            "Original MU ": mu,
            "Energy ": energy,
        }
        files[f"{stem}.txt"] = _lines(about | beam)
    return files


def imaging_files(plan: RTPlan, at: datetime, *, mu: float = 0.0, name: str = "KVKV_SetupPair") -> Files:
    """A set-up image's trajectory log: kV with no MU, or MV with 1 to 3."""
    still = np.zeros(25)
    delivery = Delivery(np.linspace(0, mu, 25), (), np.tile([-50.0, 50, -50, 50], (25, 1)), still, still)
    return trajectory_files(plan, [LogField(name, delivery, delivery, 0.02, still > 0)], at, sidecar=False)


def _axes(d: Delivery, mlc: str, mu_before: float) -> dict[int, np.ndarray]:
    parked = np.full((len(d.mu), len(MLCS[mlc].boundaries_mm[0]) - 1), NO_JAW_MM)
    layers = d.layers or (LeafLayer(MLCS[mlc].boundaries_mm[0], -parked, parked),)
    leaves_mm = [np.zeros((len(d.mu), 2)), *(a.x2_mm for a in layers), *(-a.x1_mm for a in layers)]
    jaws_cm = d.jaws_mm * [-0.1, 0.1, -0.1, 0.1]
    if mlc == "halcyon":
        jaws_cm[:] = np.finfo(np.float32).max
    return {
        raw.COLLIMATOR: (180 - d.collimator_deg) % 360,
        raw.GANTRY: (180 - d.gantry_deg) % 360,
        raw.COUCH: (180 - _couch_deg(d)) % 360,
        **dict(zip((raw.X1, raw.X2, raw.Y1, raw.Y2), jaws_cm.T, strict=True)),
        raw.MU: mu_before + d.mu,
        raw.MLC: np.hstack(leaves_mm, dtype=np.float32) / 10,
    }


def _couch_deg(d: Delivery) -> np.ndarray:
    return np.zeros(len(d.mu)) if d.couch_deg is None else d.couch_deg


def dynalog_files(plan: RTPlan, field: LogField, at: datetime) -> Files:
    """Banks A and B of a field with 40 or 60 leaf pairs. As on a Clinac, leaves trail by one row."""
    index = _resampled(field, 0.05)
    planned, delivered = field.planned.at(index), field.delivered.at(index)
    trailing = field.delivered.at(np.r_[index[0], index[:-1]]).layers[0]
    gantry, collimator = (
        np.rint((180 - a) * 10) % 3600 for a in (delivered.gantry_deg, delivered.collimator_deg)
    )
    dose = 25000 * (field.start_mu + planned.mu) / (field.beam_mu or planned.total_mu)
    held, zero = field.beam_held[index.astype(int)], np.zeros(len(index))
    x1, x2, y1, y2 = delivered.jaws_mm.T
    first = gantry if gantry_travel_deg(field.planned) > 2 else dose
    common = np.column_stack(
        [first, zero, held, ~held, zero, zero, gantry, collimator, -y1, y2, -x1, x2, zero, zero]
    )
    last_name, _, first_name = plan.patient_name.partition("^")
    pairs = trailing.x1_mm.shape[1]
    header = (
        f"B\n{last_name},{first_name},{plan.patient_id}\n{plan.uid},{field.beam_number}\n   102\n{pairs}\n 1"
    )
    files = {}
    for bank, expected, actual in (
        ("A", planned.layers[0].x2_mm, trailing.x2_mm),
        ("B", -planned.layers[0].x1_mm, -trailing.x1_mm),
    ):
        leaves = np.stack([expected, actual, expected, expected], axis=-1).reshape(len(index), -1)
        table = np.rint(np.hstack([common, leaves * 100 / DYNALOG_LEAF_SCALE])).astype(int)
        text = io.StringIO()
        np.savetxt(text, table, "%d", ",", header=header, comments="")
        files[_file_name(f"{bank}{at:%Y%m%d%H%M%S}_{plan.patient_id}.dlg")] = text.getvalue().encode()
    return files


def trf_files(
    fields: Sequence[LogField], at: datetime, *, label: str = "", serial: str = "0001", layout: int = 3
) -> Files:
    """One TRF of fields on an Agility head. A naive time is taken as UTC."""
    at = at if at.tzinfo else at.replace(tzinfo=UTC)
    axes = [trf.GANTRY_ITEM, trf.COLLIMATOR_ITEM, trf.Y1_JAW, trf.Y2_JAW, *trf.X1_LEAVES, *trf.X2_LEAVES]
    items = [
        (trf.STATE_ITEM, trf.READING),
        (trf.DOSE_ITEM, trf.READING),
        *((a, part) for part in (trf.ACTUAL, trf.ERROR) for a in axes),
        (trf.COUCH_ITEM, trf.ACTUAL),
    ]
    if any(field.planned.wedge_in is not None for field in fields):
        items.append((trf.WEDGE_ITEM, trf.READING))
    parts = []
    for field in fields:
        index = _resampled(field, trf.TRF_INTERVAL_S)
        planned, delivered = field.planned.at(index), field.delivered.at(index)
        expected, actual = _tenths(planned), _tenths(delivered)
        error = expected - actual
        error[:, :2] = 10 * angle_difference(expected[:, :2] / 10, actual[:, :2] / 10)
        state = np.where(field.beam_held[index.astype(int)], 41, trf.RADIATING)
        couch_deg = angle_difference(_couch_deg(delivered), np.zeros(1))
        is_in = np.zeros(len(index), bool) if delivered.wedge_in is None else delivered.wedge_in
        wedge = np.where(np.r_[is_in[0], is_in[:-1]], trf.WEDGE_IN, trf.WEDGE_OUT)
        columns = [state, delivered.mu * 10, actual, error, couch_deg, wedge]
        parts.append(np.rint(np.column_stack(columns)[:, : len(items)]).astype(int))
    table = np.vstack([*parts, parts[-1][-1:]])
    table[-1, 0] = trf.FAULT if fields[-1].interrupted else trf.ENDED_WELL
    value_type, clock_bytes = trf.LAYOUTS[layout]
    clock = (40 * np.arange(len(table), dtype="<i8"))[:, None].view(np.uint8)[:, :clock_bytes]
    utc, offset = at.astimezone(UTC), f"{at:%z}"
    texts = [f"{utc:%y/%m/%d %H:%M:%S} Z", f"{offset[:3]}:{offset[3:]}", label, serial]
    header = b"".join(bytes([len(text.encode())]) + text.encode() for text in texts)
    stated_mu = sum((field.beam_mu or field.planned.total_mu) - field.start_mu for field in fields)
    header += (
        struct.pack("<dii", round(stated_mu * 10), layout, len(items)) + np.array(items, "<i2").tobytes()
    )
    rows = np.hstack([clock, table.astype(value_type).view(np.uint8)])
    return {_file_name(f"{utc:%y_%m_%d %H_%M_%S} Z {label[:40]}.trf"): header + rows.tobytes()}


def _tenths(d: Delivery) -> np.ndarray:
    angles = [angle_difference(angle, 0 * angle) for angle in (d.gantry_deg, d.collimator_deg)]
    (layer,) = d.layers
    return np.rint(
        10 * np.column_stack([*angles, -d.jaws_mm[:, 2], d.jaws_mm[:, 3], layer.x1_mm, layer.x2_mm])
    )


def _resampled(field: LogField, interval_s: float) -> np.ndarray:
    last = len(field.planned.mu) - 1
    return np.r_[np.arange(0, last, interval_s / field.interval_s), last]


def _lines(values: Mapping[str, object]) -> bytes:
    return "".join(f"{key}:\t{value}\r\n" for key, value in values.items()).encode()


def _file_name(text: str) -> str:
    return re.sub(r'[<>:"/\\|?*]', "_", text)
