"""IBA OmniPro-Accept 6 ``.rfb``: an MFC archive of beams, each with its profiles and depth doses.

IBA does not publish the layout. This one fits files of version 6.6; a file that it does not fit is refused.
"""

import struct
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, tank, text
from ml_engine.formats.scans.model import BeamScan

_DETECTORS = {1: model.DIODE, 4: model.CHAMBER, 5: model.CHAMBER, 6: model.DIODE}
_DETECTORS |= dict.fromkeys((2, 3, 8, 11), model.ARRAY)
_LISTS = 9  # of curves in a beam: crossline, inline, depth dose and so on
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 (the scanner's clock)


class _Archive:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self.data, self.at)
        self.at += struct.calcsize(f"<{layout}")
        return values

    def string(self) -> str:
        (length,) = self.take("B")
        if length == 0xFF:
            (length,) = self.take("H")
        return self.take(f"{length}s")[0].decode("latin-1")

    def count(self) -> range:
        return range(*self.take("H"))

    def tag(self) -> None:
        """Step over an object's class: its name at first use, then a number."""
        (tag,) = self.take("H")
        if tag == 0xFFFF:
            self.take(f"{self.take('2xH')[0]}x")
        elif not tag & 0x8000:
            raise struct.error("no object starts here")


def matches(data: bytes) -> bool:
    return data[1:9] == b"Version:"


def read(data: bytes) -> list[BeamScan]:
    archive = _Archive(data)
    scans: list[BeamScan] = []
    try:
        archive.string()
        for _ in archive.count():
            beam = _beam(archive)
            for _ in range(_LISTS):
                curves = archive.count()
                text.limit_scans(len(scans) + len(curves))
                scans += [_curve(archive, beam) for _ in curves]
    except struct.error as error:
        raise InputError(
            f"the .rfb file is cut short, or its layout is unknown at byte {archive.at}: export it as text"
        ) from error
    return scans


def _beam(archive: _Archive) -> dict[str, Any]:
    archive.tag()
    archive.string()  # the linac
    energy, particle, wedge_type, wedge_deg = archive.take("2xdHh2xH")
    gantry_deg, collimator_deg, ssd_mm, isocentre_mm = archive.take("2xH2xH2xd2xd")
    applicator, radiation = archive.string(), {0: model.PHOTONS, 1: model.ELECTRONS}.get(particle)
    (medium,) = archive.take("H")
    for _ in range(4):  # the clinic's address
        archive.string()
    target_mm, gun_mm, left_mm, right_mm = archive.take("2xd2xd2xd2xd2x")
    return {
        "energy": energy,
        "radiation": radiation,
        "accessories": text.applicator(applicator, radiation),
        "wedge_deg": float(wedge_deg) if wedge_type >= 0 else 0.0,
        "ssd_mm": round(ssd_mm, 1),
        "isocentre_mm": round(isocentre_mm, 1),
        "gantry_deg": float(gantry_deg),
        "collimator_deg": float(collimator_deg),
        "medium": {0: "air", 1: model.WATER, 2: "film"}.get(medium, "an unknown medium"),
        "field_centre_mm": (round((left_mm + right_mm) / 2, 1), round((target_mm + gun_mm) / 2, 1)),
        "field_mm": (round(right_mm - left_mm, 1), round(gun_mm - target_mm, 1)),
    }


def _curve(archive: _Archive, beam: dict[str, Any]) -> BeamScan:
    archive.tag()
    (measured_s,) = archive.take("I37x")
    archive.string()  # when the detector was calibrated
    archive.take("8x")
    detector, (detector_type,) = archive.string(), archive.take("H")
    archive.string()  # the operator
    comment = archive.string()
    archive.take("128x")  # servo and electrometer settings
    for _ in range(2):  # the electrometer's ranges
        archive.string()
    archive.take("62x")
    archive.string()  # the set-up comment
    *ends, points = archive.take("108x6dH")
    position_mm, signal = np.frombuffer(archive.take(f"{16 * points}s")[0], "<f8").reshape(-1, 2).T
    # The ends give the line; the points give the distance along it.
    line, _ = tank.line_through(np.reshape(ends, (2, 3)))
    return BeamScan.from_points(
        position_mm=position_mm,
        signal=signal,
        **line,
        detector=detector,
        detector_class=_DETECTORS.get(detector_type),
        measured_at=_EPOCH + timedelta(seconds=measured_s) if measured_s else None,
        processing=("smoothed",) if "Smoothing" in comment else (),
        **beam,
    )
