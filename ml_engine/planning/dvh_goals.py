"""Dose-volume goals as clinics write them, such as "PTV*: D95% >= 50 Gy" and "Lung*: V20Gy < 30%"."""

import operator
import re
from fnmatch import fnmatchcase
from typing import Literal

from ml_engine.errors import InputError
from ml_engine.patient.dose import MAX_DOSE_GY
from ml_engine.patient.dvh import Dvh
from ml_engine.records import Record

MAX_GOALS, MAX_GOAL_LENGTH = 500, 200
_NUMBER = r"\d+(?:[.,]\d+)?|\.\d+"
_UNIT = r"%|c?gy|cc|cm3|cm³|ml"
_GOAL = re.compile(
    rf"(?:d?(?P<whole>mean|max|min|median)|(?P<kind>[dv])(?P<at>{_NUMBER})(?P<at_unit>{_UNIT})?)"
    rf"(?P<comparison><=|>=|≤|≥|<|>)(?P<limit>{_NUMBER})(?P<unit>{_UNIT})"
)
_UNITS = {"%": "%", "gy": "Gy", "cgy": "Gy", "cc": "cc", "cm3": "cc", "cm³": "cc", "ml": "cc"}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WHOLE = {"mean": ("mean", 0.0), "max": ("max", 0.0), "min": ("min", 0.0), "median": ("D", 50.0)}
_MOST_BARE_GY, _BARE_PERCENT = 80, (90, 120)
_EXAMPLES = '"D95% >= 50 Gy", "V20Gy < 30%", "Dmean < 26 Gy" or "D0.03cc < 45 Gy"'


class DoseGoal(Record):
    """One goal for the whole course. A dose in % is a share of the prescription."""

    structure: str
    """The structure's name, in which * stands for anything. Case, spaces and underscores do not count."""
    metric: Literal["D", "V", "mean", "max", "min"]
    """D is the least dose to a hottest volume, and V the volume that gets at least a dose."""
    at: float = 0.0
    """The volume of a D, or the dose of a V."""
    at_unit: Literal["%", "cc", "Gy"] = "%"
    """The unit of ``at``."""
    comparison: Literal["<", "<=", ">", ">="]
    """How the value must stand to the limit."""
    limit: float
    """The limit."""
    unit: Literal["%", "cc", "Gy"]
    """The unit of the limit and of the value."""

    @property
    def text(self) -> str:
        """The goal without its structure."""
        what = f"{self.metric}{self.at:g}{self.at_unit}" if self.metric in ("D", "V") else f"D{self.metric}"
        return f"{what} {self.comparison} {self.limit:g}{'' if self.unit == '%' else ' '}{self.unit}"

    def __str__(self) -> str:
        return f"{self.structure}: {self.text}"

    def is_for(self, name: str) -> bool:
        return is_named(name, self.structure)

    def is_met(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.limit))

    def value(self, dvh: Dvh, prescription_gy: float, factor: float = 1.0) -> float:
        """What the goal measures, in its own unit, with the dose multiplied by ``factor``."""
        if self.metric == "V":
            dose_gy = self.at * prescription_gy / 100 if self.at_unit == "%" else self.at
            percent = float(dvh.volume_percent(dose_gy / factor))
            return percent if self.unit == "%" else percent * dvh.volume_cc / 100
        if self.metric == "D":
            dose_gy = dvh.dose_gy(self.at if self.at_unit == "%" else 100 * self.at / dvh.volume_cc)
        else:
            dose_gy = {"mean": dvh.mean_gy, "max": dvh.doses_gy[-1], "min": dvh.doses_gy[0]}[self.metric]
        return float(dose_gy) * factor * (100 / prescription_gy if self.unit == "%" else 1)


class GoalResult(Record):
    """How one dose stands to a goal."""

    goal: DoseGoal
    """The goal. Once it is tied to a structure, it has that structure's name and its dose in Gy."""
    value: float | None = None
    """What the goal measures, in its unit; null if it cannot be assessed."""
    why: str = ""
    """Why it cannot be assessed."""

    @property
    def status(self) -> Literal["met", "missed", "not assessable"]:
        if self.value is None:
            return "not assessable"
        return "met" if self.goal.is_met(self.value) else "missed"

    @property
    def value_text(self) -> str:
        """The value, with as many decimals as it takes to see which side of the limit it is on."""
        if (value := self.value) is None:
            return ""
        is_met = self.goal.is_met
        decimals = next((n for n in (1, 2, 3) if is_met(round(value, n)) == is_met(value)), 4)
        return f"{value:.{decimals}f}{'' if self.goal.unit == '%' else ' '}{self.goal.unit}"


def is_named(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern, in which * stands for anything. Case, spaces and underscores do not count."""
    return fnmatchcase(_plain(name), _plain(pattern).replace("[", "[[]"))


def _plain(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def parse_goals(text: str, *, customary: bool = False) -> tuple[DoseGoal, ...]:
    """Read one goal a line, each after its structure and a colon."""
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(lines) > MAX_GOALS:
        raise InputError(f"There are more than {MAX_GOALS} goals.")
    goals = []
    for number, line in lines:
        try:
            goals.append(parse_goal(line, customary=customary))
        except InputError as error:
            raise InputError(f"Line {number}: {error}") from None
    return tuple(goals)


def parse_goal(line: str, *, customary: bool = False) -> DoseGoal:
    """Read a goal such as "Spinal cord: D0.03cc < 45 Gy".

    With ``customary``, V20 is V20Gy and V95 is V95%. A goal that decides a plan's verdict must state its unit.
    """
    if len(line) > MAX_GOAL_LENGTH:
        raise InputError(f"A goal may have at most {MAX_GOAL_LENGTH} characters.")
    structure, _, written = line.rpartition(":")
    if not structure.strip():
        raise InputError('A goal starts with its structure and a colon, as in "PTV: D95% >= 50 Gy".')
    if re.search(r"\d\s+\d|[1-9]\d*,\d{3}(?!\d)", written):
        raise InputError("Write each number without a space or a comma between its thousands.")
    if not (found := _GOAL.fullmatch("".join(written.lower().split()))):
        raise InputError(f"A goal is written like {_EXAMPLES}, with the limit's unit.")
    limit, unit = _amount(found["limit"], found["unit"])
    if found["whole"]:
        (metric, at), at_unit = _WHOLE[found["whole"]], "%"
    elif found["kind"] == "v" and not found["at_unit"]:
        metric, at = "V", _amount(found["at"], "%")[0]
        if not (at_unit := _customary_unit(at) if customary else ""):
            raise InputError(f"Say whether V{found['at']} means V{found['at']}Gy or V{found['at']}%.")
    else:
        metric, (at, at_unit) = found["kind"].upper(), _amount(found["at"], found["at_unit"] or "%")
    (volume, volume_unit), (dose, dose_unit) = (
        ((limit, unit), (at, at_unit)) if metric == "V" else ((at, at_unit), (limit, unit))
    )
    if volume_unit == "Gy" or dose_unit == "cc":
        raise InputError(f"A volume is in % or cc, and a dose in Gy, cGy or %, as in {_EXAMPLES}.")
    if volume_unit == "%" and volume > 100:
        raise InputError("A volume cannot be more than 100%.")
    if dose > MAX_DOSE_GY:
        raise InputError(f"A dose of {dose:g} {dose_unit} is more than any course gives.")
    comparison = found["comparison"].replace("≤", "<=").replace("≥", ">=")
    what = {"metric": metric, "at": at, "at_unit": at_unit}
    return DoseGoal.model_validate(
        what | {"structure": structure.strip(), "comparison": comparison, "limit": limit, "unit": unit}
    )


def _customary_unit(dose: float) -> str:
    least, most = _BARE_PERCENT
    return "Gy" if dose <= _MOST_BARE_GY else "%" if least <= dose <= most else ""


def _amount(number: str, unit: str) -> tuple[float, str]:
    return float(number.replace(",", ".")) / (100 if unit == "cgy" else 1), _UNITS[unit]
