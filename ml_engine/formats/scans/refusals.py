"""What an export may not do: invent a fact, or drop one that changes what a curve means.

A comment can carry where a curve came from. It cannot carry what the curve is, since other programs ignore it.
"""

from collections.abc import Callable, Sequence

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import BeamScan

Objection = Callable[[BeamScan], str | None]
_NAMES = {"depth_mm": "depth", "field_mm": "field size", "ssd_mm": "SSD"}


def check(scans: Sequence[BeamScan], format_name: str, needed: Sequence[str], *objections: Objection) -> None:
    """Refuse the first scan that lacks a ``needed`` fact, or that an objection describes."""
    for index, scan in enumerate(scans, 1):
        name = f"scan {index} ({scan.label})"
        for fact in needed:
            if getattr(scan, fact) is None and (fact != "depth_mm" or scan.kind == model.PROFILE):
                raise InputError(
                    f"{format_name} needs the {_NAMES.get(fact, fact)} of {name}, which is not known"
                )
        if scan.signal.max() <= 0:
            raise InputError(f"{name} has no signal")
        for objection in objections:
            if what := objection(scan):
                raise InputError(f"{format_name} cannot hold {name}: {what}")


def not_in_water(scan: BeamScan) -> str | None:
    return None if scan.medium == model.WATER else f"its medium is {scan.medium}, not water"


def off_centre_field(scan: BeamScan) -> str | None:
    return "its field is not centred on the beam's axis" if any(scan.field_centre_mm) else None


def fan_line(scan: BeamScan) -> str | None:
    return "it follows a fan line, not a vertical" if scan.fan_line else None


def accessory_other_than(*kinds: str) -> Objection:
    """An objection to any accessory that is not of these kinds."""

    def objection(scan: BeamScan) -> str | None:
        lost = [one for one in scan.accessories if not any(text.accessory([one], kind) for kind in kinds)]
        return f"it has no place for its {lost[0]}" if lost else None

    return objection


def without_maximum(scan: BeamScan) -> str | None:
    """Object to a depth dose that misses its maximum, in formats that hold percentages of the maximum."""
    if scan.kind == model.DEPTH_DOSE and not scan.passes_maximum:
        return "it is a partial depth dose, which does not pass through its maximum"
    return None


def only_w2cad_describes(scan: BeamScan) -> str | None:
    """Object to a wedge or a curve type that no format but w2CAD can state."""
    if scan.wedged and not scan.wedge_deg:
        return "the angle of its wedge is not known"
    if scan.w2cad_type not in (None, *model.PLAIN_W2CAD_TYPES):
        return f"only w2CAD has its curve type, {scan.w2cad_type}"
    return None
