"""The pixels of a grey DICOM image, compressed or not."""

import struct
from collections.abc import Callable

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_pixel_data_frame

from ml_engine.errors import InputError

_J2K_START = b"\xff\x4f\xff\x51"  # its first marker, and the one that gives its size


def _jpeg2000(data: bytes, out: np.ndarray) -> np.ndarray:
    # OpenJPEG would unpack an image of any size before the size could be checked.
    right, bottom, left, top, colours = struct.unpack_from(">4x4I16xH", data, data.index(_J2K_START) + 4)
    if (bottom - top, right - left, colours) != (*out.shape, 1):
        raise ValueError("the image has another size")
    return imagecodecs.jpeg2k_decode(data)


_DECODERS: dict[str, Callable[..., np.ndarray]] = {
    uid.JPEG2000Lossless: _jpeg2000,
    uid.JPEG2000: _jpeg2000,
    uid.JPEGLosslessP14: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}
COMPRESSED_SYNTAXES = (*_DECODERS, uid.RLELossless)


def read_frames(dataset: Dataset, what: str) -> np.ndarray:
    """Decode the pixels as (frames, rows, columns). Check the size first, and call it inside ``open_dicom``."""
    shape = (int(dataset.get("NumberOfFrames") or 1), int(dataset.Rows), int(dataset.Columns))
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        return dataset.pixel_array.reshape(shape)
    if syntax not in _DECODERS or dataset.BitsAllocated not in (8, 16):
        raise InputError(f"the {what} is compressed as {syntax.name[:80]}; export it uncompressed")

    is_signed, size = dataset.PixelRepresentation == 1, dataset.BitsAllocated // 8
    frames = np.empty(shape, f"{'i' if is_signed else 'u'}{size}")
    spare_bits = dataset.BitsAllocated - dataset.BitsStored
    for frame, data in zip(frames, generate_pixel_data_frame(dataset.PixelData, shape[0]), strict=True):
        if not data.rstrip(b"\0\xff").endswith(b"\xff\xd9"):  # decoders make up the rows that are missing
            raise InputError(f"the {what}'s compressed image is cut short")
        decoded = _DECODERS[syntax](data, out=np.empty(shape[1:], f"u{size}"))
        frame[:] = decoded.astype(frame.dtype)
        if (decoded.dtype.kind == "i") != is_signed:  # JPEG has no sign: it is the highest stored bit
            frame[:] = frame << spare_bits >> spare_bits
    return frames


def is_lossy(dataset: Dataset) -> bool:
    if stated := dataset.get("LossyImageCompression"):
        return stated == "01"
    return dataset.file_meta.TransferSyntaxUID in (uid.JPEG2000, uid.JPEGLSNearLossless)
