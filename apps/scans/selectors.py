from typing import Any

from django.db.models import Count, Max, Q, QuerySet

from apps.registry.models import ModelVersion, Task
from apps.scans.models import Detector, FactorTable, Preparation, Scan, ScanFile, ScanSet, Step
from ml_engine.profiles import detectors


def catalogue() -> list[detectors.DetectorSpec]:
    """The built-in detectors with the clinic's additions."""
    return detectors.extended_catalogue(row.entry() for row in Detector.objects.all())


def blur_of(detector: detectors.DetectorSpec | None) -> tuple[str, str, float | None, float] | None:
    """All that a correction takes from a catalogue entry."""
    return (detector.name, detector.kind, detector.diameter_mm, detector.blur_mm) if detector else None


def scan_sets() -> QuerySet[ScanSet]:
    return ScanSet.objects.select_related("machine", "reference", "baseline")


def counted_sets() -> QuerySet[ScanSet]:
    """The scan sets, annotated with ``scan_count`` and ``corrected_count``."""
    current = Q(files__scans__current=True)
    return (
        scan_sets()
        .annotate(
            scan_count=Count("files__scans", filter=current),
            corrected_count=Count("files__scans", filter=current & Q(files__scans__correction__skipped="")),
        )
        .order_by("-id")
    )


def files_of(*scan_sets: ScanSet | None) -> QuerySet[ScanFile]:
    return ScanFile.objects.filter(scan_set__in=[one for one in scan_sets if one])


def scans() -> QuerySet[Scan]:
    rows = Scan.objects.select_related("file", "correction__model", "prepared")
    return rows.defer("correction__model__card", "correction__model__files")


def scans_of(scan_set: ScanSet | None) -> list[Scan]:
    return list(scans().filter(file__scan_set=scan_set, current=True)) if scan_set else []


def prepared_scans(scan_set: ScanSet | None) -> list[Scan]:
    """A set's scans without the parts that were joined into another. Each one's curve is its ``final``."""
    return [row for row in scans_of(scan_set) if not row.joined_into_id]


def steps_of(scan_set: ScanSet) -> QuerySet[Step]:
    """The steps on the scans of a set's files, undone ones included, in the order in which they were made."""
    return Step.objects.filter(scan__file__scan_set=scan_set, scan__file__withdrawal="")


def preparations_of(scan_set: ScanSet) -> QuerySet[Any]:
    """What was done to a set's scans, newest first, with counts of the scans in each state."""
    standing = Q(steps__undone_at=None)
    return (
        Preparation.objects.filter(steps__in=steps_of(scan_set))
        .select_related("made_by")
        .annotate(
            standing=Count("steps__scan", filter=standing, distinct=True),
            undone=Count("steps__scan", filter=Q(steps__undone_at__isnull=False), distinct=True),
            failing=Count("steps__scan", filter=Q(steps__problem__gt=""), distinct=True),
            problem=Max("steps__problem"),
        )
        .order_by("-id")
    )


def steps_on(row: Scan) -> QuerySet[Step]:
    """The steps on a scan and on earlier readings of it, including a join that it is a part of."""
    own = Scan.objects.filter(file=row.file_id, number=row.number)
    return Step.objects.filter(Q(scan__in=own) | Q(part__in=own)).select_related(
        "preparation__made_by", "undone_by"
    )


def output_factors(scan_set: ScanSet, beam: str | None = None) -> list[FactorTable]:
    """A set's current tables of output factors, of which a beam has at most one of each kind."""
    tables = scan_set.factor_tables.filter(current=True).select_related("added_by")
    return list(tables if beam is None else tables.filter(beam=beam))


def dated_scans() -> QuerySet[Scan]:
    """Measured scans with a date and metrics, without their points. None that may have been stored wrongly."""
    rows = scans().filter(current=True, file__scan_set__source=ScanSet.Source.MEASURED)
    rows = rows.filter(file__differences=[], joined_into=None)
    rows = rows.filter(measured_at__isnull=False, metrics__isnull=False).select_related("file__scan_set")
    return rows.defer("points", "correction__points", "prepared__points").order_by("-measured_at", "pk")


def files_in_doubt() -> QuerySet[ScanFile]:
    """The files that today's reader reads differently, or has yet to read."""
    return ScanFile.objects.filter(Q(differences__isnull=True) | ~Q(differences=[]), withdrawal="")


def models_of(detector: str) -> QuerySet[ModelVersion]:
    return ModelVersion.objects.filter(task=Task.DECONVOLUTION, card__config__detector__iexact=detector)


def is_from_pairs(version: ModelVersion) -> bool:
    """Whether a model was trained on the clinic's measured pairs, and not only on simulated scans."""
    return "pairs" in version.card.data
