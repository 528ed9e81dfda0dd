"""Varian's Machine Performance Check: the Results.csv in each check's folder."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Literal

from ml_engine.errors import InputError
from ml_engine.formats.results import cells
from ml_engine.formats.results.layouts import header_key
from ml_engine.machine_tests.results import CheckReading, PerformanceCheck

MAX_CHECK_BYTES = 2**20
_COLUMNS = {
    "nameunit": "Name",
    "value": "Value",
    "threshold": "Threshold",
    "evaluationresult": "Evaluation Result",
}
# A warning is Varian's word for a value that is near its threshold and still inside.
_VERDICTS = {"pass": True, "passed": True, "warning": True, "fail": False, "failed": False}
_NAME = re.compile(r"(\w+(?:/\w+)+)\s*(?:\[(.{0,12})\])?")
_LEAF = re.compile(r"/MLC(Backlash)?Leaves([AB])/\D*(\d{1,3})$", re.IGNORECASE)
_WORD = re.compile(r"MLC|MV|KV|[XY]\d|[A-Z][a-z]*|\d+")
_SPELLED = {"KV": "kV", "Lat": "lateral", "Lng": "longitudinal", "Vrt": "vertical", "Rtn": "rotation"}
_SERIAL = re.compile(r"SN(\w+?)-", re.IGNORECASE)
_TIME = re.compile(r"\d{4}(?:-\d\d){5}")
_TEMPLATE = re.compile(r"([A-Z]*)Template(?:(\d{1,2}(?:\.\d)?)([XE])[-_ ]?(FFF|HDTSE)?)?", re.IGNORECASE)


def is_performance_check(start: bytes) -> bool:
    """Whether a file's first bytes are those of a check's results."""
    letters = re.sub(rb"[^a-z]", b"", start[:4096].lower())
    return b"nameunit" in letters and b"evaluationresult" in letters


def read_performance_check(data: bytes, folder_name: str = "") -> PerformanceCheck:
    """Only the folder's name states the linac, the time and the energy."""
    readings = _readings(data)
    serial, template = _SERIAL.search(folder_name), _TEMPLATE.search(folder_name)
    return PerformanceCheck(
        serial_number=serial[1] if serial else "",
        taken_at=_time(folder_name),
        template=template[1] if template else "",
        energy=_energy(*template.groups("")[1:]) if template else "",
        readings=readings,
    )


def _time(folder_name: str) -> str:
    if found := _TIME.search(folder_name):
        with suppress(ValueError):
            return datetime.strptime(found[0], "%Y-%m-%d-%H-%M-%S").isoformat()  # noqa: DTZ007
    return ""


def _energy(number: str, particle: str, mode: str) -> str:
    return number + ("FFF" if mode.upper() == "FFF" else (particle + mode).upper())


def _readings(data: bytes) -> tuple[CheckReading, ...]:
    from ml_engine.formats.sheets import read_sheets

    if len(data) > MAX_CHECK_BYTES:
        raise InputError(f"it is larger than {MAX_CHECK_BYTES // 2**20} MB, which no performance check is")
    places: list[int] = []
    found: dict[str, CheckReading] = {}
    for number, row in enumerate((row for rows in read_sheets(data) for row in rows), 1):
        keys = [header_key(cell) for cell in row]
        if all(key in keys for key in _COLUMNS):
            places = [keys.index(key) for key in _COLUMNS]
        elif places and (sum(map(bool, row)) > 1 or any("/" in cell and "[" in cell for cell in row)):
            reading = _reading(number, *(row[place] if place < len(row) else "" for place in places))
            if found.setdefault(reading.name, reading) != reading:
                raise InputError(f"row {number} gives {reading.label} a second, different result")
    if not places:
        raise InputError(
            f"it is no Machine Performance Check: its columns must be {', '.join(_COLUMNS.values())}"
        )
    if not found:
        raise InputError("the performance check holds no results")
    _refuse_cut_short(list(found.values()))
    return tuple(found.values())


def _refuse_cut_short(readings: list[CheckReading]) -> None:
    """The file has no end mark, but its beam has two readings, and its two banks the same leaves."""
    names = {one.name.rpartition("/")[2].lower() for one in readings}
    banks = [sorted(one.leaf for one in readings if one.leaf and one.bank == bank) for bank in (0, 1)]
    lacks_leaves = banks[0] != banks[1] or ("mlcmaxoffseta" in names and not banks[0])
    if lacks_leaves or ("beamoutputchange" in names) != ("beamuniformitychange" in names):
        raise InputError("the performance check is cut short: some of its results are missing")


def _reading(row: int, name: str, value: str, threshold: str, verdict: str) -> CheckReading:
    if not (named := _NAME.fullmatch(name)) or len(name) > 200:
        raise InputError(f"row {row} does not start with the name of a check")
    amount, limit = _number(row, "value", value), abs(_number(row, "threshold", threshold))
    if (passed := _VERDICTS.get(cells.plain(verdict))) is None:
        raise InputError(f"row {row} has no evaluation of Pass, Warning or Fail")
    path, leaf = named[1], _LEAF.search(named[1])
    kind = _kind(path.lower())
    letter = (leaf[2] if leaf else path[-1]).upper()
    return CheckReading(
        name=path,
        label=f"Leaf {letter}{leaf[3]} {'backlash' if leaf[1] else 'offset'}" if leaf else _label(path),
        kind=kind,
        value=amount,
        unit=(named[2] or "").strip(),
        threshold=limit,
        passed=passed and abs(amount) <= limit,
        bank={"B": 0, "A": 1}.get(letter) if kind == "leaf" else None,
        leaf=int(leaf[3]) if leaf else None,
    )


def _number(row: int, column: str, cell: str) -> float:
    if not (found := cells.quantity(cell)):
        raise InputError(f"row {row} has no number as its {column}")
    return found[0]


def _kind(path: str) -> Literal["output", "leaf", "isocentre", "other"]:
    if path.endswith("/beamoutputchange"):
        return "output"
    return "leaf" if "/mlc" in path else "isocentre" if path.startswith("isocenter") else "other"


def _label(path: str) -> str:
    name = path.rpartition("/")[2]
    words = _WORD.findall(name.replace("IsoCenter", "Isocentre").replace("Center", "Centre"))
    label = " ".join(_SPELLED.get(word, word if word.isupper() else word.lower()) for word in words) or name
    return label[0].upper() + label[1:]
