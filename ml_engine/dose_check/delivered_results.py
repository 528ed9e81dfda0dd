"""What delivery did to a plan's dose, as it is stored and printed. Importing this loads nothing slow."""

from typing import Literal

from ml_engine.dose_check.results import Role, signed
from ml_engine.records import Record

Level = Literal["within", "tolerance", "action"]
OUTCOMES = {
    "within": "within tolerance",
    "tolerance": "beyond tolerance",
    "action": "beyond the action limit",
}


class DeliveredLimits(Record):
    """How far a target's mean or D95, or an organ's near-maximum, may move in delivery."""

    tolerance_percent: float = 2.0
    """Beyond this, a change is out of tolerance."""
    action_percent: float = 3.0
    """Beyond this, a change needs action."""

    def level(self, percent: float) -> Level:
        if abs(percent) > self.action_percent:
            return "action"
        return "tolerance" if abs(percent) > self.tolerance_percent else "within"


class StructureChange(Record):
    """How delivery changed one structure's dose. A target has the first two figures, any other the last."""

    name: str
    """As in the structure set."""
    mean_percent: float | None = None
    """The change in mean dose, as a share of the planned mean."""
    d95_percent: float | None = None
    """The change in D95, as a share of the planned D95."""
    near_max_percent: float | None = None
    """The change in D0.03cc, as a share of the prescription."""


class Effect(Record):
    """The largest changes among the targets and organs."""

    level: Level
    """Against the limits. An organ counts only when its dose rises."""
    target: str
    """The target whose mean or D95 changed most."""
    mean_percent: float
    """The change in that target's mean dose."""
    d95_percent: float
    """The change in that target's D95."""
    organ: str = ""
    """The organ whose near-maximum rose most, or fell least."""
    near_max_percent: float | None = None
    """The change in that organ's near-maximum, as a share of the prescription."""

    @property
    def worst_percent(self) -> float:
        """The figure that decides the level, with its sign."""
        return max(self.mean_percent, self.d95_percent, max(self.near_max_percent or 0, 0), key=abs)

    @property
    def worst_words(self) -> str:
        """That figure and what it is, without the name of its structure."""
        kinds = {
            self.d95_percent: "in a target's D95",
            self.mean_percent: "in a target's mean dose",
        }
        kind = kinds.get(self.worst_percent, "of the prescription in a near-maximum dose")
        return f"{signed(self.worst_percent)} {kind}"

    @property
    def words(self) -> str:
        """The changes as part of a sentence."""
        words = f"{self.target}: mean {signed(self.mean_percent)}, D95 {signed(self.d95_percent)}"
        if self.near_max_percent is None:
            return words
        return f"{words}; {self.organ}: near-maximum {signed(self.near_max_percent)} of the prescription"

    @property
    def sentence(self) -> str:
        return f"The change in dose is {OUTCOMES[self.level]} ({self.words})."


class DoseChange(Effect):
    """Delivered against planned dose, for every structure."""

    structures: tuple[StructureChange, ...]
    """In the order of the basis."""


class FieldDose(Record):
    """One logged field, or one beam that was missed."""

    key: str
    """The caller's name for the field; empty for a missed beam."""
    beam: int
    """The number of the plan's beam."""
    effect: Effect | None = None
    """What its beam's delivery alone did to the fraction's dose, if that was asked for."""


class FractionDose(Record):
    """What one fraction's logs say that it did to the dose."""

    basis: str
    """The key of the ``CourseBasis`` that it belongs to."""
    groups: tuple[int, ...]
    """The fraction groups that it delivered."""
    is_extra: bool = False
    """Whether nothing was due, so that all of it is surplus."""
    change: DoseChange
    """Against one fraction's planned dose, from the whole 3D dose."""
    logged_gy: float
    """The mean dose that the logged beams, as planned and recalculated, give all targets together."""
    logged_change_gy: float
    """The change in that dose as they were delivered."""
    given: dict[int, float]
    """The share of each due beam's MU that was given, by beam number."""
    fields: tuple[FieldDose, ...]
    """Each field and each missed beam."""
    sample_step_gy: float
    """The unit of ``samples``."""
    samples: str
    """The change at each sample point of the basis: little-endian 16-bit integers, in base 64."""
    unassessed: tuple[str, ...] = ()
    """Each part of the fraction that the logs do not show, and that was taken as planned."""
    notes: tuple[str, ...] = ()
    """What else was assumed."""


class SampledStructure(Record):
    """A structure as a few points, which are densest where its D95 or its near-maximum is decided."""

    name: str
    """As in the structure set."""
    role: Role
    """Only treated targets are "target"."""
    volumes_cc: tuple[float, ...]
    """The volume that each point stands for."""
    planned_gy: dict[int, tuple[float, ...]]
    """The dose at each point in one fraction, by fraction group."""
    recalculated_gy: dict[int, tuple[float, ...]] = {}
    """The same by the engine, of which a beam that was missed or made up is a part."""


class CourseBasis(Record):
    """What every fraction of a plan is held against. It is stored once for the plan."""

    key: str
    """A hash of the rest, by which a fraction names it."""
    fractions: dict[int, int]
    """The fractions planned, by fraction group."""
    prescription_gy: dict[int, float]
    """One fraction's share of the prescription, by fraction group."""
    structures: tuple[SampledStructure, ...]
    """Targets first."""
    reference: Literal["planned", "recalculated"]
    """The dose to which changes are added: the planning system's, or else the engine's."""
    in_water: bool = False
    """Whether the water cylinder stood in for the patient."""
    is_commissioned: bool = False
    """Whether every beam model is one that the clinic commissioned."""
    notes: tuple[str, ...] = ()
    """What was assumed, changed or left out."""


class CourseDose(Record):
    """A course after one of its fractions."""

    fractions_given: int
    """Not counting repeated beams, or missed ones that were made up later."""
    fractions_planned: int
    """Over all fraction groups."""
    fraction: DoseChange
    """The latest fraction, against one fraction's planned dose."""
    so_far: DoseChange
    """All that was delivered, against what was due by now."""
    if_it_stays: DoseChange
    """The whole course, if every remaining fraction of its group is like the latest."""
    if_put_right: DoseChange
    """The whole course, if every remaining fraction goes as planned."""
    is_make_up: bool = False
    """Whether the latest fraction only gave what an earlier one lacked. Then ``fraction`` is of both together."""
    sentence: str
    """All of this in words."""


class DeliveredCurve(Record):
    """A structure's cumulative histograms over some fractions, from its sample points."""

    name: str
    """As in the structure set."""
    role: Role
    """Only treated targets are "target"."""
    dose_gy: tuple[float, ...]
    """The doses of both curves."""
    planned_percent: tuple[float, ...]
    """The share of the volume that should have had at least each dose."""
    delivered_percent: tuple[float, ...]
    """The share that had."""
