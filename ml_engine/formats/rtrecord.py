"""DICOM RT Beams Treatment Records and RT Treatment Summary Records (PS3.3, C.8.8.17, C.8.8.21 and C.8.8.23)."""

from datetime import date, datetime, time, tzinfo

from pydicom.dataset import Dataset
from pydicom.valuerep import DA, TM

from ml_engine.delivery.treatment_record import RecordedBeam, TreatmentRecord
from ml_engine.errors import InputError
from ml_engine.formats.checks import MAX_MU
from ml_engine.formats.dicom import open_dicom, text

MAX_RECORDED_BEAMS = 1000
MAX_FRACTION_NUMBER = 10_000
_NOT_TREATING = {"SETUP", "OPEN_PORTFILM", "TRMT_PORTFILM", "VERIFICATION"}


def parse_record(data: bytes) -> TreatmentRecord:
    with open_dicom(data, pixels=False) as dataset:
        if (modality := text(dataset, "Modality")[:16]) != "RTRECORD":
            raise InputError(f"not an RT Treatment Record: its modality is {modality or 'missing'}")
        if text(dataset, "TreatmentRecordContentOrigin") == "SIMULATION":
            raise InputError(
                "the treatment record says that it is of a simulated delivery, and of no patient"
            )
        sessions = dataset.get("TreatmentSessionBeamSequence") or []
        if not sessions and "CurrentTreatmentStatus" not in dataset:
            raise InputError("the treatment record has no external photon or electron beams")
        if len(sessions) > MAX_RECORDED_BEAMS:
            raise InputError(f"the treatment record has over {MAX_RECORDED_BEAMS:,} beams")
        if not (plan_uid := text(_first(dataset, "ReferencedRTPlanSequence"), "ReferencedSOPInstanceUID")):
            raise InputError("the treatment record does not say which plan it is of")
        if len(plan_uid) > 64:
            raise InputError("the treatment record's plan UID is longer than DICOM allows")
        beams = (
            _beam(dataset, one) for one in sessions if one.get("TreatmentDeliveryType") not in _NOT_TREATING
        )
        return TreatmentRecord(
            uid=text(dataset, "SOPInstanceUID"),
            patient_id=text(dataset, "PatientID"),
            patient_name=text(dataset, "PatientName"),
            plan_uid=plan_uid,
            machine_name=text(_first(dataset, "TreatmentMachineSequence"), "TreatmentMachineName")[:64],
            beams=tuple(one for one in beams if one.mu != 0),
            first_treatment_on=_day(dataset, "FirstTreatmentDate"),
            fractions_delivered=_fractions_delivered(dataset),
        )


def _first(dataset: Dataset, keyword: str) -> Dataset:
    return (dataset.get(keyword) or [Dataset()])[0]


def _count(dataset: Dataset, keyword: str) -> int | None:
    if (value := dataset.get(keyword)) in (None, ""):
        return None
    if not 0 <= int(value) <= MAX_FRACTION_NUMBER:
        raise InputError(f"the treatment record has an impossible {keyword}")
    return int(value)


def _fractions_delivered(dataset: Dataset) -> int | None:
    groups = dataset.get("FractionGroupSummarySequence") or []
    external = (one for one in groups if one.get("FractionGroupType") != "BRACHY")
    return sum(_count(one, "NumberOfFractionsDelivered") or 0 for one in external) or None


def _day(dataset: Dataset, keyword: str) -> date | None:
    if not (written := text(dataset, keyword)):
        return None
    if not 1990 <= (day := DA(written)).year < 2200:
        raise InputError(f"the treatment record has an impossible {keyword}")
    return date(day.year, day.month, day.day)


def _zone(dataset: Dataset) -> tzinfo | None:
    offset = text(dataset, "TimezoneOffsetFromUTC")
    return datetime.strptime(offset, "%z").tzinfo if offset else None


def _beam(dataset: Dataset, item: Dataset) -> RecordedBeam:
    # A beam's first control point has its own time. The record's is that of the whole session.
    point = _first(item, "ControlPointDeliverySequence")
    source, prefix = (
        (point, "TreatmentControlPoint") if point.get("TreatmentControlPointDate") else (dataset, "Treatment")
    )
    if not (day := _day(source, f"{prefix}Date")):
        raise InputError("the treatment record does not say on which day its beams were given")
    clock = TM(text(source, f"{prefix}Time"))
    at = time(clock.hour, clock.minute, clock.second) if clock else time.min
    number = item.get("ReferencedBeamNumber")
    return RecordedBeam(
        at=datetime.combine(day, at, _zone(dataset)),
        number=None if number in (None, "") else int(number),
        name=text(item, "BeamName"),
        mu=_delivered_mu(item) if (dataset.get("PrimaryDosimeterUnit") or "MU") == "MU" else None,
        fraction_number=_count(item, "CurrentFractionNumber") or None,
        fraction_group=_count(dataset, "ReferencedFractionGroupNumber"),
        has_time=clock is not None,
    )


def _delivered_mu(item: Dataset) -> float | None:
    """The meter of a resumed beam's control points goes on from where the first part stopped."""
    if (stated := item.get("DeliveredPrimaryMeterset")) not in (None, ""):
        mu = float(stated)
    else:
        points = item.get("ControlPointDeliverySequence") or []
        ends = (
            [point.get("DeliveredMeterset") for point in (points[0], points[-1])] if len(points) > 1 else []
        )
        if not ends or None in ends or "" in ends:
            return None
        mu = float(ends[1]) - float(ends[0])
    if not 0 <= mu <= MAX_MU:
        raise InputError("the treatment record has impossible MU")
    return mu
