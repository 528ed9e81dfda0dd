"""Write a simulated portal image as a DICOM RT Image, scaled upside down as Varian's are."""

import io
from datetime import datetime
from typing import Any

import numpy as np
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from ml_engine.formats.rtdose import GREY_16_BIT, item
from ml_engine.formats.rtimage import RT_IMAGE


def portal_image_bytes(
    dose: np.ndarray,
    pixel_mm: float = 1.0,
    *,
    taken_at: datetime | None = None,
    plan_uid: str = "",
    sid_mm: float = 1000.0,
    **tags: Any,
) -> bytes:
    """Write ``dose``, centred on the axis with rows along +y. Without ``taken_at`` it is a prediction.

    ``tags`` are DICOM keywords, such as ``PatientID`` and ``ReferencedBeamNumber``.
    """
    top, step = float(f"{dose.max() * 1.01:.6g}"), float(f"{dose.max() / 60000:.6g}")
    image = item(**GREY_16_BIT)
    image.SOPClassUID, image.SOPInstanceUID, image.Modality = RT_IMAGE, generate_uid(), "RTIMAGE"
    image.ImageType = ["DERIVED", "SECONDARY", "PORTAL", "ACQUIRED_DOSE" if taken_at else "CALCULATED_DOSE"]
    image.RTImageDescription = "Simulated"
    if taken_at:
        image.AcquisitionDate, image.AcquisitionTime = f"{taken_at:%Y%m%d}", f"{taken_at:%H%M%S}"
    if plan_uid:
        image.ReferencedRTPlanSequence = [item(ReferencedSOPInstanceUID=plan_uid)]
    image.RadiationMachineSAD, image.RTImageSID = 1000, sid_mm
    image.ImagePlanePixelSpacing = [round(pixel_mm * sid_mm / 1000, 6)] * 2
    image.RescaleSlope, image.RescaleIntercept, image.RescaleType = -step, top, "CU"
    image.Rows, image.Columns = dose.shape
    image.PixelData = np.clip(np.round((top - dose[::-1]) / step), 0, 65535).astype("<u2").tobytes()
    image.update(item(**tags))
    image.file_meta = FileMetaDataset(item(TransferSyntaxUID=ExplicitVRLittleEndian))
    image.is_little_endian, image.is_implicit_VR = True, False
    file = io.BytesIO()
    image.save_as(file, write_like_original=False)
    return file.getvalue()
