"""Write what a record-and-verify system would export for a simulated plan."""

import io
from datetime import datetime, timedelta

from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import (
    ImplicitVRLittleEndian,
    RTBeamsTreatmentRecordStorage,
    RTPlanStorage,
    RTTreatmentSummaryRecordStorage,
    generate_uid,
)

from ml_engine.delivery.model import RTPlan
from ml_engine.delivery.treatment_record import RecordedBeam, TreatmentRecord
from ml_engine.formats.rtdose import item


def session_of(plan: RTPlan, fraction_number: int, at: datetime) -> TreatmentRecord:
    """One fraction with every beam given whole, a minute apart."""
    beams = tuple(
        RecordedBeam(
            at + timedelta(minutes=index), beam.number, beam.name, beam.delivery.total_mu, fraction_number
        )
        for index, beam in enumerate(plan.beams)
    )
    uid = generate_uid(entropy_srcs=[plan.uid, str(fraction_number), str(at)])
    return TreatmentRecord(
        uid, plan.patient_id, plan.patient_name, plan.uid, plan.beams[0].machine_name, beams
    )


def record_bytes(record: TreatmentRecord) -> bytes:
    """A record without beams is written as a summary. The same record always gives the same bytes."""
    kind = RTBeamsTreatmentRecordStorage if record.beams else RTTreatmentSummaryRecordStorage
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=kind,
        SOPInstanceUID=record.uid,
        StudyInstanceUID=generate_uid(entropy_srcs=[record.plan_uid, "study"]),
        SeriesInstanceUID=generate_uid(entropy_srcs=[record.plan_uid, "records"]),
        Modality="RTRECORD",
        Manufacturer="Simulated",
        PatientID=record.patient_id,
        PatientName=record.patient_name,
        InstanceNumber=1,
        ReferencedRTPlanSequence=[
            item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=record.plan_uid)
        ],
    )
    dataset.update(_session(record) if record.beams else _summary(record))
    dataset.file_meta = FileMetaDataset(
        item(
            MediaStorageSOPClassUID=kind,
            MediaStorageSOPInstanceUID=record.uid,
            TransferSyntaxUID=ImplicitVRLittleEndian,
        )
    )
    dataset.is_little_endian = dataset.is_implicit_VR = True
    dataset.save_as(stream := io.BytesIO(), write_like_original=False)
    return stream.getvalue()


def _clock(beam: RecordedBeam) -> str:
    return f"{beam.at:%H%M%S}" if beam.has_time else ""


def _session(record: TreatmentRecord) -> Dataset:
    first = record.beams[0]
    return item(
        TreatmentDate=f"{first.at:%Y%m%d}",
        TreatmentTime=_clock(first),
        TimezoneOffsetFromUTC=f"{first.at:%z}",
        TreatmentMachineSequence=[item(TreatmentMachineName=record.machine_name)],
        ReferencedFractionGroupNumber=first.fraction_group,
        PrimaryDosimeterUnit="MU",
        TreatmentSessionBeamSequence=[_beam(beam) for beam in record.beams],
    )


def _beam(beam: RecordedBeam) -> Dataset:
    mu = None if beam.mu is None else f"{beam.mu:.10g}"
    when = {"TreatmentControlPointDate": f"{beam.at:%Y%m%d}", "TreatmentControlPointTime": _clock(beam)}
    return item(
        ReferencedBeamNumber=beam.number,
        BeamName=beam.name,
        RadiationType="PHOTON",
        CurrentFractionNumber=beam.fraction_number,
        TreatmentDeliveryType="TREATMENT",
        TreatmentTerminationStatus="NORMAL",
        DeliveredPrimaryMeterset=mu,
        NumberOfControlPoints=2,
        ControlPointDeliverySequence=[item(**when, DeliveredMeterset=meter) for meter in ("0", mu)],
    )


def _summary(record: TreatmentRecord) -> Dataset:
    first_on = record.first_treatment_on
    group = item(FractionGroupType="EXTERNAL_BEAM", NumberOfFractionsDelivered=record.fractions_delivered)
    return item(
        CurrentTreatmentStatus="ON_TREATMENT" if first_on else "NOT_STARTED",
        FirstTreatmentDate=f"{first_on:%Y%m%d}" if first_on else "",
        FractionGroupSummarySequence=[group],
    )
