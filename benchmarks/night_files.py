"""The plans and logs of a clinic's night, made from a few real files."""

import hashlib
import io
import re
import zipfile
from abc import ABC, abstractmethod
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import UID, generate_uid

from ml_engine.delivery.mlc import identify_mlc
from ml_engine.delivery.model import Delivery, PlanBeam, RTPlan
from ml_engine.formats import parse_plan, read_log
from ml_engine.formats.trajectory_file import MLC_CODES, crc
from ml_engine.simulation.linac import deliver
from ml_engine.simulation.log_files import Files, trajectory_files
from ml_engine.simulation.plan_file import plan_bytes

LOGS_A_PATIENT = 5
SPARE_HEADER_BYTES = slice(1016, 1024)
CONTROL_POINTS = 178  # those of a full arc from Eclipse
FRACTIONS = 30
MACHINE = "Linac"
OWN_UIDS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")
FIRST_DAY = datetime.combine(datetime.now().date() - timedelta(days=7), time(7))  # noqa: DTZ005 - a linac's clock


def _identifier(patient: int) -> str:
    return f"P{patient:06}"


def _uid(patient: int) -> str:
    return generate_uid(entropy_srcs=["night", str(patient)])


def _moment(patient: int, day: int, index: int) -> datetime:
    return FIRST_DAY + timedelta(days=day, seconds=patient, minutes=2 * index)


class Patients(ABC):
    """Any number of patients, each of whom has one plan and is treated once a day."""

    courses: list  # the patients take these in turn

    @abstractmethod
    def plan(self, patient: int) -> Files:
        """What the planning system exports."""

    @abstractmethod
    def logs(self, patient: int, day: int) -> Files:
        """What the linac writes."""

    @abstractmethod
    def log_count(self, patient: int) -> int: ...

    def needed_for(self, logs: int) -> int:
        """How many patients give at least so many logs a day."""
        patients = 0
        while logs > 0:
            logs, patients = logs - self.log_count(patients), patients + 1
        return patients


def _control_points(planned: Delivery) -> Delivery:
    """A log's expected states, cut down to the fewest that describe them well, as a plan's control points do."""
    mu_share = 100 * planned.mu / planned.total_mu
    gantry_deg = np.unwrap(planned.gantry_deg, period=360)
    states = np.column_stack([mu_share, gantry_deg, planned.jaws_mm, *planned.banks_mm])
    strays: dict[tuple[int, int], tuple[float, int]] = {}

    def note(first: int, last: int) -> None:
        mu, part = planned.mu[first : last + 1], states[first : last + 1]
        share = (mu - mu[0]) / (mu[-1] - mu[0] or 1)
        off = np.abs(part - part[0] - share[:, None] * (part[-1] - part[0])).max(axis=1)[1:-1]
        strays[first, last] = (
            (off.max(), first + 1 + int(off.argmax())) if off.size and mu[-1] > mu[0] else (0, 0)
        )

    note(0, len(states) - 1)
    while len(strays) < CONTROL_POINTS - 1 and max(strays.values())[0] > 0.05:
        first, last = max(strays, key=strays.__getitem__)
        middle = strays.pop((first, last))[1]
        note(first, middle)
        note(middle, last)
    points = planned.at(np.unique(list(strays)).astype(float))
    layers = tuple(replace(one, x1_mm=one.x1_mm.round(2), x2_mm=one.x2_mm.round(2)) for one in points.layers)
    halfway = planned.at_even_mu(1).at(
        np.zeros(len(points.mu))
    )  # a log begins with the move from the beam before
    return replace(points, layers=layers, collimator_deg=halfway.collimator_deg, couch_deg=halfway.couch_deg)


def _mlc(delivery: Delivery) -> str:
    return identify_mlc([layer.boundaries_mm for layer in delivery.layers]) or ""


class WithRealLogs(Patients):
    """Their logs are real ones, up to five each. Their plans are made from the expected values in those logs."""

    def __init__(self, folders: list[Path]) -> None:
        read = {path: read_log(path).fields for folder in folders for path in sorted(folder.glob("*.bin"))}
        self.fields = {path: fields for path, fields in read.items() if fields}
        self.courses: list[list[Path]] = []
        for path in self.fields:
            if course := next((one for one in self.courses if self._fits(path, one)), None):
                course.append(path)
            else:
                self.courses.append([path])

    def _fits(self, path: Path, course: list[Path]) -> bool:
        """A plan is for one MLC, and does not hold the same beam twice."""
        ours, theirs = self.fields[path], [field for one in course for field in self.fields[one]]
        is_repeat = {one.beam_mu for one in ours} & {one.beam_mu for one in theirs}
        return (
            len(course) < LOGS_A_PATIENT
            and _mlc(ours[0].planned) == _mlc(theirs[0].planned)
            and not is_repeat
        )

    @cached_property
    def _beams(self) -> list[tuple[PlanBeam, ...]]:
        return [
            tuple(
                PlanBeam(
                    number,
                    field.name,
                    _control_points(field.planned),
                    field.energy or "6X",
                    MACHINE,
                    isocentre_mm=(0, 0, 0),
                    patient_position="HFS",
                )
                for number, field in enumerate((one for path in paths for one in self.fields[path]), 1)
            )
            for paths in self.courses
        ]

    @cached_property
    def _plan_files(self) -> list[bytes]:
        """One for each course, of patient 0. Writing DICOM is slow, so the others' are edited copies."""
        return [
            plan_bytes(RTPlan(_uid(0), "Plan", _identifier(0), "Simulated^Patient", beams, {1: FRACTIONS}))
            for beams in self._beams
        ]

    def plan(self, patient: int) -> Files:
        data = self._plan_files[patient % len(self.courses)]
        return {f"{_identifier(patient)}.dcm": _for_patient(data, patient)}

    def log_count(self, patient: int) -> int:
        return len(self.courses[patient % len(self.courses)])

    def logs(self, patient: int, day: int) -> Files:
        """Each is made a distinct file by a number in its header's padding."""
        files = {}
        for index, source in enumerate(self.courses[patient % len(self.courses)]):
            data = bytearray(source.read_bytes())
            data[SPARE_HEADER_BYTES] = ((day + 1 << 32) + patient).to_bytes(8, "little")
            data[-2:] = crc(memoryview(data)[:-2]).to_bytes(2, "little")
            at = _moment(patient, day, index)
            beam = re.sub(r'[<>:"/\\|?*]', "_", self.fields[source][0].name)
            files[f"{_identifier(patient)}_Plan_{beam}_{at:%Y%m%d%H%M%S}.bin"] = bytes(data)
        return files


class WithRealCTs(Patients):
    """Copies of real patients, each a zip of a CT, structures, a Varian plan and its dose. Logs are simulated."""

    def __init__(self, folders: list[Path]) -> None:
        self.courses: list[tuple[Files, RTPlan]] = []
        for path in (path for folder in folders for path in sorted(folder.glob("*.zip"))):
            with zipfile.ZipFile(path) as archive:
                files = {
                    Path(name).name: archive.read(name) for name in archive.namelist() if name[-1] != "/"
                }
            plan = parse_plan(next(data for data in files.values() if _dataset(data).Modality == "RTPLAN"))
            if _mlc(plan.beams[0].delivery) in MLC_CODES.values():
                self.courses.append((files, plan))

    def plan(self, patient: int) -> Files:
        files = self.courses[patient % len(self.courses)][0]
        uids = {str(one.get(key)).encode() for one in map(_dataset, files.values()) for key in OWN_UIDS}

        def renewed(found: re.Match[bytes]) -> bytes:
            """Of the same length, so that the bytes around it need no change."""
            number = int.from_bytes(hashlib.sha512(b"%d %s" % (patient, found[0])).digest(), "little")
            return (b"2.999.%d" % number)[: len(found[0])] if found[0] in uids else found[0]

        return {
            f"{_identifier(patient)}-{name}": _for_patient(re.sub(rb"[0-9.]{16,64}", renewed, data), patient)
            for name, data in files.items()
        }

    def log_count(self, patient: int) -> int:
        return len(self.courses[patient % len(self.courses)][1].beams)

    def logs(self, patient: int, day: int) -> Files:
        plan = self.courses[patient % len(self.courses)][1]
        plan = replace(plan, uid=_uid(patient), patient_id=_identifier(patient))
        files: Files = {}
        for index, beam in enumerate(plan.beams):
            field = deliver(beam, np.random.default_rng([patient, day, index]))
            files |= trajectory_files(plan, [field], _moment(patient, day, index))
        return files


def _dataset(data: bytes) -> pydicom.Dataset:
    return pydicom.dcmread(io.BytesIO(data), force=True)


def _for_patient(data: bytes, patient: int) -> bytes:
    """A DICOM file as another patient's, with a plan of their own."""
    dataset = _dataset(data)
    dataset.PatientID = _identifier(patient)
    if dataset.Modality == "RTPLAN":
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = UID(_uid(patient))
    elif dataset.Modality == "RTDOSE":
        dataset.ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID = _uid(patient)
    dataset.save_as(stream := io.BytesIO())
    return stream.getvalue()
