"""Geometries tried out for a search: many as rough plans, and a few as the ranking will see them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ml_engine.planning.assessment import assess
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Field, Geometry
from ml_engine.planning.goals import goal_costs
from ml_engine.planning.ranking import rank
from ml_engine.planning.summary import DoseSummary
from ml_engine.progress import Progress, within
from ml_engine.voltron.directions import directions_of
from ml_engine.voltron.equipment import Equipment
from ml_engine.voltron.optimise import FIRST_ROUNDS
from ml_engine.voltron.physics import Plans, Problem, on_case_grid, points_for, quick_plan, stages_for

POINTS_TIMES_DIRECTIONS, FEWEST_POINTS, MOST_POINTS = 100_000, 12_000, 30_000
STEPS = 20  # of the optimiser in a rough plan, after its first short rounds
# Work is counted, since a limit in seconds would give another answer on a busy computer. Its unit is one point
# under one direction for one step of the optimiser, and a core does about 40 million in a second.
WORK = 800e6  # of the search, with the prediction of its answer
LEAST_ROUGH_WORK, MOST_ROUGH_WORK = 120e6, 300e6
BEAMLET_WORK, VOXEL_WORK = 9, 12  # of a beamlet in a step, and of a voxel in a calculation by the engine
UNWATCHED_WORK = 0.2  # of any point in a step, since each round looks at them all
FEWEST_FULL_PLANS, MOST_FULL_PLANS = 2, 6


class RoughPlans:
    """Plans from some of the candidate fields, on a sample of the case and without the dose engine."""

    def __init__(
        self,
        case: PlanningCase,
        candidates: Sequence[Field],
        obvious: Geometry,
        equipment: Equipment,
        progress: Progress,
    ) -> None:
        """Each candidate gets one fluence map. The obvious geometry shows how large the plans will be."""
        directions = directions_of(tuple(candidates), case.isocentre_mm, equipment, least_step_deg=360)
        self._full_directions = len(directions_of(obvious, case.isocentre_mm, equipment))
        points = int(np.clip(POINTS_TIMES_DIRECTIONS / self._full_directions, FEWEST_POINTS, MOST_POINTS))
        self._problem, self._progress = Problem.of(case, directions, equipment, points), progress
        self._work = 0.0
        self._watched = 0.0  # the largest share of the points that the optimiser has had to work on
        self.costs: dict[frozenset[int], float] = {}

    def cost(self, chosen: frozenset[int]) -> float:
        """The geometric mean of the plan's cost as it is, and at the coverage at which doses are ranked.

        The second hangs on a few cold points of the sample, and the first steadies it.
        """
        if chosen not in self.costs:
            self._progress(min(self._work / MOST_ROUGH_WORK, 1), f"trying geometry {len(self.costs) + 1}")
            optimiser = self._problem.optimiser(sorted(chosen))
            optimiser.run(STEPS, steer=False)
            objectives, dose_gy = optimiser.objectives, optimiser.dose_gy()
            covering_gy = dose_gy * objectives.covering(dose_gy)
            self.costs[chosen] = math.sqrt(objectives.cost_of(dose_gy) * objectives.cost_of(covering_gy))
            self._watched = max(self._watched, len(objectives.near(dose_gy).points) / len(dose_gy))
            self._work += self._optimiser_work(STEPS, len(chosen), len(dose_gy))
        return self.costs[chosen]

    @property
    def has_time(self) -> bool:
        """Whether more rough plans leave enough work for the fewest full ones."""
        spare = WORK - (FEWEST_FULL_PLANS + 1) * self._full_work
        return self._work < min(max(spare, LEAST_ROUGH_WORK), MOST_ROUGH_WORK)

    @property
    def full_plans_left(self) -> int:
        return int(np.clip((WORK - self._work) / self._full_work - 1, FEWEST_FULL_PLANS, MOST_FULL_PLANS))

    @property
    def _full_work(self) -> float:
        stages, directions = stages_for(self._problem.case), self._full_directions
        engine_work = len(stages) * VOXEL_WORK * math.prod(self._problem.volume.grid.shape)
        return engine_work + self._optimiser_work(sum(stages), directions, points_for(directions))

    def _optimiser_work(self, steps: int, directions: int, points: int) -> float:
        beamlets = len(self._problem.influence.beamlets) / len(self._problem.directions)
        return (
            (sum(FIRST_ROUNDS) + steps)
            * directions
            * ((self._watched + UNWATCHED_WORK) * points + BEAMLET_WORK * beamlets)
        )


@dataclass(frozen=True)
class FullPlan:
    """A geometry's quick plan, with the figures by which it will be ranked."""

    fields: Geometry
    summary: DoseSummary
    unscaled_cost: float | None  # none where dose-volume goals come before cost

    @classmethod
    def of(
        cls,
        case: PlanningCase,
        fields: Geometry,
        equipment: Equipment,
        progress: Progress,
        made: Plans | None = None,
    ) -> "FullPlan":
        dose = quick_plan(case, fields, equipment, within(progress, 0, 1, "checking a geometry: "), made)
        dose_gy = on_case_grid(dose, case)
        return cls(
            fields, assess(case, dose_gy)[1], None if case.dvh_goals else sum(goal_costs(case, dose_gy))
        )

    def beats(self, other: "FullPlan", loss: float = 0.0) -> bool:
        """Whether it ranks above the other, once it is forgiven this share of its cost."""
        # A dose that is predicted alone is not scaled to its coverage, so it must win that way too.
        if (self.unscaled_cost or 0) > (1 + loss) * (other.unscaled_cost or 0):
            return False
        forgiven = replace(self.summary, cost=(self.summary.cost or 0) / (1 + loss))
        return rank([other.summary, forgiven])[0].index == 1
