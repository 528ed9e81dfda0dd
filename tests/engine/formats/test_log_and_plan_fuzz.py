"""Whatever the bytes, a reader raises InputError or gives something that can be analysed and stored."""

import json
import struct
from dataclasses import asdict, replace
from datetime import UTC, datetime

import numpy as np
import pytest

from ml_engine.delivery import analyse, fluence
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.matching import beam_signature, field_signature, match
from ml_engine.delivery.technique import technique
from ml_engine.errors import InputError
from ml_engine.formats import parse_log, parse_plan
from ml_engine.formats.trajectory_file import crc
from ml_engine.simulation.linac import deliver
from ml_engine.simulation.log_files import dynalog_files, trajectory_files, trf_files
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan

AT = datetime(2026, 3, 2, tzinfo=UTC)
ROUNDS = 250
NASTY = [struct.pack("<f", v) for v in (np.nan, np.inf, -1, 0, 3e38, 1e-30, 90)]
NASTY += [struct.pack("<i", v) for v in (2**31 - 1, -(2**31), -1, 1)] + [b"\n", b",", b"9999", b"-", b"\\"]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 6)):
        at = int(len(data) * rng.random() ** rng.choice([1, 3]))
        at -= at % rng.choice([1, 4, 4])
        piece = NASTY[rng.integers(len(NASTY))] if rng.random() < 0.7 else rng.bytes(2)
        data[at : at + len(piece)] = piece
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.1 else data)


def short(field):
    index = np.linspace(0, len(field.planned.mu) - 1, 6)
    return replace(
        field,
        planned=field.planned.at(index),
        delivered=field.delivered.at(index),
        beam_held=np.zeros(6, bool),
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("log_format", ["trajectory", "dynalog", "dynalog arc", "trf"])
def test_logs(log_format):
    rng = np.random.default_rng(len(log_format))
    mlc = "agility" if log_format == "trf" else "millennium80"
    plan = simulate_plan(
        1, "vmat" if "arc" in log_format else "sliding_window", mlc, 0.1, beams=2, size_mm=30
    )
    fields, beam = [short(deliver(beam, rng)) for beam in plan.beams], plan.beams[0]
    signatures = {1: beam_signature(plan, beam)}
    if log_format == "trajectory":
        files = trajectory_files(plan, fields, AT, version="4.0")
    else:
        files = trf_files(fields, AT) if log_format == "trf" else dynalog_files(plan, fields[0], AT)
    read = 0
    for _ in range(ROUNDS):
        name = rng.choice(list(files))
        data = mutate(files[name], rng)
        if name.endswith(".bin"):  # or the checksum would stop nearly all of them
            data = data[:-2] + struct.pack("<H", crc(data[:-2]))
        try:
            log = parse_log(files | {name: data})
        except InputError as error:
            assert "\n" not in str(error)
            continue
        read += 1
        for field in log.fields[:1]:
            signature = field_signature(log, field)
            match(signature, signatures)
            summary = analyse(field, beam if read % 2 else None).summary()
            assert "\\u0000" not in json.dumps([asdict(signature), asdict(summary)], allow_nan=False)
    assert 0 < read < ROUNDS


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_plans():
    rng, read = np.random.default_rng(0), 0
    data = plan_bytes(simulate_plan(1, "static", "millennium80", beams=1))
    for _ in range(ROUNDS * 2):
        try:
            plan = parse_plan(mutate(data, rng))
        except InputError as error:
            assert "\n" not in str(error)
            continue
        read += 1
        for beam in plan.beams:
            d = beam.delivery
            found = [
                asdict(beam_signature(plan, beam)),
                complexity(d, beam.dose_gy),
                technique(d),
                fluence(d, 4).mu_mm2,
            ]
            assert "\\u0000" not in json.dumps([*found, plan.label, plan.fingerprint], allow_nan=False)
    assert 0 < read < ROUNDS * 2
