from django.db.models import Count, Q, QuerySet

from apps.registry.models import ModelVersion, Task
from apps.scans.models import Detector, Scan, ScanFile, ScanSet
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
    rows = Scan.objects.select_related("file", "correction__model")
    return rows.defer("correction__model__card", "correction__model__files")


def scans_of(scan_set: ScanSet | None) -> list[Scan]:
    return list(scans().filter(file__scan_set=scan_set, current=True)) if scan_set else []


def dated_scans() -> QuerySet[Scan]:
    """Measured scans with a date and metrics, without their points. None that may have been stored wrongly."""
    rows = scans().filter(current=True, file__scan_set__source=ScanSet.Source.MEASURED)
    rows = rows.filter(file__differences=[])
    rows = rows.filter(measured_at__isnull=False, metrics__isnull=False).select_related("file__scan_set")
    return rows.defer("points", "correction__points").order_by("-measured_at", "pk")


def files_in_doubt() -> QuerySet[ScanFile]:
    """The files that today's reader reads differently, or has yet to read."""
    return ScanFile.objects.filter(Q(differences__isnull=True) | ~Q(differences=[]), withdrawal="")


def models_of(detector: str) -> QuerySet[ModelVersion]:
    return ModelVersion.objects.filter(task=Task.DECONVOLUTION, card__config__detector__iexact=detector)


def is_from_pairs(version: ModelVersion) -> bool:
    """Whether a model was trained on the clinic's measured pairs, and not only on simulated scans."""
    return "pairs" in version.card.data
