"""What the network sees of a field, and the few kilobytes it is stored as. No torch is needed here."""

import math
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from ml_engine.delivery.model import Delivery
from ml_engine.errors import InputError

SIZE = 256
PIXEL_MM = 400 / SIZE  # the largest field fits whole, and a millimetre is the same in every field
ERROR_STEP = 0.0025  # of the peak, so differences are kept up to 32%

_MAGIC = b"GPR"
_VERSION = 1
_HEADER = struct.Struct("<3sBdd4H")  # magic, version, peak MU, total MU, then the box that is not empty


@dataclass(frozen=True, eq=False)
class FieldInput:
    planned: np.ndarray  # (SIZE, SIZE) uint8; 255 is the peak
    error: np.ndarray  # (SIZE, SIZE) int8: delivered − planned in ERROR_STEPs; zero before delivery
    peak_mu: float
    total_mu: float

    def to_bytes(self) -> bytes:
        maps = np.stack([self.planned, self.error.view(np.uint8)])
        rows, columns = (np.flatnonzero(maps.any(axis=axes)) for axes in ((0, 2), (0, 1)))
        top, bottom, left, right = rows[0], rows[-1] + 1, columns[0], columns[-1] + 1
        # Fluence is smooth along a leaf, so its steps pack far better than its values.
        steps = np.diff(maps[:, top:bottom, left:right], axis=2, prepend=np.uint8(0))
        header = _HEADER.pack(_MAGIC, _VERSION, self.peak_mu, self.total_mu, top, bottom, left, right)
        return header + zlib.compress(steps.tobytes(), 4)

    @classmethod
    def from_bytes(cls, data: bytes) -> "FieldInput":
        maps = np.zeros((2, SIZE, SIZE), np.uint8)
        try:
            magic, version, peak_mu, total_mu, top, bottom, left, right = _HEADER.unpack_from(data)
            if (magic, version) != (_MAGIC, _VERSION):
                raise ValueError("it is in an unknown format")
            unpacker, box = zlib.decompressobj(), maps[:, top:bottom, left:right]
            steps = np.frombuffer(unpacker.decompress(data[_HEADER.size :], maps.size + 1), np.uint8)
            np.cumsum(steps.reshape(box.shape), axis=2, dtype=np.uint8, out=box)
            if not (unpacker.eof and box[0].any() and 0 < peak_mu < math.inf and 0 < total_mu < math.inf):
                raise ValueError("it is incomplete")
        except (struct.error, zlib.error, ValueError) as error:
            raise InputError(f"the stored model input cannot be read: {error}") from error
        return cls(maps[0], maps[1].view(np.int8), peak_mu, total_mu)


def field_input(planned: Delivery, delivered: Delivery | None = None) -> FieldInput:
    """The input for a plan's beam, or with ``delivered`` for one delivery of it."""
    from ml_engine.delivery import fluence

    expected = fluence(planned, PIXEL_MM).values
    peak_mu = float(expected.max())
    if not 0 < peak_mu < math.inf:
        raise InputError("the field has no open area with the beam on, so it has no passing rate")
    error = np.zeros((SIZE, SIZE), np.int8)
    if delivered is not None:
        steps = (fluence(delivered, PIXEL_MM).values - expected) * (1 / (peak_mu * ERROR_STEP))
        error = np.rint(steps.clip(-127, 127)).astype(np.int8)
    return FieldInput(np.rint(expected * (255 / peak_mu)).astype(np.uint8), error, peak_mu, planned.total_mu)
