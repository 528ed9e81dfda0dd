"""The one way DICOM files are opened."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset

from ml_engine.errors import InputError
from ml_engine.formats.checks import clean_text

MAX_DICOM_BYTES = 512 * 2**20


class OpenedFile(bytes):
    """A file's bytes with their dataset, so that the readers that it is passed to need not parse it again."""

    dataset: Dataset

    @classmethod
    def of(cls, data: bytes) -> "OpenedFile":
        with open_dicom(data) as dataset:
            opened = cls(data)
            opened.dataset = dataset
        return opened

    @property
    def modality(self) -> str:
        with open_dicom(self) as dataset:
            return text(dataset, "Modality")[:16]


def is_dicom(start: bytes) -> bool:
    # Without the preamble, a file starts with an element of group 2 or 8.
    return start[128:132] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


@contextmanager
def open_dicom(data: bytes, *, max_bytes: int = MAX_DICOM_BYTES, pixels: bool = True) -> Iterator[Dataset]:
    """Open a file with or without its preamble.

    pydicom decodes an element only when it is asked for, so read what you need inside the ``with`` block:
    there, whatever goes wrong becomes an InputError.
    """
    if len(data) > max_bytes:
        raise InputError(f"the DICOM file is larger than {max_bytes // 2**20} MB")
    if not is_dicom(data):
        raise InputError("not a DICOM file")
    try:
        # pydicom's warnings quote values, which can identify a patient.
        with warnings.catch_warnings(action="ignore"):
            yield data.dataset if isinstance(data, OpenedFile) else _parsed(data, pixels)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the DICOM file is damaged or incomplete ({type(error).__name__})") from error


def _parsed(data: bytes, pixels: bool) -> Dataset:
    _refuse_deflated(data)
    dataset = pydicom.dcmread(io.BytesIO(data), force=True, stop_before_pixels=not pixels)
    _refuse_cut_short(dataset)
    if "TransferSyntaxUID" not in dataset.file_meta:
        uid = pydicom.uid
        implicit = dataset.read_implicit_vr
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def _refuse_deflated(data: bytes) -> None:
    """Refuse a deflated file, which pydicom would inflate whole, to any size."""
    stream = io.BytesIO(data)
    pydicom.filereader.read_preamble(stream, force=True)
    meta = pydicom.filereader.read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
        raise InputError("deflated DICOM is not supported; export the file uncompressed")


def _refuse_cut_short(dataset: Dataset) -> None:
    """Refuse a file that ends inside an element, since pydicom takes whatever is left of it."""
    for element in dataset.elements():
        if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < 0xFFFFFFFF:
            raise InputError("the DICOM file is cut short")


def text(dataset: Dataset, keyword: str) -> str:
    """An element's value as one clean line, or "" if it is missing."""
    return clean_text(str(dataset.get(keyword) or ""))


def stated_number(dataset: Dataset, keyword: str) -> float | None:
    """An element's number, or None if it is missing. An impossible one refuses the file."""
    if (value := dataset.get(keyword)) in (None, ""):
        return None
    if not abs(number := float(value)) < 1e12:
        raise InputError(f"impossible {keyword}")
    return number


def optional_numbers(dataset: Dataset, keyword: str, count: int, below: float = 1e5) -> tuple[float, ...]:
    """So many numbers, or none, for an element whose fault is no reason to refuse the file."""
    with suppress(TypeError, ValueError):
        values = np.ravel(dataset.get(keyword)).astype(float)
        if len(values) == count and (np.abs(values) < below).all():
            return tuple(values.tolist())
    return ()


def optional_number(dataset: Dataset, keyword: str, below: float = 1e5) -> float | None:
    return next(iter(optional_numbers(dataset, keyword, 1, below)), None)
