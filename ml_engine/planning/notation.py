"""Geometries as people type and read them, such as "0 72 144" and "181:179 330:30@90"."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby, pairwise

from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector, vector
from ml_engine.patient.positions import signs_of
from ml_engine.planning.fields import Field, Geometry, arc, energy_named, geometry_from

HELP = (
    "Give gantry angles such as 0 72 144, or an arc's ends such as 181:179. "
    "Add a couch angle with @, as in 330:30@90."
)
MAX_LENGTH = 20_000
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"
_FIELD = re.compile(
    rf"(?P<start>{_NUMBER})(?::(?P<stop>{_NUMBER})(?P<way>cw|ccw|cc|acw)?)?"
    rf"(?:@(?P<couch>{_NUMBER}))?(?:/(?P<energy>\d+(?:x|mv|fff)))?"
)
_ISOCENTRE = re.compile(r"at ?\(([^()]*)\)")


def parse_fields(text: str, position: str = "HFS") -> Geometry:
    """Read fields, each as GANTRY or START:STOP, then @COUCH, then /ENERGY.

    "at (X Y Z)" gives the fields before it an isocentre, in the DICOM millimetres of a patient in ``position``.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"a geometry is written in at most {MAX_LENGTH:,} characters")
    plain = unicodedata.normalize("NFKC", re.sub("[°º]", "", text)).replace("−", "-")
    *centred, rest = _ISOCENTRE.split(" ".join(plain.lower().split()))
    fields = _fields(rest)
    for words, place in zip(centred[::2], centred[1::2], strict=True):
        if not (group := _fields(words)):
            raise InputError("an isocentre comes after its fields, as in 181:179 at (0 -20 35)")
        fields += [replace(field, isocentre_mm=_isocentre(place, position)) for field in group]
    if not fields:
        raise InputError("give at least one gantry angle or arc, such as 0,72,144 or 181:179")
    return geometry_from(fields)


def _fields(text: str) -> list[Field]:
    joined = re.sub(r" ?([:@/]) ?", r"\1", text)
    return [_field(word) for word in _words(re.sub(r" (?=(?:cw|ccw|cc|acw)\b)", "", joined))]


def _words(text: str) -> list[str]:
    """Split a list whose commas may part its items or mark their decimals. Where both could be, refuse."""
    words = [word for word in re.split(r"(?<!\d),|,(?!\d)|[; ]", text) if word]
    listed = [part for word in words for part in word.split(",")]
    if listed == words:
        return words
    if len(words) > 1 and not re.search(r",\d+,\d", text):
        # Something else parts the items, so a comma inside one is a decimal mark if it looks like one.
        doubtful = re.search(r"\d+,\d{3,}" if ";" in text else r"\d+,\d{2,}", text)
        listed = [word.replace(",", ".") for word in words]
    else:
        doubtful = None if "." in text or _go_round_once(listed) else re.search(r"\d+,[1-9](?!\d)", text)
    if doubtful:
        whole, _, part = doubtful[0].partition(",")
        raise InputError(
            f"“{doubtful[0]}” may be one number or two: write {whole}.{part} for one, "
            f"or {whole} {part} for two"
        )
    return listed


def _go_round_once(words: list[str]) -> bool:
    """Whether these are three or more angles in clockwise order, as 355,5,20 are and 0,51,4,102,9 are not."""
    if len(words) < 3 or not all(re.fullmatch("[0-9]{1,3}", word) for word in words):
        return False
    return sum(int(a) >= int(b) for a, b in pairwise([*words, words[0]])) == 1


def _field(word: str) -> Field:
    if not (found := _FIELD.fullmatch(word)):
        raise InputError(
            f"“{word[:24]}” is not a field: give gantry angles such as 0,72,144, an arc such as 181:179, "
            "a couch angle as in 90@270, or a preset such as “9 equispaced”"
        )
    start_deg, couch_deg = _angle(found["start"]), _angle(found["couch"] or "0")
    field = _arc(start_deg, _angle(found["stop"]), found["way"]) if found["stop"] else Field(start_deg)
    return replace(field, couch_deg=couch_deg, energy=energy_named(found["energy"] or ""))


def _angle(number: str) -> float:
    if abs(angle_deg := float(number)) > 360:
        raise InputError(f"{number[:24]} is not an angle from -360° to 360°")
    return angle_deg


def _arc(start_deg: float, stop_deg: float, way: str | None) -> Field:
    clockwise_deg = round(stop_deg - start_deg, 1) % 360
    if not clockwise_deg:
        if start_deg == stop_deg != 180 and not way:
            raise InputError(
                f"the arc {start_deg:g}:{stop_deg:g} ends where it starts; a full arc is 181:179"
            )
        return arc(start_deg, 360)
    is_clockwise = way == "cw" if way else not _passes_180(start_deg, clockwise_deg)
    return arc(start_deg, clockwise_deg if is_clockwise else clockwise_deg - 360)


def _passes_180(start_deg: float, clockwise_deg: float) -> bool:
    """Whether a gantry would have to turn through the floor, which a C-arm linac's cannot."""
    return 0 < round((180 - start_deg) % 360, 1) < round(clockwise_deg, 1)


def _isocentre(text: str, position: str) -> Vector:
    numbers = _words(text)
    if len(numbers) != 3 or not all(re.fullmatch(_NUMBER, each) and len(each) < 12 for each in numbers):
        raise InputError("an isocentre is three numbers, x, y and z in mm, as in at (0 -20 35)")
    return vector(signs_of(position) * [float(number) for number in reversed(numbers)])


def written(fields: Iterable[Field], position: str = "HFS") -> str:
    """The notation that ``parse_fields`` reads as these fields."""
    # Those at the case's own isocentre come last, where no "at" follows them.
    ordered = sorted(fields, key=lambda field: field.isocentre_mm is None)
    return " ".join(
        " ".join(map(_written, group)) + (f" at ({' '.join(_xyz(centre_mm, position))})" if centre_mm else "")
        for centre_mm, group in groupby(ordered, lambda field: field.isocentre_mm)
    )


def _written(field: Field) -> str:
    text = f"{field.gantry_deg:g}"
    if field.arc_deg:
        needs_way = _passes_180(field.gantry_deg, field.arc_deg) or field.arc_deg == 360
        text += f":{field.stop_deg:g}{'cw' * needs_way}"
    return text + f"@{field.couch_deg:g}" * bool(field.couch_deg) + f"/{field.energy}" * bool(field.energy)


def describe(fields: Iterable[Field], position: str = "HFS") -> str:
    """The fields in words, such as "0°, 90° (couch 270°), arc 181° to 179° clockwise"."""
    return "; ".join(
        ", ".join(map(_described, group))
        + (f" about ({', '.join(_xyz(centre_mm, position))}) mm" if centre_mm else "")
        for centre_mm, group in groupby(fields, lambda field: field.isocentre_mm)
    )


def _described(field: Field) -> str:
    text = f"{field.gantry_deg:g}°"
    if field.arc_deg:
        text = f"arc {text} to {field.stop_deg:g}° clockwise" if field.arc_deg < 360 else "arc of 360°"
    details = [f"couch {field.couch_deg:g}°"] * bool(field.couch_deg) + [field.energy] * bool(field.energy)
    return f"{text} ({', '.join(details)})" if details else text


def _xyz(isocentre_mm: Vector, position: str) -> list[str]:
    return [f"{value + 0:g}" for value in (signs_of(position) * isocentre_mm)[::-1]]
