"""What has happened since a beam's scans were measured, and may mean that it no longer describes a linac."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce, TruncDate

from apps.beams.cards import beam_on, origin_on, validation_on
from apps.beams.models import ScanComparison
from apps.machines.models import Machine, ServiceEvent
from apps.machines.selectors import clinic, service_events, today
from apps.registry.models import ModelVersion
from apps.scans.models import FactorTable, Scan, ScanSet
from ml_engine.beams.model import nominal_mv
from ml_engine.commissioning.results import CRITERIA, Figure

CHANGES_A_BEAM = (ServiceEvent.Kind.MLC, ServiceEvent.Kind.BEAM)
# Another linac's scans may be older than the beam's. Those this close to its newest are one campaign.
CAMPAIGN = timedelta(days=60)
# New scans must be worse than those that were signed by this share of a tolerance, so that noise is no doubt.
MARGIN = 0.25


def measured_sets() -> QuerySet[Any]:
    """The sets of measured scans, each with ``dated``: the day of its scans, or failing that, when it was added."""
    added = TruncDate("created_at", tzinfo=clinic().zone)
    return ScanSet.objects.filter(source=ScanSet.Source.MEASURED).annotate(dated=Coalesce("day", added))


@dataclass(frozen=True)
class OtherScans:
    """A scan set that a beam is held against."""

    scan_set: ScanSet
    day: date
    comparison: ScanComparison | None  # None until the set as it now is has been compared
    disagrees_in: list[Figure]

    @property
    def says_something(self) -> bool:
        return bool(self.comparison and any(self.comparison.validation))

    @property
    def disagreement(self) -> str:
        assert self.comparison
        return (
            f"The scans “{self.scan_set}” of {self.scan_set.machine} disagree with it: "
            f"{self.comparison.validation.in_words(self.disagrees_in)}."
        )


class BeamEvidence:
    """One version's card, and the clinic's records that bear on it, each read when first asked for."""

    def __init__(self, version: ModelVersion) -> None:
        self.version = version
        self.beam, self.origin = beam_on(version.card), origin_on(version.card)
        self.validation = validation_on(version.card)

    @cached_property
    def machines(self) -> dict[int, Machine]:
        return {machine.pk: machine for machine in Machine.objects.all()}

    @cached_property
    def matching_machines(self) -> dict[int, Machine]:
        """The linacs that could share it: those not known to have another MLC."""
        return {pk: machine for pk, machine in self.machines.items() if machine.mlc in ("", self.beam.mlc)}

    @cached_property
    def services(self) -> list[ServiceEvent]:
        events = service_events().filter(machine__in=self.matching_machines, kind__in=CHANGES_A_BEAM)
        return list(events.filter(day__range=(self.origin.measured_on, today())).select_related("machine"))

    @cached_property
    def changed_scans(self) -> list[int]:
        """Its own scans that were since withdrawn, described or read differently, or given to another linac."""
        of_this_linac = Q(file__scan_set__machine=None) | Q(file__scan_set__machine=self.origin.machine)
        standing = Scan.objects.filter(
            of_this_linac,
            pk__in=self.origin.scans,
            current=True,
            file__differences=[],
            file__scan_set__source=ScanSet.Source.MEASURED,
        )
        return sorted(set(self.origin.scans) - set(standing.values_list("pk", flat=True)))

    @cached_property
    def has_changed_factors(self) -> bool:
        table = self.origin.factor_table
        return table is not None and not FactorTable.objects.filter(pk=table, current=True).exists()

    @cached_property
    def other_scans(self) -> list[OtherScans]:
        """Newest first: the linacs' sets since its own, those too if they changed, and each other linac's latest."""
        of_energy = Scan.objects.filter(
            file__scan_set=OuterRef("pk"), current=True, facts__energy=nominal_mv(self.beam.energy)
        )
        with_factors = FactorTable.objects.filter(scan_set=OuterRef("pk"), current=True)
        sets = measured_sets().filter(
            Exists(of_energy) | Exists(with_factors), machine__in=self.matching_machines
        )
        made = {
            (one.scan_set_id, one.revision): one
            for one in ScanComparison.objects.filter(version=self.version)
        }
        since, found = {self.origin.machine: self.origin.measured_on}, []
        for one in sets.select_related("machine").order_by("-dated", "-pk"):
            day, key = one.dated, (one.pk, one.revision)
            if day < since.get(one.machine_id or 0, day) or key in self.origin.sets:
                continue
            other = OtherScans(one, day, made.get(key), self._worse(made.get(key)))
            if other.says_something or not other.comparison:
                since.setdefault(one.machine_id or 0, min(self.origin.measured_on, day - CAMPAIGN))
            found.append(other)
        return found

    def _worse(self, comparison: ScanComparison | None) -> list[Figure]:
        """The figures that are outside their tolerance, and clearly further out than on its own scans."""
        return [
            figure
            for figure in (comparison.validation.exceeded() if comparison else ())
            if comparison
            and (comparison.validation.worst(figure) or 0) - (self.validation.worst(figure) or 0)
            > MARGIN * CRITERIA[figure].tolerance
        ]

    def latest_scans(self, machine_id: int) -> list[OtherScans]:
        """A linac's sets of the last day on which this beam was scanned. They overrule earlier ones."""
        own = [
            one for one in self.other_scans if one.scan_set.machine_id == machine_id and one.says_something
        ]
        return [one for one in own if one.day == own[0].day]
