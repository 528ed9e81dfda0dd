"""What a dose check finds, as it is stored and printed. Importing this loads nothing slow."""

from typing import Literal

from pydantic import Field

from ml_engine.criteria import Criteria
from ml_engine.records import Record

Level = Literal["within", "tolerance", "action"]
Verdict = Literal["passed", "tolerance", "action", "unverified", "not_compared"]
Role = Literal["target", "organ", "body", "other"]
OUTCOMES = {
    "within": "within tolerance",
    "tolerance": "beyond tolerance",
    "action": "beyond the action limit",
}


class GammaOptions(Record):
    """How a recalculated dose is compared with the planned one, above 10% of the planned maximum."""

    dose_percent: float = Field(default=3.0, gt=0)
    """The dose criterion."""
    distance_mm: float = Field(default=2.0, gt=0)
    """The distance criterion."""
    local: bool = False
    """Whether the dose criterion is a share of each point's dose, and not of the maximum."""
    scaled: bool = False
    """Whether the recalculated dose is first scaled to match the mean planned dose above 70%."""

    @property
    def criteria(self) -> Criteria:
        return Criteria(self.dose_percent, self.distance_mm, local=self.local)

    def __str__(self) -> str:
        return f"{self.criteria}{', scaled' if self.scaled else ''}"


class PlanLimits(Record):
    """How far a recalculated dose may differ from the planning system's."""

    target_percent: float = 3.0
    """For a target's mean dose."""
    target_in_lung_percent: float = 5.0
    """For the mean dose of a target in lung."""
    point_percent: float = 5.0
    """For a beam's point dose."""
    point_in_lung_percent: float = 7.0
    """For a beam's dose at a point in lung."""
    gamma: GammaOptions = GammaOptions()
    """The gamma criteria that are judged."""
    gamma_tolerance: float = 95.0
    """The passing rate under which a plan is out of tolerance."""
    gamma_action: float = 90.0
    """The passing rate under which a plan fails."""
    shift_mm: float = 2.0
    """How far the recalculated dose may lie from the planned one."""
    generic_percent: float = 7.0
    """The least difference that a beam which is not commissioned reports."""


class GammaFigure(Record):
    """A 3D passing rate, over the patient more than 5 mm under the skin."""

    options: GammaOptions
    """Its criteria."""
    pass_rate: float
    """The percentage of points with gamma at most 1."""
    points: int
    """How many points were judged."""
    factor: float = 1.0
    """What the recalculated dose was multiplied by."""


class DoseFinding(Record):
    """One thing that is beyond a limit."""

    code: Literal["target_mean", "beam_point", "gamma", "shift", "goal", "coverage", "patient"]
    """What it is about."""
    subject: str
    """The structure's name, the beam's number or the goal; empty for the whole plan."""
    level: Literal["tolerance", "action"]
    """An action level is a failure."""
    message: str
    """A sentence that names no patient."""


class BeamCheck(Record):
    """One beam, with its dose at the plan's dose point in one fraction."""

    number: int
    """The beam's number in the plan."""
    name: str
    """The beam's name in the plan."""
    energy: str
    """The energy that was calculated, such as 6FFF."""
    model: str
    """The name of the beam model."""
    mu: float
    """In one fraction of the first fraction group that gives it."""
    planned_gy: float | None = None
    """What the plan states at the point; null if it states no dose at any point."""
    recalculated_gy: float | None = None
    """At the plan's point, or else at the isocentre."""
    difference_percent: float | None = None
    """Recalculated less planned, as a share of planned."""
    in_lung: bool = False
    """Whether the point lies in or next to lung."""
    limit_percent: float | None = None
    """The limit that applied; null if the point was not judged."""
    not_judged: str = ""
    """Why the point was not judged."""


class DoseFigures(Record):
    """A structure's dose over the whole course."""

    mean_gy: float
    """The mean dose."""
    d98_gy: float
    """The least dose to the hottest 98%."""
    d95_gy: float
    """The least dose to the hottest 95%."""
    d2_gy: float
    """The least dose to the hottest 2%."""
    d0_03cc_gy: float
    """The near-maximum: the least dose to the hottest 0.03 cm³."""
    curve_gy: tuple[float, ...]
    """The doses of the cumulative histogram."""
    curve_percent: tuple[float, ...]
    """The share of the volume that gets at least each of those doses."""


class StructureCheck(Record):
    """One structure under both doses."""

    name: str
    """As in the structure set."""
    role: Role
    """What its name, its type and the plan make it. A planning aid, or a CTV inside a PTV, is "other"."""
    volume_cc: float
    """Its volume."""
    planned: DoseFigures | None
    """Null without a planned dose, or where that does not cover the structure."""
    recalculated: DoseFigures | None
    """Null where the recalculation does not cover the structure."""
    difference_percent: float | None = None
    """The mean dose, recalculated less planned, as a share of planned."""
    is_treated: bool = False
    """Whether it is a target that this plan treats. Only those are judged."""
    in_lung: bool = False
    """Whether a target lies in lung."""
    limit_percent: float | None = None
    """The limit that applied; null if it was not judged."""


class GoalCheck(Record):
    """One of the clinic's goals on one structure, under both doses."""

    structure: str
    """The structure's name."""
    goal: str
    """The goal, such as "D95% >= 50 Gy"."""
    unit: str
    """Of the two values: Gy, % or cc."""
    planned: float | None
    """The value under the planned dose; null if it is not known."""
    recalculated: float | None
    """The value under the recalculated dose; null if it is not known."""
    planned_met: bool | None
    """Whether the planned dose meets the goal."""
    recalculated_met: bool | None
    """Whether the recalculated dose meets it."""


class PlanCheck(Record):
    """A plan's whole course, recalculated and held against the planning system's dose."""

    verdict: Verdict
    """Only "passed" verifies a plan. A generic beam that finds no gross error gives "unverified"."""
    sentence: str
    """The verdict and its reason in words."""
    findings: tuple[DoseFinding, ...] = ()
    """All that is beyond a limit, the worst first."""
    is_commissioned: bool
    """Whether every beam was calculated with a beam model that the clinic commissioned."""
    in_water: bool = False
    """Whether the water cylinder stood in for the patient."""
    calibration: str = ""
    """The name of the CT calibration."""
    fractions: int
    """How many fractions were calculated, over all fraction groups."""
    prescription_gy: float
    """As the plan states it, or else the highest mean dose of a target."""
    gamma_pass_rate: float | None = None
    """At the criteria of the limits."""
    target_difference_percent: float | None = None
    """The mean dose of all treated targets together, recalculated less planned, as a share of planned."""
    gammas: tuple[GammaFigure, ...] = ()
    """The judged passing rate first, then 2%/2 mm, local and scaled ones."""
    shift_mm: tuple[float, float, float] | None = None
    """How far the recalculated dose lies from the planned one, in DICOM's x, y and z; null if no shift shows."""
    gap_sensitivity_percent: float | None = None
    """The change in the targets' mean dose if the leaf gap is 0.5 mm wider; null without an MLC."""
    beams: tuple[BeamCheck, ...] = ()
    """Each beam's point dose."""
    structures: tuple[StructureCheck, ...] = ()
    """Targets first."""
    goals: tuple[GoalCheck, ...] = ()
    """The clinic's goals that name one of the structures."""
    limits: PlanLimits = PlanLimits()
    """The limits that applied."""
    notes: tuple[str, ...] = ()
    """What was assumed, changed or left out."""

    @property
    def features(self) -> dict[str, float | None]:
        """The figures that a passing-rate model may learn from."""
        return {
            "gap_sensitivity_percent": self.gap_sensitivity_percent,
            "dose_gamma_pass_rate": self.gamma_pass_rate,
            "dose_target_difference_percent": self.target_difference_percent,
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


def signed(percent: float) -> str:
    """A change to one decimal, with its sign and never as −0.0%."""
    return f"{round(percent, 1) + 0:+.1f}%".replace("-", "−")
