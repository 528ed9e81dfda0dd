"""Numbers, criteria and words as people and vendors write them in a cell."""

import re
import unicodedata

from ml_engine.errors import InputError

_BLANKS = {"", "n/a", "na", "n.a.", "#n/a", "nan", "none", "null", "-", "--", "–", "—"}
# No value here reaches a thousand, so a comma can only be a decimal mark.
_NUMBER = r"[+-]?(?:\d{1,9}(?:[.,]\d{0,20})?|[.,]\d{1,20})(?:e[+-]?\d{1,3})?"
_QUANTITY = re.compile(rf"'?({_NUMBER})\s*(%|mm|cm)?")
_SIZE = r"(?<![\d.])(\d{1,2}(?:[.,]\d{1,3})?) ?"
_CRITERIA = re.compile(rf"{_SIZE}%[ /,;_-]{{0,3}}{_SIZE}mm")
_CRITERIA_REVERSED = re.compile(rf"{_SIZE}mm[ /,;_-]{{0,3}}{_SIZE}%")
_CUTOFF = re.compile(
    rf"{_SIZE}% ?(?:cut-?off|threshold|th\b)|\b(?:cut-?off|threshold|th)[ :=]{{0,3}}{_SIZE}%"
)
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "1", "on", "x"), True),
    **dict.fromkeys(("no", "n", "false", "0", "off"), False),
}
# "Relative to the maximum" is a normalisation. RD and AD are SNC Patient's short forms.
_RELATIVE = re.compile(r"\b(?:relative?|rel|rd)\b(?!\.? (?:to|zu))")
_ABSOLUTE = re.compile(r"\b(?:absolute?|abs|ad)\b")


def plain(cell: str) -> str:
    """A cell in lower case and normal Unicode form, for comparing words."""
    return unicodedata.normalize("NFKC", cell).casefold().strip()


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def name(cell: str) -> str:
    """An ID or name without the ".0" that tools add when they take a column of IDs for numbers."""
    return cell[:-2] if re.fullmatch(r"\d+[.,]0", cell) else cell


def quoted(cell: str) -> str:
    """A cell as a message may show it: only if it resembles a value, since it could be a patient's name."""
    return repr(cell) if re.fullmatch(r"[\d\s.,:/%<>=+-]{1,24}(?:[cm]m|c?Gy|[AaPp][Mm])?", cell) else "given"


def quantity(cell: str) -> tuple[float, str] | None:
    """The number and its unit, if the cell holds nothing else."""
    match = _QUANTITY.fullmatch(plain(cell))
    return (float(match[1].replace(",", ".")), match[2] or "") if match else None


def percent(name: str, cell: str, bare_scale: float) -> float:
    """Read a percentage. A number without a % sign is multiplied by ``bare_scale``."""
    value, unit = quantity(cell) or (0.0, "?")
    if unit not in ("", "%"):
        raise InputError(f"the {name} {quoted(cell)} is not a percentage")
    return value if unit else round(value * bare_scale, 10)


def millimetres(cell: str, header: str) -> float:
    """Read a length, in the cell's own unit or else the header's."""
    value, unit = quantity(cell) or (0.0, "?")
    if unit not in ("", "mm", "cm"):
        raise InputError(f"the distance criterion {quoted(cell)} is not a length")
    return round(value * 10, 10) if unit == "cm" or (not unit and header.endswith("cm")) else value


def criteria(text: str) -> tuple[float, float] | None:
    """Percent and millimetres from words such as "GPR 3%/2 mm"."""
    if match := _CRITERIA.search(plain(text)):
        dose, distance = match.groups()
    elif match := _CRITERIA_REVERSED.search(plain(text)):
        distance, dose = match.groups()
    else:
        return None
    return float(dose.replace(",", ".")), float(distance.replace(",", "."))


def cutoff(text: str) -> float | None:
    """The low-dose cut-off in percent, from words such as "10% threshold"."""
    match = _CUTOFF.search(plain(text))
    return float((match[1] or match[2]).replace(",", ".")) if match else None


def says_relative(words: str) -> bool:
    return bool(_RELATIVE.search(plain(words).replace("_", " ")))


def is_relative(cell: str, header: str) -> bool:
    """Whether the analysis was relative, from words or from yes or no under a header that names one kind."""
    answer = _ANSWERS.get(plain(cell))
    words = cell if answer is None else header
    if says_relative(words) == bool(_ABSOLUTE.search(plain(words).replace("_", " "))):
        raise InputError("its dose type is not understood; write absolute or relative")
    return says_relative(words) != (answer is False)


def yes_or_no(name: str, cell: str) -> bool:
    if (answer := _ANSWERS.get(plain(cell))) is None:
        raise InputError(f"its {name} is not understood; write yes or no")
    return answer


def normalisation(cell: str, header: str = "") -> str:
    """Global, local or "", from words, or from yes or no under a header that names one of them."""
    answer = _ANSWERS.get(plain(cell))
    words = plain(cell) if answer is None else header
    # Van Dyk's percent difference is SNC Patient's older name for global.
    is_global = bool(re.search(r"global|van ?dyk|max(?:\.|imum)? dose|selected dose", words))
    if is_global == ("local" in words):
        return ""
    return "global" if is_global != (answer is False) else "local"
