"""The kinds of machine test, with their default limits and intervals."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from django.db import models

from apps.incidents.models import OF_TESTS
from ml_engine.commissioning.inputs import energy_key
from ml_engine.errors import InputError
from ml_engine.machine_tests.results import TESTS
from ml_engine.machine_tests.verdicts import DEFAULT_LIMITS


class Interval(models.TextChoices):
    DAILY = "daily"
    WEEKLY = "weekly"
    MONTHLY = "monthly"
    YEARLY = "yearly"


@dataclass(frozen=True)
class Kind:
    label: str
    unit: str  # of its limit, and of the figure that lists and trends show
    # How a typed reading is held against its baseline: as a percentage of it, or as a difference from it.
    reading: Literal["ratio", "difference", ""] = ""
    limit: float | None = None
    part: Literal["leaves", "output", "dose_rate", ""] = ""  # a failure opens an incident of this part
    interval: str = ""  # in the schedule that is offered
    has_energy: bool = False
    segment_limit: float | None = None  # of a VMAT test, whose ``limit`` is for the segments' mean
    is_performance_check: bool = False  # judged by Varian's own thresholds

    @property
    def has_baseline(self) -> bool:
        """A fence or an isocentre that other software analysed is typed in as its error."""
        return bool(self.reading) and self.label not in TESTS.values()

    @property
    def is_fence(self) -> bool:
        """Its baseline, if it is given one, is the width of its pickets in an image."""
        return self.label == TESTS["picket_fence"]


def _vmat(label: str, part: Literal["leaves", "dose_rate"]) -> Kind:
    mean, each = DEFAULT_LIMITS.segment_mean_percent, DEFAULT_LIMITS.segment_percent
    return Kind(label, "%", "", mean, part, Interval.MONTHLY, segment_limit=each)


# The keys are stored, so their spelling never changes.
KINDS = {
    "daily_output": Kind("Daily output", "%", "ratio", 3.0, "output", Interval.DAILY, has_energy=True),
    "monthly_output": Kind("Monthly output", "%", "ratio", 2.0, "output", Interval.MONTHLY, has_energy=True),
    "picket_fence": Kind(
        TESTS["picket_fence"], "mm", "difference", DEFAULT_LIMITS.leaf_mm, "leaves", Interval.WEEKLY
    ),
    "dose_rate_gantry_speed": _vmat(TESTS["dose_rate_gantry_speed"], "dose_rate"),
    "leaf_speed": _vmat(TESTS["leaf_speed"], "leaves"),
    "winston_lutz": Kind(
        TESTS["winston_lutz"], "mm", "difference", DEFAULT_LIMITS.isocentre_mm, "", Interval.MONTHLY
    ),
    "mpc_beam": Kind("MPC beam", "%", part="output", has_energy=True, is_performance_check=True),
    "mpc_leaves": Kind("MPC leaves", "mm", part="leaves", is_performance_check=True),
    "mpc_geometry": Kind("MPC geometry", "mm", is_performance_check=True),
    "beam_quality": Kind("Beam quality", "%", "ratio", has_energy=True),
    "flatness": Kind("Flatness", "%", "difference", has_energy=True),
    "symmetry": Kind("Symmetry", "%", "difference", has_energy=True),
    "field_size": Kind("Field size", "mm", "difference"),
    "lasers": Kind("Lasers", "mm", "difference"),
    "distance_indicator": Kind("Distance indicator", "mm", "difference"),
}
READING_KINDS = {key: kind.label for key, kind in KINDS.items() if kind.reading}
GUARDING_KINDS = [key for key, kind in KINDS.items() if kind.part]  # those that can stop clearance
_PART_NAMES = {"leaves": "Leaves", "output": "Output", "dose_rate": "Dose rate"}


def kind_choices() -> dict[str, str]:
    return {key: kind.label for key, kind in KINDS.items()}


def _energy(text: str) -> str:
    energy = energy_key(re.sub(r"[\s_-]", "", text.upper()).replace("MEV", "E"))
    if not re.fullmatch(r"[1-9]\d?(\.\d)?[A-Z]{1,8}", energy):
        raise InputError("Write the energy like 6X, 10FFF or 9E.")
    return energy


class Series(NamedTuple):
    """One test at one energy. A linac's schedule, limits and trends go by it."""

    kind: str
    energy: str = ""

    @classmethod
    def of(cls, kind: str, energy: str) -> "Series":
        """From what a person wrote. The energy is dropped where the test does not depend on it."""
        if kind not in KINDS:
            raise InputError("There is no such test.")
        if KINDS[kind].has_energy and not energy.strip():
            raise InputError(f"{KINDS[kind].label} needs an energy, such as 6X.")
        return cls(kind, _energy(energy) if KINDS[kind].has_energy else "")

    @classmethod
    def from_key(cls, key: str) -> "Series":
        kind, _, energy = key.partition(":")
        return cls(kind, energy)

    def __str__(self) -> str:
        return f"{self.about.label} {self.energy}".strip()

    @property
    def about(self) -> Kind:
        return KINDS[self.kind]

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.energy}"

    @property
    def place(self) -> tuple[int, int, str]:
        """For sorting: by test, then with 6X before 10X."""
        return list(KINDS).index(self.kind), len(self.energy), self.energy

    @property
    def part(self) -> str:
        """The key of the part of the linac whose incident a failure opens, or "" if it opens none."""
        return self.about.part and f"{OF_TESTS}{self.about.part}:{self.energy}".rstrip(":")

    @property
    def part_name(self) -> str:
        return _PART_NAMES[self.about.part] + (f" at {self.energy}" if self.energy else "")
