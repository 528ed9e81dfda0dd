"""Varian trajectory logs (TrueBeam, Edge, Halcyon, Ethos), v2.1 to v5.1, with their .txt sidecars."""

import re
from dataclasses import replace

import numpy as np

from ml_engine.delivery.mlc import MLCS, split_layers
from ml_engine.delivery.model import NO_JAW_MM, Delivery, LogField, MachineLog
from ml_engine.errors import InputError
from ml_engine.formats import trajectory_file as raw
from ml_engine.formats.checks import MAX_MU, check_range, checked, clean_text, couch_readings
from ml_engine.formats.log_files import time_in_name
from ml_engine.formats.text import decode
from ml_engine.formats.trajectory_file import SubBeam, TrajectoryFile

# MV set-up images take up to 3 MU, and an MV cone beam about 10. More is checked, whatever it claims to be.
MAX_IMAGING_MU = 15.0
_MU_SLACK = 0.1
_SIDECAR_BYTES = 2**16
_AXES = (
    raw.COLLIMATOR,
    raw.GANTRY,
    raw.Y1,
    raw.Y2,
    raw.X1,
    raw.X2,
    raw.MU,
    raw.HOLD,
    raw.CONTROL_POINT,
    raw.MLC,
)


def parse_trajectory(name: str, data: bytes, sidecar: bytes = b"") -> MachineLog:
    file = raw.unpack(data)
    if missing := [axis for axis in _AXES if axis not in file.axes]:
        raise InputError(f"the trajectory log lacks axis {missing[0]}")
    for axis, what in ((raw.MU, "MU"), (raw.CONTROL_POINT, "control points")):
        check_range(file.axes[axis], MAX_MU, what)
    for axis, what in ((raw.GANTRY, "gantry angles"), (raw.COLLIMATOR, "collimator angles")):
        check_range(file.axes[axis], 720, what)
    try:
        beside = _key_values(sidecar[:_SIDECAR_BYTES])
    except InputError as error:
        raise InputError(f"the .txt file beside the log cannot be read: {error}") from None
    about = beside | _key_values(file.metadata)
    notes = []
    if sidecar.strip() and not {"patientid", "planuid"} & beside.keys():
        notes.append("The .txt file beside the log names no patient or plan.")

    total_mu = float(np.ptp(file.axes[raw.MU][:, 0, 1]))
    imaging = not any(beam.mu for beam in file.sub_beams) and total_mu <= MAX_IMAGING_MU
    fields = () if imaging else _fields(file, about)
    if not (imaging or fields):
        notes.append("The beam was stopped before any MU was given.")
    patient_id, plan_name, both = _identity_in_name(name, file.sub_beams)
    return MachineLog(
        format="trajectory",
        kind="imaging" if imaging else "treatment",
        fields=fields,
        delivered_at=time_in_name(name),
        patient_id=about.get("patientid", patient_id),
        plan_uid=about.get("planuid", ""),
        plan_name=about.get("planname", plan_name),
        patient_and_plan="" if "patientid" in about else both,
        machine_serial=file.serial,
        version=file.version,
        mlc=file.mlc,
        truncated=file.truncated,
        imaging_mu=total_mu if imaging else 0.0,
        notes=tuple(notes),
    )


def _key_values(text: bytes) -> dict[str, str]:
    """``key:<TAB>value`` lines, by key in lower case without spaces."""
    pairs = (line.partition(":") for line in reversed(decode(text).split("\n")))
    found = {
        "".join(filter(str.isalnum, key.lower())): clean_text(value.strip(' \t,;"').partition("\t")[0])
        for key, _, value in pairs
    }
    return {key: value for key, value in found.items() if value}


def _identity_in_name(name: str, beams: list[SubBeam]) -> tuple[str, str, str]:
    """Patient ID, plan name, and the two together where they cannot be told apart."""
    if not (found := re.fullmatch(r"(.+)_\d{14}\.bin", name, re.IGNORECASE)):
        return "", "", ""
    both = clean_text(found[1])
    for beam in beams:
        ending = "_" + re.sub(r'[<>:"/\\|?*]', "_", beam.name)
        if both.endswith(ending):
            both = both.removesuffix(ending)
            if both.count("_") == 1:
                patient_id, plan_name = both.split("_")
                return patient_id, plan_name, ""
            break
    return "", "", both


def _fields(file: TrajectoryFile, about: dict[str, str]) -> tuple[LogField, ...]:
    beams = file.sub_beams or [SubBeam(0, 0.0, about.get("beamname", ""))]
    firsts = [beam.first_control_point for beam in beams]
    if firsts != sorted(firsts):
        raise InputError("the trajectory log's sub-beams are out of order")
    mu = np.maximum.accumulate(file.axes[raw.MU][:, 0].astype(float))
    control_point = np.maximum.accumulate(file.axes[raw.CONTROL_POINT][:, 0, 0])
    # A beam's last snapshot is also the next one's first, so that no MU falls between them.
    cuts = np.searchsorted(control_point, np.array(firsts[1:]) + 1e-5, side="right") - 1
    cuts = np.r_[0, np.maximum(cuts, 0), len(mu) - 1]
    fields: list[LogField] = []
    reached = 0
    for index, beam in enumerate(beams):
        rows = slice(cuts[index], cuts[index + 1] + 1)
        expected_mu, actual_mu = (mu[rows] - mu[rows][0]).T
        most_mu = max(expected_mu[-1], actual_mu[-1])
        if most_mu < _MU_SLACK / 2 or (not beam.mu and most_mu <= MAX_IMAGING_MU):
            continue
        # The sidecar and the header's text describe one beam of an auto-sequenced log.
        described = len(beams) == 1 or about.get("beamname") == beam.name
        beam_mu, start_mu = beam.mu, 0.0
        if not fields:
            original_mu = _number(about.get("originalmu", "")) if described else 0.0
            # The move from one beam to the next takes up a control point.
            mid_beam = control_point[0] > beam.first_control_point + (index > 0) + 0.05
            if mu[0, 0] > 5 * _MU_SLACK + (before_mu := sum(other.mu for other in beams[:index])):
                start_mu, beam_mu = mu[0, 0] - before_mu, max(beam_mu, original_mu)
            elif beam.mu and original_mu > beam.mu + 1 and (mid_beam or len(beams) == 1):
                start_mu, beam_mu = original_mu - beam.mu, original_mu
            elif mid_beam and beam.mu > expected_mu[-1] + _MU_SLACK:
                start_mu = beam.mu - expected_mu[-1]
        cut_off = file.truncated and cuts[index + 1] == len(mu) - 1
        number = about.get("beamnumber", "") if described else ""
        fields.append(
            LogField(
                name=beam.name or (about.get("beamname", "") if described else ""),
                planned=_delivery(file, rows, 0, expected_mu),
                delivered=_delivery(file, rows, 1, actual_mu),
                interval_s=file.interval_s,
                beam_held=file.axes[raw.HOLD][rows, 0, 1] != 0,
                beam_number=int(number) if re.fullmatch(r"\d{1,9}", number) else None,
                energy=_energy(about.get("energy", "")) if described else "",
                beam_mu=beam_mu or None,
                start_mu=float(start_mu),
                interrupted=bool(not cut_off and start_mu + expected_mu[-1] < beam_mu - _MU_SLACK),
                truncated=bool(cut_off),
                couch_sense_known=file.machine_scale,
            )
        )
        reached = index + 1
    if fields and not file.truncated:
        fields[-1] = replace(fields[-1], beams_not_started=sum(beam.mu > 0 for beam in beams[reached:]))
    return tuple(fields)


def _delivery(file: TrajectoryFile, rows: slice, side: int, mu: np.ndarray) -> Delivery:
    def axis(number: int) -> np.ndarray:
        return file.axes[number][rows, 0, side].astype(float)

    boundaries_mm = MLCS[file.mlc].boundaries_mm
    pairs = sum(len(layer) - 1 for layer in boundaries_mm)
    leaves_cm = file.axes[raw.MLC][rows, 2:, side]  # after the two carriages
    if leaves_cm.shape[1] != 2 * pairs:
        raise InputError(f"the log holds {leaves_cm.shape[1]} leaves, but its MLC model has {2 * pairs}")
    with np.errstate(over="ignore", invalid="ignore"):
        layers = split_layers(leaves_cm[:, pairs:] * -10, leaves_cm[:, :pairs] * 10, boundaries_mm)
        open_mm = 10 * np.column_stack([axis(jaw) for jaw in (raw.X1, raw.X2, raw.Y1, raw.Y2)])
    open_mm[open_mm > 1e30] = NO_JAW_MM  # the largest float stands for "no value"
    angles = [(180 - axis(a) if file.machine_scale else axis(a)) % 360 for a in (raw.GANTRY, raw.COLLIMATOR)]
    couch_deg = None
    if raw.COUCH in file.axes:
        with np.errstate(invalid="ignore"):
            couch_deg = couch_readings(180 - axis(raw.COUCH) if file.machine_scale else axis(raw.COUCH))
    return checked(
        Delivery(np.ascontiguousarray(mu), layers, open_mm * [-1, 1, -1, 1], angles[0], angles[1], couch_deg)
    )


def _number(text: str) -> float:
    return float(text.replace(",", ".")) if re.fullmatch(r"\d{1,6}([.,]\d+)?", text) else 0.0


def _energy(text: str) -> str:
    """The energy as plans name it: 6x is 6X, and 10xFFF is 10FFF."""
    return re.sub(r"X?[ -]?FFF", "FFF", text.upper())[:16]
