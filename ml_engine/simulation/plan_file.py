"""Write a plan as a DICOM RT Plan."""

import io
from dataclasses import astuple

import numpy as np
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, RTPlanStorage, generate_uid

from ml_engine.delivery.model import NO_JAW_MM, DynamicWedge, PlanBeam, RTPlan, angle_difference
from ml_engine.formats.rtdose import item


def plan_bytes(plan: RTPlan, *, frame_of_reference_uid: str = "", study_uid: str = "") -> bytes:
    """Write a plan as a DICOM file. The same plan always gives the same bytes."""
    groups = sorted({group.fraction_group for beam in plan.beams for group in beam.groups})
    dataset = item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=RTPlanStorage,
        SOPInstanceUID=plan.uid,
        StudyInstanceUID=study_uid or generate_uid(entropy_srcs=[plan.uid, "study"]),
        SeriesInstanceUID=generate_uid(entropy_srcs=[plan.uid, "series"]),
        FrameOfReferenceUID=frame_of_reference_uid
        or plan.frame_of_reference_uid
        or generate_uid(entropy_srcs=[plan.uid, "frame"]),
        Modality="RTPLAN",
        Manufacturer="Simulated",
        PatientID=plan.patient_id,
        PatientName=plan.patient_name,
        RTPlanLabel=plan.label,
        RTPlanGeometry="TREATMENT_DEVICE",
        BeamSequence=[_beam(beam) for beam in plan.beams],
        FractionGroupSequence=[_group(plan, group) for group in groups],
    )
    if plan.planned_on:
        dataset.RTPlanDate = f"{plan.planned_on:%Y%m%d}"
    if plan.intent:
        dataset.PlanIntent = plan.intent
    if plan.approval:
        dataset.ApprovalStatus = plan.approval
    if plan.verifies:
        dataset.ReferencedRTPlanSequence = [
            item(
                ReferencedSOPClassUID=RTPlanStorage,
                ReferencedSOPInstanceUID=uid,
                RTPlanRelationship="VERIFIED_PLAN",
            )
            for uid in plan.verifies
        ]
    dataset.file_meta = FileMetaDataset(
        item(
            MediaStorageSOPClassUID=RTPlanStorage,
            MediaStorageSOPInstanceUID=plan.uid,
            TransferSyntaxUID=ImplicitVRLittleEndian,
        )
    )
    dataset.is_little_endian = dataset.is_implicit_VR = True
    stream = io.BytesIO()
    dataset.save_as(stream, write_like_original=False)
    return stream.getvalue()


def _group(plan: RTPlan, number: int) -> Dataset:
    references = [
        item(
            ReferencedBeamNumber=beam.number,
            BeamMeterset=_decimal(group.mu),
            BeamDose=group.dose_gy and _decimal(group.dose_gy),
            **{"BeamDoseSpecificationPoint": list(map(_decimal, beam.dose_point.position_mm))}
            if beam.dose_point
            else {},
        )
        for beam in plan.beams
        for group in beam.groups
        if group.fraction_group == number
    ]
    return item(
        FractionGroupNumber=number,
        NumberOfFractionsPlanned=plan.fractions_by_group.get(number),
        NumberOfBeams=len(references),
        ReferencedBeamSequence=references,
    )


def _beam(beam: PlanBeam) -> Dataset:
    d = beam.delivery
    positions = {"ASYMX": d.jaws_mm[:, :2], "ASYMY": d.jaws_mm[:, 2:]}
    if d.layers and (np.abs(positions["ASYMX"]) == NO_JAW_MM).all():
        del positions["ASYMX"]
    devices = [item(RTBeamLimitingDeviceType=kind, NumberOfLeafJawPairs=1) for kind in positions]
    for n, layer in enumerate(d.layers, 1):
        kind = f"MLCX{n}" if len(d.layers) > 1 else "MLCX"
        positions[kind] = np.hstack([layer.x1_mm, layer.x2_mm])
        devices.append(item(RTBeamLimitingDeviceType=kind, NumberOfLeafJawPairs=layer.x1_mm.shape[1]))
        devices[-1].LeafPositionBoundaries = [_decimal(edge) for edge in layer.boundaries_mm]

    turns = np.sign(angle_difference(np.r_[d.gantry_deg[1:], d.gantry_deg[-1]], d.gantry_deg)).astype(int)
    points = [
        item(
            ControlPointIndex=n,
            CumulativeMetersetWeight=_decimal(d.mu[n] / d.total_mu),
            GantryAngle=_decimal(d.gantry_deg[n]),
            GantryRotationDirection=("NONE", "CW", "CC")[turns[n]],
            BeamLimitingDeviceAngle=_decimal(d.collimator_deg[n]),
            # As planning systems do, leave out what has not moved.
            BeamLimitingDevicePositionSequence=[
                _positions(kind, table[n])
                for kind, table in positions.items()
                if not n or (table[n] != table[n - 1]).any()
            ],
        )
        for n in range(len(d.mu))
    ]
    points[0].NominalBeamEnergy = beam.energy.rstrip("XFE") or None
    if d.couch_deg is not None:
        for n in np.flatnonzero(np.diff(d.couch_deg, prepend=np.inf)).tolist():
            points[n].PatientSupportAngle = _decimal(d.couch_deg[n])
    points[0].IsocenterPosition = [_decimal(value) for value in beam.isocentre_mm or ()]
    mode = (
        {"FluenceMode": "NON_STANDARD", "FluenceModeID": "FFF"}
        if "FFF" in beam.energy
        else {"FluenceMode": "STANDARD"}
    )
    wedges = [item(WedgeType="STANDARD")] if "wedge" in beam.modifiers else []
    if wedge := beam.wedge:
        kind = "MOTORIZED" if wedge.kind == "motorised" else "STANDARD"
        facts = {
            "WedgeID": wedge.name,
            "WedgeAngle": wedge.angle_deg,
            "WedgeOrientation": wedge.orientation_deg,
        }
        wedges = [item(WedgeNumber=1, WedgeType=kind, **facts)]
        for point, is_in in zip(points, [] if d.wedge_in is None else d.wedge_in, strict=False):
            point.WedgePositionSequence = [
                item(ReferencedWedgeNumber=1, WedgePosition="IN" if is_in else "OUT")
            ]
    if "dynamic wedge" in beam.modifiers:
        angle_deg, orientation_deg = astuple(beam.dynamic_wedge or DynamicWedge())
        wedges.append(item(WedgeType="DYNAMIC", WedgeAngle=angle_deg, WedgeOrientation=orientation_deg))
    return item(
        BeamNumber=beam.number,
        BeamName=beam.name,
        BeamType="DYNAMIC" if len(points) > 2 or turns.any() else "STATIC",
        RadiationType=beam.radiation,
        TreatmentMachineName=beam.machine_name,
        TreatmentDeliveryType="TREATMENT",
        PrimaryDosimeterUnit="MU",
        SourceAxisDistance=1000,
        PrimaryFluenceModeSequence=[item(**mode)] * beam.states_fluence_mode,
        **{"ReferencedBolusSequence": [item(ReferencedROINumber=n) for n in beam.boluses]}
        if beam.boluses
        else {},
        WedgeSequence=wedges,
        BeamLimitingDeviceSequence=devices,
        FinalCumulativeMetersetWeight=1,
        NumberOfControlPoints=len(points),
        ControlPointSequence=points,
    )


def _positions(kind: str, values_mm: np.ndarray) -> Dataset:
    """One device's positions, already encoded, since pydicom would check each of a plan's 100,000 numbers."""
    device = Dataset()
    numbers = "\\".join(map(_decimal, values_mm.tolist()))
    for keyword, vr, text in (("RTBeamLimitingDeviceType", "CS", kind), ("LeafJawPositions", "DS", numbers)):
        value = (text + " " * (len(text) % 2)).encode()
        device[Tag(keyword)] = RawDataElement(Tag(keyword), vr, len(value), value, 0, True, True)
    device.set_original_encoding(True, True, device._character_set)
    device.is_little_endian = device.is_implicit_VR = True
    return device


def _decimal(value: float) -> str:
    return f"{value:.9g}"
