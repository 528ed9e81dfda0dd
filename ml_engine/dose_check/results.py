"""What a plan's dose check finds, as it is stored and printed. Importing this loads nothing slow."""

from typing import Literal

from pydantic import Field

from ml_engine.criteria import Criteria
from ml_engine.records import Record

Verdict = Literal["passed", "tolerance", "action", "unverified", "not_compared"]
Role = Literal["target", "organ", "body", "other"]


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


def signed(percent: float) -> str:
    """A change to one decimal, with its sign and never as −0.0%."""
    return f"{round(percent, 1) + 0:+.1f}%".replace("-", "−")
