from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.urls import reverse

from apps.audit.services import digest
from apps.machine_qa.kinds import GUARDING_KINDS, Series
from apps.machine_qa.models import Image, Result, Schedule, Verdict
from apps.machines.models import Machine

BULKY = ("measured", "performance_check")
SAME_SESSION = timedelta(hours=12)
# Fences that follow one another so closely are a round of gantry angles, whether or not their images say so.
ROUND_OF_FENCES = timedelta(minutes=30)


def results() -> QuerySet[Result]:
    """Those that count, the latest first."""
    return Result.objects.filter(state=Result.State.CURRENT)


def for_lists(rows: QuerySet[Result]) -> QuerySet[Result]:
    return rows.select_related("machine").defer(*BULKY)


def assessed() -> QuerySet[Result]:
    return results().exclude(verdict=Verdict.NOT_ASSESSED)


def unsigned() -> QuerySet[Result]:
    return results().filter(is_signed=False)


def unanswered_failures() -> QuerySet[Result]:
    """Failures that open no incident, and that nobody has signed."""
    return for_lists(unsigned().filter(verdict=Verdict.FAILED).exclude(kind__in=GUARDING_KINDS))


def of_series(rows: QuerySet[Result], machine_id: int, series: Series) -> QuerySet[Result]:
    return rows.filter(machine=machine_id, kind=series.kind, energy=series.energy)


def series_of(machine: Machine) -> list[Series]:
    """Those of which the linac has a result."""
    found = results().filter(machine=machine).order_by().values_list("kind", "energy").distinct()
    return sorted((Series(*one) for one in found), key=lambda one: one.place)


def latest(rows: QuerySet[Result], wanted: Sequence[tuple[int, Series]]) -> dict[tuple[int, Series], Result]:
    """The latest of the rows in each linac's series, by one query that reads one row of the index for each."""
    if not wanted:
        return {}
    first, *others = (of_series(rows, *one).values("pk")[:1] for one in wanted)
    found = Result.objects.filter(pk__in=first.union(*others, all=True) if others else first).defer(*BULKY)
    return {(one.machine_id, one.series): one for one in found}


def versions(result: Result) -> QuerySet[Result]:
    """It and its corrections, oldest first."""
    return Result.objects.filter(Q(pk=result.first_pk) | Q(first=result.first_pk)).order_by("pk")


def now_of(first_pks: Iterable[int | None]) -> QuerySet[Result]:
    """The versions that count of these results."""
    return results().filter(Q(pk__in=first_pks) | Q(first__in=first_pks))


def fingerprint(rows: Iterable[Result]) -> str:
    """Of what a signer is shown. A row never changes, but for these."""
    return digest(sorted((one.pk, one.state, one.is_signed) for one in rows))


def without_verdict() -> QuerySet[Result]:
    """Tests of leaves or output that may have failed, and that neither a later verdict nor a signature has settled."""
    same = {name: OuterRef(name) for name in ("machine", "kind", "energy", "setup")}
    later = assessed().filter(taken_at__gt=OuterRef("taken_at"), **same)
    later = later.exclude(
        Q(kind="picket_fence", setup="") & Q(taken_at__lt=OuterRef("taken_at") + ROUND_OF_FENCES)
    )
    return unsigned().filter(~Exists(later), verdict=Verdict.NOT_ASSESSED, kind__in=GUARDING_KINDS)


def in_period(start: datetime, end: datetime) -> QuerySet[Result]:
    return results().filter(taken_at__gte=start, taken_at__lt=end)


def page_of(machine: Machine) -> str:
    return reverse("machine_qa:overview", fragment=f"linac-{machine.pk}")


def schedules_of(machine: Machine) -> list[Schedule]:
    """Oldest first."""
    return list(machine.test_schedules.select_related("signature"))


def schedules_in_force(machines: Iterable[Machine] | None = None) -> QuerySet[Schedule]:
    newest = Schedule.objects.order_by().values("machine").annotate(newest=Max("pk")).values("newest")
    found = Schedule.objects.filter(pk__in=newest).select_related("machine").order_by("machine__name")
    return found if machines is None else found.filter(machine__in=machines)


def schedule_changes(schedules: Iterable[Schedule]) -> list[tuple[Schedule, list[str]]]:
    """Each schedule with a line for each test that it changed. Give them oldest first, from each linac's first."""
    in_force: dict[int, dict[Series, str]] = {}
    changes = []
    for schedule in schedules:
        before, after = (
            in_force.get(schedule.machine_id, {}),
            {one.series: one.words for one in schedule.items},
        )
        in_force[schedule.machine_id] = after
        lines = [
            f"{series}: {f'{before[series]} → ' if series in before else ''}{after.get(series, 'removed')}"
            for series in before | after
            if before.get(series) != after.get(series)
        ]
        changes.append((schedule, lines))
    return changes


def unsettled_images() -> QuerySet[Image]:
    return Image.objects.filter(state__in=Image.UNSETTLED)


def images_of_tests() -> QuerySet[Image]:
    """Without those that may yet be patients', which portal dosimetry has too."""
    return Image.objects.exclude(state__in=[Image.State.SPARE, Image.State.DISMISSED])


def results_of_images(images: Iterable[Image]) -> list[Result]:
    return list(results().filter(pk__in=Result.objects.filter(images__in=images).values("pk")))


def images_around(image: Image) -> QuerySet[Image]:
    """The others of its linac and session that are not dismissed. An image without a time goes by its arrival."""
    column, at = ("taken_at", image.taken_at) if image.taken_at else ("received_at", image.received_at)
    near = Image.objects.filter(**{f"{column}__range": (at - SAME_SESSION, at + SAME_SESSION)})
    return near.filter(machine=image.machine_id).exclude(pk=image.pk).exclude(state=Image.State.DISMISSED)


def images_alike(image: Image) -> list[Image]:
    """The others of its session that are filed under the same linac, or like it under none."""
    near = images_around(image).filter(imager=image.imager).order_by("taken_at", "pk")
    return [one for one in near if one.patient_identifier == image.patient_identifier]
