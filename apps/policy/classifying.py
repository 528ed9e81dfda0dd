"""Which class a plan is of. Whatever is not known takes the stricter class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from apps.policy.models import Policy
from apps.policy.rules import Needs, PlanClass, matches

MACHINE_TEST = "Machine test"


@dataclass(frozen=True)
class PlanFacts:
    """What the classes go by. An empty or missing value is not known."""

    patient_id: str
    techniques: frozenset[str]  # with "" if some beam's is not known
    machine_ids: frozenset[int | None]  # planned and delivered
    doses_gy: tuple[float, ...]  # each statement of its dose in one fraction


def _fits(one: PlanClass, facts: PlanFacts, technique: str, machine_id: int | None) -> tuple[bool, list[str]]:
    """Whether the class may fit, and what would have to be known to be sure."""
    answers: dict[str, bool | None] = {}
    if one.techniques:
        answers["technique"] = technique in one.techniques if technique else None
    if one.machine_ids:
        answers["machine"] = machine_id in one.machine_ids if machine_id else None
    if one.from_dose_gy:
        reached = {round(dose_gy, 2) >= one.from_dose_gy for dose_gy in facts.doses_gy}
        answers["dose per fraction"] = reached.pop() if len(reached) == 1 else None
    if one.patient_patterns:
        answers["patient"] = matches(facts.patient_id, one.patient_patterns) if facts.patient_id else None
    return False not in answers.values(), [name for name, answer in answers.items() if answer is None]


@dataclass(frozen=True)
class _Fit:
    technique: str
    plan_class: PlanClass
    unknown: list[str]


class Classed:
    """A plan under a policy. Each technique and machine is classed alone, and the plan needs what any needs."""

    def __init__(self, policy: Policy, facts: PlanFacts, *, is_earlier: bool = False) -> None:
        self.policy, self.facts = policy, facts
        self.is_machine_test = policy.rules.is_machine_test(facts.patient_id)
        self.is_earlier = is_earlier and not self.is_machine_test  # than the go-live date
        self.is_exempt = self.is_machine_test or self.is_earlier
        self._fits = [] if self.is_machine_test else list(self._fitting())

    def _fitting(self) -> Iterator[_Fit]:
        for technique in sorted(self.facts.techniques) or [""]:
            for machine_id in sorted(self.facts.machine_ids, key=str) or [None]:
                for one in self.policy.rules.classes:
                    may_fit, unknown = _fits(one, self.facts, technique, machine_id)
                    if may_fit:
                        yield _Fit(technique, one, unknown)
                        if not unknown:
                            break

    def needs_of(self, technique: str | None = None, *, surely: bool = False) -> Needs:
        """Of one technique's beams, or of all. ``surely`` leaves out the classes that only doubt puts it in."""
        fits = [one for one in self._fits if technique in (None, one.technique) and not self.is_exempt]
        return Needs.strictest([one.plan_class.needs for one in fits if not (surely and one.unknown)])

    @cached_property
    def needs(self) -> Needs:
        return self.needs_of()

    @cached_property
    def _strictest(self) -> _Fit:
        place = self.policy.rules.classes.index
        return max(
            self._fits,
            key=lambda one: (one.plan_class.needs.strictness, not one.unknown, -place(one.plan_class)),
        )

    @property
    def name(self) -> str:
        if self.is_machine_test:
            return MACHINE_TEST
        return self._strictest.plan_class.name + (" (assumed)" if self.unknown else "")

    @property
    def unknown(self) -> list[str]:
        """What is not known, and so put it in a stricter class than it may be of."""
        return [] if self.is_machine_test else self._strictest.unknown

    @property
    def why(self) -> str:
        if self.is_machine_test:
            return "Its patient ID is that of a machine test, so it needs no check."
        if self.is_earlier:
            return (
                f"It is from before the go-live date, {self.policy.rules.go_live_on}, so it needs no check."
            )
        doubt = f"Its {' and '.join(self.unknown)} cannot be told, so it takes the stricter class. "
        return f"{doubt if self.unknown else ''}It needs {self.needs.words}."
