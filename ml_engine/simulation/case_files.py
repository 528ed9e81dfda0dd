"""A simulated case written as a planning system would export it: CT, RT Structure Set, RT Plan and RT Dose."""

import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import contourpy
import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage, RTPlanStorage, RTStructureSetStorage, generate_uid

from ml_engine.delivery.model import RTPlan
from ml_engine.formats.rtdose import GREY_16_BIT, decimals, dose_dataset, file_bytes, item
from ml_engine.patient.positions import signs_of, turned
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import GoalKind, PlanningCase
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan
from ml_engine.voltron.geometry import CONFIGURATIONS

_KINDS = {RoiRole.TARGET: "PTV", RoiRole.OAR: "ORGAN", RoiRole.BODY: "EXTERNAL"}
_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True)
class CaseExport:
    """Writes a case, lying in ``position``, as DICOM files. The same export always gives the same bytes."""

    case: PlanningCase
    patient_id: str = "SIM-DOSE-1"
    patient_name: str = "Simulated^Phantom"
    position: str = "HFS"
    slices: Sequence[int] | None = None  # those that were scanned, counted from the lowest z; by default all

    def uid(self, *parts: object) -> str:
        return generate_uid(entropy_srcs=[repr((self.patient_id, self.position, *parts))])

    @property
    def identity(self) -> dict[str, str]:
        return {
            "PatientID": self.patient_id,
            "PatientName": self.patient_name,
            "StudyInstanceUID": self.uid("study"),
            "FrameOfReferenceUID": self.uid("frame"),
        }

    @property
    def scanned(self) -> Sequence[int]:
        return range(len(self.case.hu)) if self.slices is None else self.slices

    def _dataset(self, modality: str, sop_class: str, uid: str, **elements: object) -> Dataset:
        return item(
            **self.identity,
            Modality=modality,
            Manufacturer="Simulated",
            SOPClassUID=sop_class,
            SOPInstanceUID=uid,
            SeriesInstanceUID=self.uid("series", modality),
            **elements,
        )

    def ct(self) -> dict[str, bytes]:
        """The CT slices by file name. As from a scanner, rows and columns follow the couch in any position."""
        case, signs = self.case, signs_of(self.position)
        files = {}
        for number in self.scanned:
            index = number if signs[0] > 0 else len(case.hu) - 1 - number
            first_mm = np.add(case.origin_mm, (index * case.spacing_mm[0], 0, 0)) * signs
            dataset = self._dataset(
                "CT",
                CTImageStorage,
                self.uid("slice", number),
                ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
                PatientPosition=self.position,
                ImagePositionPatient=decimals(first_mm[::-1]),
                ImageOrientationPatient=decimals([signs[2], 0, 0, 0, signs[1], 0]),
                PixelSpacing=decimals(case.spacing_mm[1:]),
                Rows=case.hu.shape[1],
                Columns=case.hu.shape[2],
                **GREY_16_BIT,
                RescaleSlope=1,
                RescaleIntercept=-1024,
                PixelData=(case.hu[index].clip(min=-1024) + 1024).astype("<u2").tobytes(),
            )
            files[f"CT.{number:03}.dcm"] = file_bytes(dataset)
        return files

    def _contours(self, mask: np.ndarray) -> Iterable[Dataset]:
        mask, grid = turned(mask, self.case.grid, self.position)
        for number in self.scanned:
            for line in contourpy.contour_generator(z=np.pad(mask[number], 1).astype(float)).lines(0.5):
                columns_rows = np.asarray(line)[:-1] - 1
                indices = np.c_[columns_rows, np.full(len(columns_rows), number)]
                yield item(
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(indices),
                    ContourData=decimals(indices * grid.spacing_mm[::-1] + grid.origin_mm[::-1]),
                )

    def structure_set(self) -> bytes:
        images = [
            item(ReferencedSOPClassUID=CTImageStorage, ReferencedSOPInstanceUID=self.uid("slice", number))
            for number in self.scanned
        ]
        series = item(SeriesInstanceUID=self.uid("series", "CT"), ContourImageSequence=images)
        study = item(
            ReferencedSOPClassUID=_DETACHED_STUDY,
            ReferencedSOPInstanceUID=self.uid("study"),
            RTReferencedSeriesSequence=[series],
        )
        frame_uid, numbered = self.uid("frame"), list(enumerate(self.case.structures, 1))
        dataset = self._dataset(
            "RTSTRUCT",
            RTStructureSetStorage,
            self.uid("structures"),
            StructureSetLabel="Simulated",
            ReferencedFrameOfReferenceSequence=[
                item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[
                item(ROINumber=number, ROIName=each.name, ReferencedFrameOfReferenceUID=frame_uid)
                for number, each in numbered
            ],
            ROIContourSequence=[
                item(ReferencedROINumber=number, ContourSequence=list(self._contours(each.mask)))
                for number, each in numbered
            ],
            RTROIObservationsSequence=[
                item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType=_KINDS[each.role])
                for n, each in numbered
            ],
        )
        return file_bytes(dataset)

    def plan(self, gantry_deg: Sequence[float], label: str = "Simulated") -> bytes:
        """Open fields at these angles, with the case's prescriptions and organ limits."""
        case = self.case
        isocentre_mm = tuple((signs_of(self.position) * case.isocentre_mm)[::-1].tolist())
        plan = simulate_plan(1, "open", beams=len(gantry_deg), size_mm=60, patient_id=self.patient_id)
        beams = tuple(
            replace(
                beam,
                isocentre_mm=isocentre_mm,
                delivery=replace(beam.delivery, gantry_deg=np.full(len(beam.delivery.mu), float(angle))),
            )
            for beam, angle in zip(plan.beams, gantry_deg, strict=True)
        )
        return self.plan_file(replace(plan, label=label, beams=beams))

    def plan_file(self, plan: RTPlan) -> bytes:
        """Any plan as one made on this case, with the case's prescriptions and organ limits."""
        case = self.case
        plan = replace(plan, uid=self.uid("plan", plan.label), patient_name=self.patient_name)
        data = plan_bytes(plan, frame_of_reference_uid=self.uid("frame"), study_uid=self.uid("study"))
        dataset = pydicom.dcmread(io.BytesIO(data))
        dataset.RTPlanGeometry = "PATIENT"
        dataset.PatientSetupSequence = [item(PatientSetupNumber=1, PatientPosition=self.position)]
        dataset.ReferencedStructureSetSequence = [
            item(ReferencedSOPClassUID=RTStructureSetStorage, ReferencedSOPInstanceUID=self.uid("structures"))
        ]
        numbers = {each.name: number for number, each in enumerate(case.structures, 1)}
        dataset.DoseReferenceSequence = [
            item(
                DoseReferenceNumber=number,
                DoseReferenceStructureType="VOLUME",
                ReferencedROINumber=numbers[goal.structure],
                **{"DoseReferenceType": "TARGET", "TargetPrescriptionDose": goal.dose_gy}
                if goal.kind == GoalKind.DEVIATION
                else {"DoseReferenceType": "ORGAN_AT_RISK", "OrganAtRiskMaximumDose": goal.dose_gy},
            )
            for number, goal in enumerate(case.goals, 1)
        ]
        dataset.save_as(stream := io.BytesIO())
        return stream.getvalue()

    def dose(self, dose_gy: np.ndarray, plan_label: str = "Simulated") -> bytes:
        dataset = dose_dataset(dose_gy, self.case.grid, self.position, self.identity)
        dataset.SOPInstanceUID = self.uid("dose", plan_label)
        dataset.SeriesInstanceUID = self.uid("series", "RTDOSE")
        dataset.Manufacturer, dataset.SeriesDescription = "Simulated", "Simulated dose"
        dataset.ReferencedRTPlanSequence = [
            item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=self.uid("plan", plan_label))
        ]
        return file_bytes(dataset)

    def files(
        self, gantry_deg: Sequence[float] = CONFIGURATIONS["C0"], dose_gy: np.ndarray | None = None
    ) -> dict[str, bytes]:
        """All the case's files, by name. Without angles there is no plan."""
        plan = {"RP.dcm": self.plan(gantry_deg)} if gantry_deg else {}
        dose = {} if dose_gy is None else {"RD.dcm": self.dose(dose_gy)}
        return self.ct() | {"RS.dcm": self.structure_set()} | plan | dose


def case_files(case: PlanningCase) -> dict[str, bytes]:
    """The CT, the structure set and a five-beam plan."""
    return CaseExport(case).files()


def zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()
