"""The bytes of a Varian trajectory log: header, sub-beam records, snapshots and CRC."""

import binascii
import struct
from dataclasses import dataclass

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.checks import MAX_BEAMS_IN_FILE, MAX_MU, clean_text
from ml_engine.formats.text import decode

SIGNATURE = b"VOSTL"
HEADER_BYTES = 1024
METADATA_BYTES = 745
COLLIMATOR, GANTRY, Y1, Y2, X1, X2, MU, HOLD, CONTROL_POINT, CLOCK, MLC = 0, 1, 2, 3, 4, 5, 40, 41, 42, 43, 50
COUCH = 9  # its rotation
MLC_CODES = {0: "millennium80", 2: "millennium120", 3: "hd120", 6: "halcyon"}
NAME_BYTES = {"2": 32, "3": 512, "4": 512, "5": 512}  # of a sub-beam, by major version

_CRC_PERIOD = 32767
_MAX_AXES = 100


@dataclass(frozen=True)
class SubBeam:
    first_control_point: int
    mu: float
    name: str


@dataclass(frozen=True, eq=False)
class TrajectoryFile:
    version: str
    interval_s: float
    machine_scale: bool
    truncated: bool
    mlc: str
    metadata: bytes
    serial: str
    sub_beams: list[SubBeam]
    axes: dict[int, np.ndarray]  # by id: (snapshots, samples, 2), expected then actual


def crc(data: bytes | memoryview) -> int:
    """``binascii.crc_hqx(data, 0xFFFF)``, many times faster.

    The polynomial's period is 32767, so bytes that far apart weigh the same and can be XORed together first.
    """
    head = len(data) % _CRC_PERIOD
    folded = np.bitwise_xor.reduce(np.frombuffer(data, np.uint8)[head:].reshape(-1, _CRC_PERIOD))
    return binascii.crc_hqx(folded.data, binascii.crc_hqx(data[:head], 0xFFFF))


def unpack(data: bytes) -> TrajectoryFile:
    """Check a trajectory log's header, size and CRC, and split it into sub-beams and axes."""
    if not data.startswith(SIGNATURE):
        raise InputError("not a trajectory log: it does not start with VOSTL")
    if len(data) < HEADER_BYTES + 2:
        raise InputError("the trajectory log is cut short inside its header")
    version = _code(data[16:32])
    major = version.partition(".")[0]
    if major not in NAME_BYTES:
        raise InputError(f"trajectory log version {version!r} is not supported; 2.1 to 5.1 are")
    header_bytes, interval_ms, count = struct.unpack_from("<3i", data, 32)
    if header_bytes != HEADER_BYTES or not (0 < interval_ms <= 1000 and 0 < count <= _MAX_AXES):
        raise InputError("the trajectory log's header is damaged")
    ids, samples = (struct.unpack_from(f"<{count}i", data, at) for at in (44, 44 + 4 * count))
    scale, beams, truncated, snapshots, mlc_code = struct.unpack_from("<5i", data, 44 + 8 * count)
    if min(samples) < 1 or len(set(ids)) < count or snapshots < 0 or not 0 <= beams <= MAX_BEAMS_IN_FILE:
        raise InputError("the trajectory log's header is damaged")

    record_bytes = 48 + NAME_BYTES[major]
    start = HEADER_BYTES + beams * record_bytes
    size = start + snapshots * sum(samples) * 8 + 2
    if len(data) != size:
        fault = "cut short" if len(data) < size else "too long"
        raise InputError(f"the trajectory log is {fault}: {len(data):,} bytes where its header says {size:,}")
    if crc(memoryview(data)[:-2]) != int.from_bytes(data[-2:], "little"):
        raise InputError("the trajectory log is damaged: its checksum (CRC) does not match")
    if not snapshots:
        raise InputError("the trajectory log holds no snapshots")
    if scale not in (1, 2, 3):
        raise InputError(f"unknown axis scale {scale}")
    if mlc_code not in MLC_CODES:
        raise InputError(f"unknown MLC model {mlc_code}")

    sub_beams = []
    for at in range(HEADER_BYTES, start, record_bytes):
        first, mu = struct.unpack_from("<if", data, at)
        if not 0 <= mu <= MAX_MU:
            raise InputError("impossible MU in a sub-beam")
        name = data[at + 16 : at + record_bytes - 32].partition(b"\0")[0]
        is_utf7 = major == "3" and name.isascii()
        sub_beams.append(
            SubBeam(first, mu, clean_text(name.decode("utf-7", "replace") if is_utf7 else decode(name)))
        )
    table = np.frombuffer(data, "<f4", snapshots * sum(samples) * 2, start).reshape(snapshots, -1, 2)
    axes = dict(zip(ids, np.split(table, np.cumsum(samples)[:-1], axis=1), strict=True))
    extra = data[64 + 8 * count : HEADER_BYTES] if int(major) >= 4 else b""
    metadata, serial = (
        extra[:METADATA_BYTES].partition(b"\0")[0],
        _code(extra[METADATA_BYTES + 1 :][:6]),
    )
    return TrajectoryFile(
        version,
        interval_ms / 1000,
        scale != 2,
        truncated == 1,
        MLC_CODES[mlc_code],
        metadata,
        serial,
        sub_beams,
        axes,
    )


def _code(raw: bytes) -> str:
    """A version or a serial number, which is ASCII."""
    return clean_text(raw.partition(b"\0")[0].decode("ascii", "replace"))
