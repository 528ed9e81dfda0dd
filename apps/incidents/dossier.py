"""All that is known about one incident, for its page, its report and its signature."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from django.db.models import F

from apps.audit.services import digest
from apps.deliveries import selectors as deliveries
from apps.deliveries.wording import fraction_numbers
from apps.incidents import selectors
from apps.incidents.dose_changes import DoseChange, dose_changes
from apps.incidents.models import CLOSING, Entry, Incident, Sighting, State
from apps.machines.models import ServiceEvent
from apps.machines.selectors import clinic
from apps.plans.models import Plan
from apps.policy.selectors import machine_tests

WORST_FIRST = ("bad", "warn", "unknown", "good", "")  # the tones of a change in dose; a machine test has none


@dataclass(frozen=True)
class TouchedPlan:
    """A plan of which some fields were delivered with the fault."""

    plan: Plan
    fractions: str  # "fractions 3–4"
    field_count: int
    worst: Sighting
    dose: DoseChange
    is_new: bool  # the last signature did not cover all its fields

    @property
    def dose_change(self) -> str:
        return str(self.dose)


def _why_no_dose(plan: Plan) -> DoseChange:
    why = "It has no RT Plan." if plan.is_stand_in else "Its plan's page says why."
    return DoseChange(why, "Not assessed", "unknown")


class Dossier:
    MOST_FIELDS_COUNTED = 1000

    def __init__(self, incident: Incident) -> None:
        self.incident = incident

    @cached_property
    def sightings(self) -> list[Sighting]:
        own = selectors.sightings().filter(incident=self.incident)
        return list(own.annotate(plan_id=F("field__plan"), fraction=F("field__fraction__number")))

    @property
    def of_logs(self) -> list[Sighting]:
        return [one for one in self.sightings if one.field_id]

    @property
    def of_tests(self) -> list[Sighting]:
        return [one for one in self.sightings if one.failed_test]

    def refusal(self, kind: Entry.Kind = Entry.Kind.RETURN) -> str:
        """Why it cannot be closed in this way now; empty if it can."""
        if kind == Entry.Kind.MISTAKE and self.of_tests:
            return (
                "It rests on a failed machine test. If that is a mistake, correct or withdraw it on its page."
            )
        if waiting := [one for one in self.of_tests if one.awaits_a_pass]:
            return f"The return to use cannot be signed yet. {waiting[-1].answer}"
        return ""

    @property
    def drift(self) -> Sighting | None:
        return next((one for one in self.sightings if one.source == Sighting.Source.DRIFT), None)

    @cached_property
    def entries(self) -> list[Entry]:
        related = ("by", "withdrawal__by", "signature__entry", "sighting")
        return list(self.incident.entries.filter(withdraws=None).select_related(*related))

    @cached_property
    def closing(self) -> Entry | None:
        """The latest signature that has not been withdrawn."""
        return selectors.entries_in_force(self.incident).filter(kind__in=CLOSING).select_related("by").last()

    @cached_property
    def services(self) -> list[ServiceEvent]:
        return list(selectors.services_of(self.incident).select_related("recorded_by", "machine"))

    @cached_property
    def uncovered(self) -> set[int]:
        """The ids of the sightings that have come or worsened since the last signature."""
        return {one.pk for one in self.sightings if self.closing and not self.closing.covered(one)}

    @cached_property
    def plans(self) -> list[TouchedPlan]:
        """Those that are new since the signature first, then by what it did to their dose, then by its size."""
        by_plan = defaultdict(list)
        for sighting in self.of_logs:
            by_plan[sighting.plan_id].append(sighting)  # type: ignore[attr-defined]
        doses = dose_changes({pk: [one.field_id or 0 for one in own] for pk, own in by_plan.items()})
        tests = machine_tests(by_plan)
        found = [
            TouchedPlan(
                plan,
                fraction_numbers(one.fraction for one in by_plan[pk] if one.fraction),  # type: ignore[attr-defined]
                len(by_plan[pk]),
                max(by_plan[pk], key=lambda one: one.size),
                DoseChange("A machine test.") if pk in tests else doses.get(pk) or _why_no_dose(plan),
                any(one.pk in self.uncovered for one in by_plan[pk]),
            )
            for pk, plan in Plan.objects.select_related("patient").in_bulk(by_plan).items()
        ]
        return sorted(
            found,
            key=lambda one: (not one.is_new, WORST_FIRST.index(one.dose.tone), -one.worst.size, one.plan.pk),
        )

    @property
    def patients(self) -> set[str]:
        return {one.plan.patient_identifier for one in self.plans} - {""}

    @property
    def why_reopened(self) -> str:
        if self.incident.state != State.REOPENED:
            return ""
        if self.uncovered and self.of_tests:
            return "A failed test has come to light since the signature, or a pass that it relied on is gone."
        if count := len(self.uncovered):
            fields = "1 field" if count == 1 else f"{count} fields"
            return f"The signature does not cover {fields} that came to light, or turned out worse, after it."
        return "A service that the signature relied on has been withdrawn or changed."

    @cached_property
    def later_fields(self) -> int:
        """How many the linac has delivered since the fault was last seen, counted only so far."""
        later = deliveries.fields().filter(
            machine=self.incident.machine_id, delivered_at__gt=self.incident.last_seen_at
        )
        return later.order_by()[: self.MOST_FIELDS_COUNTED].count()

    @property
    def cautions(self) -> list[str]:
        """What a physicist should know before signing the return to use."""
        last_day, found = self.incident.last_seen_at.astimezone(clinic().zone).date(), []
        if not self.services:
            found.append("No service of this linac has been recorded since the fault began.")
        elif self.services[-1].day < last_day:
            found.append(
                f"The fault was seen on {last_day}, after the last service on {self.services[-1].day}."
            )
        if not (self.later_fields or self.of_tests):
            found.append("No log has come from this linac since the fault was last seen.")
        return found

    @property
    def evidence(self) -> str:
        """The fingerprint of what a signer is shown."""
        return digest(
            [
                [(one.key, one.error, one.answer) for one in self.sightings],
                [(one.plan.pk, one.fractions, one.dose_change) for one in self.plans],
                [one.pk for one in self.services],
                list(self.incident.entries.values_list("pk", flat=True)),
            ]
        )
