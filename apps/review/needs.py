"""Which of the checks that a plan needs before treatment have passed, and since when."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from apps.deliveries.parts import Slot
from apps.dose_checks.status import CheckState, CheckStatus
from apps.measurements.models import Measurement, Normalisation, ResultVerdict
from apps.measurements.selectors import FAILING_VERDICTS
from apps.policy.classifying import Classed
from apps.policy.rules import Measure, Needs
from apps.predictions.triage import Outcome
from apps.registry.models import ModelStatus
from apps.review.attempts import as_results_name, first_entered, measured_by, slot_of
from ml_engine.criteria import Criteria

if TYPE_CHECKING:
    from apps.review.evidence import Evidence

WITHOUT_A_POLICY = Needs(measurement=Measure.UNLESS_CLEARED, signature=True)


def satisfies(result: Measurement, needs: Needs) -> bool:
    """A pass at looser criteria than the class's own proves nothing about those."""
    if not (needs.criteria and needs.tolerance_percent):
        return result.verdict == ResultVerdict.PASSED
    limit = Criteria.from_label(needs.criteria)
    is_sound = not (result.missing or result.leniencies or result.course_in_doubt)
    return (
        is_sound
        and result.verdict not in FAILING_VERDICTS
        and result.dose_percent <= limit.dose_percent
        and result.distance_mm <= limit.distance_mm
        and result.cutoff_percent == limit.cutoff_percent
        and result.pass_rate >= needs.tolerance_percent
    )


def falls_short(result: Measurement, needs: Needs) -> bool:
    """Whether it is under the class's tolerance, at the class's criteria or looser ones."""
    if not (needs.criteria and needs.tolerance_percent) or result.normalisation == Normalisation.LOCAL:
        return False
    limit = Criteria.from_label(needs.criteria)
    is_no_stricter = result.dose_percent >= limit.dose_percent and result.distance_mm >= limit.distance_mm
    return is_no_stricter and result.pass_rate < needs.tolerance_percent


class Checks:
    def __init__(self, evidence: "Evidence") -> None:
        self.evidence, self.classed = evidence, evidence.classed

    @cached_property
    def needs(self) -> Needs:
        if self.evidence.plan.is_verification:
            return Needs()  # no patient receives it
        return self.classed.needs if self.classed else WITHOUT_A_POLICY

    def needs_of(self, slot: Slot, classed: Classed | None = None) -> Needs:
        """A plan's open fields need no measurement for the sake of its modulated ones."""
        if not (classed := classed or self.classed) or self.evidence.plan.is_verification:
            return self.needs
        return classed.needs_of(self.techniques.get(slot))

    @cached_property
    def techniques(self) -> dict[Slot, str]:
        """Of the fields for which that is sure. Any other is held to all that the plan needs."""
        evidence = self.evidence
        if evidence.plan.is_stand_in:
            named = evidence.sources.techniques_by_name[evidence.plan.pk]
            return {name: next(iter(own)) for name, own in named.items() if len(own) == 1 and "" not in own}
        return {} if evidence.plan.incomplete else {one.pk: one.technique for one in evidence.beams}

    @property
    def dose(self) -> CheckStatus:
        return self.evidence.sources.dose_statuses[self.evidence.plan.pk]

    @property
    def is_cleared(self) -> bool:
        return self.evidence.triage.outcome == Outcome.LOW_RISK

    @property
    def is_predicted(self) -> bool:
        """Whether a commissioned model that nobody doubts has spoken for every field."""
        triage = self.evidence.triage
        is_trusted = bool(triage.version and triage.version.status == ModelStatus.COMMISSIONED)
        return is_trusted and not triage.is_by_starter and triage.outcome != Outcome.NOT_ASSESSED

    @cached_property
    def to_measure(self) -> dict[Slot, Needs]:
        """The fields that need a measurement, whether or not they have one."""
        found = {slot: self.needs_of(slot) for slot in self.evidence.slots}
        spared = {Measure.NEVER, *([Measure.UNLESS_CLEARED] if self.is_cleared else [])}
        return {slot: needs for slot, needs in found.items() if needs.measurement not in spared}

    def results_of(self, slot: Slot) -> list[Measurement]:
        """The attempts on this field or on the whole plan, oldest first."""
        return [one for one in self.evidence.results if slot_of(one) in ("", as_results_name(slot))]

    @cached_property
    def passes(self) -> dict[Slot, list[Measurement]]:
        return {
            slot: [one for one in self.results_of(slot) if satisfies(one, needs)]
            for slot, needs in self.to_measure.items()
        }

    @property
    def unpassed(self) -> list[Slot]:
        return [slot for slot, results in self.passes.items() if not results]

    def shortfalls(self, result: Measurement) -> Iterator[Classed]:
        """The policies by which it fails. One that was in force at any time since it was entered still counts."""
        policies = self.evidence.sources.policies
        for policy, following in zip(policies, [*policies[1:], None], strict=False):
            if any(one.needs.criteria for one in policy.rules.classes):
                classed = self.evidence.classed_by(policy)
                was_in_force = not following or following.signed_at > first_entered(result)
                if was_in_force and falls_short(result, self.needs_of(slot_of(result), classed)):
                    yield classed

    @property
    def are_needed(self) -> bool:
        """Whether it needs anything before its first fraction."""
        return self.needs.dose_check or self.needs.prediction or self.needs.measurement != Measure.NEVER

    def passed_at(self, cleared_at: datetime) -> datetime | None:
        """When the last of them passed, if all have. A model's word has no time, so it is given one."""
        needs, times = self.needs, []
        if self.unpassed or not self.evidence.slots or (needs.prediction and not self.is_predicted):
            return None
        if needs.dose_check:
            if not (self.dose.state == CheckState.VERIFIED and self.dose.check):
                return None
            times.append(self.dose.check.at)
        if needs.prediction or (needs.measurement == Measure.UNLESS_CLEARED and self.is_cleared):
            times.append(cleared_at)
        zone = self.evidence.sources.zone
        times += [min(measured_by(one, zone) for one in results) for results in self.passes.values()]
        return max(times, default=None)
