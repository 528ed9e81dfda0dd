"""Each target gives its simulated seed files and a function of bytes, which may raise only InputError."""

import hashlib
import io
import json
import struct
import tempfile
import zipfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl

from ml_engine.formats import (
    case_archive,
    case_sources,
    ct,
    dicom_headers,
    parse_log,
    parse_plan,
    results,
    rtdose,
    rtimage,
    rtplan,
    rtstruct,
    scans,
    sheets,
)
from ml_engine.formats.trajectory_file import crc
from ml_engine.machine_tests.performance_check import read_performance_check
from ml_engine.simulation import log_files, machine_tests
from ml_engine.simulation import scans as tank
from ml_engine.simulation.case_files import CaseExport, zipped
from ml_engine.simulation.linac import deliver
from ml_engine.simulation.phantoms import small_phantom
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan
from ml_engine.simulation.portal_file import portal_image_bytes
from ml_engine.voltron.plan_geometry import geometry_of

AT = datetime(2026, 3, 2, 9)  # noqa: DTZ001 - a linac's clock has no zone
SHEET = "Patient ID,Plan,Field,Date,Criteria,Pass rate (%)\nA1,Prostate,1,2026-03-02 09:00,3%/2mm,98.5\n"
TARGETS = {}
# Folders of QAPLATFORM_REAL_DATA whose small files are seeds too.
REAL = {
    "trajectory": "logs/**/*.bin",
    "trf": "logs/**/*.trf",
    "plan": "plans/*.dcm",
    "scan": "scans/*/*",
    "sheet": "qa-results/*.csv",
}


def target(function):
    TARGETS[function.__name__] = function
    return function


def _delivery(mlc="millennium80"):
    plan = simulate_plan(1, "sliding_window", mlc, 0.1, beams=1, size_mm=30)
    field = deliver(plan.beams[0], np.random.default_rng(0))
    index = np.linspace(0, len(field.planned.mu) - 1, 6)
    return plan, replace(
        field,
        planned=field.planned.at(index),
        delivered=field.delivered.at(index),
        beam_held=np.zeros(6, bool),
    )


def _log(files, ending, mend=bytes):
    name = next(name for name in sorted(files) if name.endswith(ending))
    return [files[name]], lambda data: parse_log(files | {name: mend(data)})


def _member(packed, name):
    """Mutations inside a zip, which its checksums would otherwise stop."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        members = {one: archive.read(one) for one in archive.namelist()}
    return members[name], lambda data: zipped(members | {name: data})


def _workbook():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for line in SHEET.splitlines():
        book.active.append([*line.split(","), AT, 0.95])
    book.save(saved)
    return saved.getvalue()


def _results(data):
    table = results.open_table(data)
    results.read_rows(table, results.recognise(table.header))


def _export():
    export = CaseExport(small_phantom())
    slices = list(export.ct().values())
    return export, slices, ct.read_ct(slices, len(slices))


@target
def trajectory():
    plan, field = _delivery()
    files = log_files.trajectory_files(plan, [field], AT, version="4.0")
    return _log(files, ".bin", lambda data: data[:-2] + struct.pack("<H", crc(data[:-2])))


@target
def sidecar():
    plan, field = _delivery()
    return _log(log_files.trajectory_files(plan, [field], AT), ".txt")


@target
def dynalog():
    return _log(log_files.dynalog_files(*_delivery(), AT), ".dlg")


@target
def trf():
    return _log(log_files.trf_files([_delivery("agility")[1]], AT), ".trf")


@target
def plan():
    return [plan_bytes(simulate_plan(1, "static", "millennium80", beams=1))], parse_plan


@target
def portal_image():
    return [portal_image_bytes(np.eye(12), taken_at=AT, plan_uid="1.2")], rtimage.parse_rt_image


@target
def performance_check():
    return [machine_tests.performance_check(leaf_errors_mm={})[1]], read_performance_check


@target
def scan():
    one = tank.profile(
        tank.SimulatedLinac(), 30, 50, None, tank.Tank(step_mm=5), np.random.default_rng(0), axis="inline"
    )
    return (
        [scans.write_scans([one], export) for export in scans.EXPORTS],
        lambda data: (scans.is_scan_file(data), scans.parse_scans(data, scans.Answers(axis="inline"))),
    )


@target
def sheet():
    return [SHEET.encode(), SHEET.replace(",", ";").encode("utf-16"), _workbook()], _results


@target
def worksheet():
    seed, pack = _member(_workbook(), "xl/worksheets/sheet1.xml")
    return [seed], lambda data: sheets.read_sheets(pack(data))


@target
def ct_slice():
    _, slices, _ = _export()
    return slices[:1], lambda data: (dicom_headers.identify(data), ct.read_ct([data, *slices[1:4]], 4))


@target
def structure_set():
    export, _, image = _export()
    return [export.structure_set()], lambda data: (
        dicom_headers.identify(data),
        rtstruct.read_regions(data, image),
    )


@target
def dose():
    export, _, image = _export()
    seed = export.dose(np.ones(export.case.hu.shape, np.float32))
    return [seed], lambda data: (
        dicom_headers.identify(data),
        rtdose.read_dose(data, image.position).on(image.grid),
    )


@target
def plan_of_a_case():
    seed = CaseExport(small_phantom()).plan([0, 120])
    return [seed], lambda data: (dicom_headers.identify(data), geometry_of(rtplan.parse_outline(data), "HFS"))


@target
def case_zip():
    def read(data):
        case_sources.archive_kind(io.BytesIO(data))
        for member in case_sources.zip_readers(io.BytesIO(data)).values():
            member()

    return [zipped({"a/CT.dcm": b"1" * 200, "RS.dcm": b"2"})], read


@target
def case():
    return [case_archive.write_case(small_phantom())], case_archive.read_case


@target
def case_array():
    seed, pack = _member(case_archive.write_case(small_phantom()), "spacing_mm.npy")
    return [seed], lambda data: case_archive.read_case(pack(data))


@target
def backup():
    from apps.operations import archive

    path = Path(tempfile.mkdtemp(), "backup.tar")
    with archive.writing(path, archive.Manifest("0", "", 15, "", [], {}, ["0" * 64])) as writer:
        writer.add("secrets/" + "k" * 100, json.dumps("secret").encode())

    def read(data):
        path.write_bytes(data + archive.SEAL.format(hashlib.sha256(data).hexdigest()).encode())
        archive.read_manifest(path)
        for _, file in archive.contents(path):
            file.read()

    return [path.read_bytes()[: -archive.SEAL_BYTES][:4096]], read
