"""The order of a case's geometries, from the figures that are shown beside them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ml_engine.planning.dvh_goals import GoalResult
from ml_engine.planning.summary import DoseSummary

CLOSE_COST = 0.1  # of the lower cost
CLOSE_VALUE = 0.01  # of a goal's limit, or of the structure's volume
NARROW_MISS_COST = 2  # what a miss within CLOSE_VALUE multiplies the cost by, for the order alone
RULE = (
    "Geometries that cover the target come first, then those that miss fewer goals, then those of lower cost. "
    f"A goal missed by under {CLOSE_VALUE:.0%} gives way to a cost that is under half. "
    f"Two are too close to call if their costs are within {CLOSE_COST:.0%} and no goal clearly parts them."
)


@dataclass(frozen=True)
class Place:
    index: int  # among the summaries that were ranked
    rank: int  # from 1
    too_close: bool  # to call, against the one above
    why: str


def rank(summaries: Sequence[DoseSummary]) -> list[Place]:
    """The places of doses that ``assess`` summarised for one case and one set of goals, the best first."""
    order = sorted(range(len(summaries)), key=lambda index: _key(summaries[index]))
    places = []
    for place, index in enumerate(order):
        this = summaries[index]
        too_close, why = _against(this, summaries[order[place - 1]]) if place else (False, _of_first(this))
        places.append(Place(index, place + 1, too_close, why))
    return places


def _key(summary: DoseSummary) -> tuple[bool, int, float]:
    """A planner would mend a narrow miss, so it must not put a far better dose behind a poor one."""
    narrow = summary.missed - _clear_misses(summary)
    return not _covers(summary), _clear_misses(summary), _cost(summary) * NARROW_MISS_COST**narrow


def _clear_misses(summary: DoseSummary) -> int:
    return sum(each.status == "missed" and _is_far(each, each.goal.limit) for each in summary.goals)


def _covers(summary: DoseSummary) -> bool:
    return not summary.scaling or summary.scaling.covers


def _cost(summary: DoseSummary) -> float:
    return math.inf if summary.cost is None else summary.cost


def _of_first(summary: DoseSummary) -> str:
    if not _covers(summary):
        return "No geometry covers the target."
    if not (assessed := sum(each.value is not None for each in summary.goals)):
        return "It has the lowest cost of those that cover the target."
    return f"It meets {assessed - summary.missed} of the {assessed} goals that could be assessed."


def _against(this: DoseSummary, above: DoseSummary) -> tuple[bool, str]:
    """Whether it is too close to the one above to call, and why it stands below."""
    if _covers(above) and not _covers(this):
        return False, "It could not cover the target."
    others = {each.goal: each for each in above.goals}
    parting = [each for each in this.goals if _clearly_differ(each, others.get(each.goal))]
    costs_more, costs_less = (
        _cost(a) > (1 + CLOSE_COST) * _cost(b) for a, b in ((this, above), (above, this))
    )
    if not (parting or costs_more or costs_less):
        return True, "It is too close to the one above to call."
    if (more := this.missed - above.missed) > 0:
        but = ", though narrowly" * (_clear_misses(this) == _clear_misses(above))
        return False, f"It misses {more} more goal{'s' * (more > 1)} than the one above{but}."
    if _clear_misses(this) > _clear_misses(above):
        return False, f"It misses more goals by over {CLOSE_VALUE:.0%} than the one above."
    if more < 0:
        return False, f"The one above misses more goals, but by under {CLOSE_VALUE:.0%}, and costs far less."
    if parting:
        cost = "costs more" if costs_more else "costs about the same"
        return not costs_more, f"It misses as many goals as the one above, but other ones, and {cost}."
    return False, "It costs more than the one above."


def _clearly_differ(one: GoalResult, other: GoalResult | None) -> bool:
    """Whether one meets a goal and the other misses it, and by more than a hair between them."""
    if not other or other.value is None or one.status == other.status:
        return False
    return _is_far(one, other.value)


def _is_far(result: GoalResult, value: float) -> bool:
    hair = CLOSE_VALUE * (100 if result.goal.unit == "%" else result.goal.limit)
    return result.value is not None and abs(result.value - value) > hair
