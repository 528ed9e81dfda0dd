"""What came in last night: the runs' counts, and a line for each linac."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property

from django.db.models import Count, Q
from django.urls import reverse

from apps.dashboard.completeness import Completeness, Linac, Notice
from apps.dashboard.problems import Problem
from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Field, FieldVerdict
from apps.intake import selectors as intake
from apps.intake.models import COUNT_LABELS, Run

COUNTED_AFRESH = ("waiting", "rejected", "rejected_earlier", "unchanged_files")


@dataclass(frozen=True)
class Tally:
    """How many of a linac's fields had one verdict."""

    count: int
    verdict: FieldVerdict
    page: str

    @property
    def words(self) -> str:
        words = {FieldVerdict.ACTION: "at action level", FieldVerdict.CLEAN: "without findings"}
        return f"{self.count} {words.get(self.verdict, self.verdict.label.lower())}"

    @property
    def tone(self) -> str:
        return Field.TONES[self.verdict]


@dataclass(frozen=True)
class LinacLine:
    linac: Linac
    since: datetime | None  # from when its fields are counted
    tallies: list[Tally]  # worst first
    notices: list[Notice]


class LastNight:
    def __init__(self, completeness: Completeness, problems: Sequence[Problem] = ()) -> None:
        self.completeness, self.problems = completeness, problems

    @cached_property
    def runs(self) -> list[Run]:
        """The latest reading of the folders and the others of its night, newest first.

        A run that catches up or repeats finds nothing new, so its zeros alone would hide the real one.
        """
        if not (last := self.completeness.last_run):
            return []
        began = self.completeness.due_at
        began -= timedelta(days=max(-((last.started_at - began) // timedelta(days=1)), 0))
        return list(Run.objects.filter(Q(started_at__gte=began) | Q(pk=last.pk), trigger__in=Run.OF_FOLDERS))

    @cached_property
    def counts(self) -> dict[str, int]:
        """Added up over those runs, apart from what every run counts afresh."""
        each = [run.counts or intake.counts(run) for run in self.runs]
        return {
            name: sum(counts.get(name, 0) for counts in (each[:1] if name in COUNTED_AFRESH else each))
            for name in COUNT_LABELS
        }

    @property
    def skipped_page(self) -> str:
        skipping = [run for run in self.runs if run.counts.get("ignored_files")]
        page = skipping[0].get_absolute_url() if len(skipping) == 1 else reverse("intake:arrivals")
        return f"{page}?state=skipped"

    def _since(self, linac: Linac) -> datetime | None:
        """Its last working day, so that today's first logs do not hide that; or the day of its newest log."""
        if not linac.newest_log_at:
            return None
        zone = self.completeness.clinic.zone
        newest_day = linac.newest_log_at.astimezone(zone).date()
        return datetime.combine(min(newest_day, linac.expected_day or newest_day), time(), zone)

    @cached_property
    def lines(self) -> list[LinacLine]:
        starts = {linac: self._since(linac) for linac in self.completeness.linacs}
        recent = Q(pk=None)
        for linac, since in starts.items():
            if since:
                recent |= Q(machine=linac.machine, delivered_at__gte=since)
        counted = deliveries.fields().filter(recent).order_by().values_list("machine", "verdict")
        counts = {(machine, verdict): count for machine, verdict, count in counted.annotate(n=Count("*"))}
        lines, page = [], reverse("deliveries:list")
        for linac, since in starts.items():
            pk = linac.machine.pk
            tallies = [
                Tally(count, verdict, f"{page}?machine={pk}&verdict={verdict}&since={since.date()}")
                for verdict in FieldVerdict
                if since and (count := counts.get((pk, verdict)))
            ]
            notices = [one for one in self.completeness.notices if one.machine_id == pk]
            lines.append(LinacLine(linac, since, tallies, notices))
        return lines

    @property
    def other_notices(self) -> list[Notice]:
        """Those that no linac's line shows. Doubtful links are left to their row among the problems, if any."""
        listed = {linac.machine.pk for linac in self.completeness.linacs}
        told = {reverse("deliveries:doubtful")} & {one.page for one in self.problems}
        return [
            one for one in self.completeness.notices if one.machine_id not in listed and one.page not in told
        ]
