"""One measured passing rate, checked the same way whether it was typed, posted or imported."""

from dataclasses import dataclass
from datetime import datetime

from ml_engine.errors import InputError

MAX_NAME_CHARACTERS = 200
MAX_COMMENT_CHARACTERS = 4000


@dataclass(frozen=True, kw_only=True)
class Result:
    """A measured passing rate, of the whole plan if it names no field. None and "" mean not stated."""

    pass_rate: float
    dose_percent: float
    distance_mm: float
    cutoff_percent: float | None = None
    normalisation: str = ""  # "global" or "local"
    relative: bool = False  # the doses were scaled to each other before they were compared
    with_uncertainty: bool = False  # the device's uncertainty was added to the dose criterion
    device: str = ""
    measured_at: datetime | None = None  # without a zone, the clinic's time
    patient_identifier: str = ""
    plan_name: str = ""
    plan_uid: str = ""
    field_name: str = ""
    beam_number: int | None = None
    comment: str = ""

    def __post_init__(self) -> None:
        _within("the passing rate", self.pass_rate, 0, 100, "%")
        _within("the dose criterion", self.dose_percent, 0.25, 20, "%")
        _within("the distance criterion", self.distance_mm, 0.1, 20, " mm")
        if self.cutoff_percent is not None:
            _within("the low-dose cut-off", self.cutoff_percent, 0, 90, "%")
        if self.normalisation not in ("", "global", "local"):
            raise InputError("the normalisation must be global or local")
        if self.measured_at:
            check_year(self.measured_at)
        names = (self.device, self.patient_identifier, self.plan_name, self.plan_uid, self.field_name)
        if max(map(len, names)) > MAX_NAME_CHARACTERS or len(self.comment) > MAX_COMMENT_CHARACTERS:
            raise InputError(
                f"a name is over {MAX_NAME_CHARACTERS} characters, or the comment over {MAX_COMMENT_CHARACTERS}"
            )
        if "\0" in "".join(names) + self.comment:
            raise InputError("the text holds a NUL character, so it is probably damaged")


def check_year(moment: datetime) -> None:
    if not 1990 <= moment.year <= 2200:
        raise InputError(f"the year {moment.year} cannot be that of a measurement")


def _within(name: str, value: float, low: float, high: float, unit: str) -> None:
    if not low <= value <= high:
        raise InputError(f"{name}, {value:g}{unit}, is outside {low:g} to {high:g}{unit}")
