"""Facts as ``Label: value``: the header rows of our tables, and comments where a format has no tag for one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import BeamScan

_DATE = "%Y-%m-%d %H:%M:%S"


class Note(NamedTuple):
    label: str
    read: Callable[[str], Any] = str
    write: Callable[[Any], str] = str


def _number(label: str) -> Note:
    return Note(label, text.number, "{:g}".format)


def _flag(label: str, yes: str = "yes", no: str = "no") -> Note:
    return Note(label, lambda words: {yes: True, no: False}.get(words), lambda value: yes if value else no)


def _list(label: str) -> Note:
    return Note(label, lambda words: tuple(word.strip() for word in words.split(";")), "; ".join)


def _one_of(label: str, choices: Iterable[str]) -> Note:
    return Note(label, lambda words: words.lower() if words.lower() in choices else None)


def _pair(words: str) -> tuple[float, ...] | None:
    return tuple(found) if len(found := text.numbers(words)) == 2 else None


NOTES = {
    "detector": Note("Detector"),
    "detector_class": Note("Detector Class", text.detector_class),
    "measured_at": Note("Measured", lambda words: text.date(words, _DATE), lambda at: at.strftime(_DATE)),
    "fff": _flag("Filter", "FFF", "flattened"),
    "processing": _list("Processing"),
    "wedge_direction": _one_of("Thin end of wedge", model.WEDGE_DIRECTIONS),
    "accessories": _list("Accessories"),
    "gantry_deg": _number("Gantry [deg]"),
    "collimator_deg": _number("Collimator [deg]"),
    "isocentre_mm": _number("Source to isocentre [mm]"),
    "field_centre_mm": Note(
        "Field centre", _pair, lambda at: "crossline {:g} mm, inline {:g} mm".format(*at)
    ),
    "field_shape": Note("Field shape", str.lower),
    "medium": Note("Medium", text.medium),
    "diagonal_deg": _number("Angle to crossline [deg]"),
    "offset_inline_mm": _number("Off axis inline [mm]"),
    "fan_line": _flag("Fan line"),
    "w2cad_type": Note("w2CAD type"),
    "w2cad_tags": _list("w2CAD tags"),
}


def key(label: str) -> str:
    """A label without its case, spacing and punctuation."""
    return "".join(filter(str.isalpha, label.lower()))


def written(scan: BeamScan, facts: Iterable[str]) -> dict[str, str]:
    """Each fact by its label. One that is unknown, or as a scan is by default, is blank."""
    values = {fact: getattr(scan, fact) for fact in facts}
    return {
        NOTES[fact].label: "" if value == getattr(BeamScan, fact) else NOTES[fact].write(value)
        for fact, value in values.items()
    }


def read(values: Mapping[str, str], facts: Iterable[str]) -> dict[str, Any]:
    """The facts that stand in ``values``, whose keys come from ``key``."""
    words = {fact: values.get(key(NOTES[fact].label), "").strip() for fact in facts}
    found = {fact: NOTES[fact].read(said) for fact, said in words.items() if said}
    return {fact: value for fact, value in found.items() if value is not None}


def comments(scan: BeamScan, facts: Iterable[str]) -> list[str]:
    """A ``Label: value`` comment for each of these facts that is not blank."""
    return [f"{label}: {value}" for label, value in written(scan, facts).items() if value]


def by_label(comments: Iterable[str]) -> dict[str, str]:
    """The values of ``Label: value`` comments, by each label's ``key``."""
    return {key(label): value for label, _, value in (comment.partition(":") for comment in comments)}
