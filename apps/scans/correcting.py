"""What workers do: choose models, correct a set's scans, and train. Import this inside a job."""

from dataclasses import replace
from functools import cache

from django.conf import settings
from django.db import transaction

from apps.audit.services import record
from apps.registry.models import ModelStatus, ModelVersion
from apps.registry.scopes import Use
from apps.registry.selectors import Signatures, bundle_of, is_doubted_for
from apps.registry.services import register
from apps.scans import replaying, selectors
from apps.scans.models import Correction, Scan, ScanSet, pack
from apps.scans.services import locked, reopen
from ml_engine.bundles import Bundle
from ml_engine.deconvolution.model import Model
from ml_engine.deconvolution.pairs import Pair
from ml_engine.deconvolution.predict import Deconvolved, deconvolve, reason_to_skip
from ml_engine.errors import InputError
from ml_engine.profiles.detectors import DetectorSpec, find_detector
from ml_engine.profiles.metrics import measure
from ml_engine.profiles.response import Response
from ml_engine.progress import Progress, silent

OUT_OF_USE = (ModelStatus.SUSPENDED, ModelStatus.RETIRED)


class NoModelYet(Exception):
    """Raised when a chamber's model must first be built, which takes torch and so the ML queue."""


def _is_same(one: Response, other: Response) -> bool:
    return max(abs(one.sigma_mm - other.sigma_mm), abs(one.radius_mm - other.radius_mm)) < 0.005


def simulated_version(detector: DetectorSpec, progress: Progress | None) -> ModelVersion:
    """The newest simulated model for this chamber's dimensions. With ``progress``, it is built if there is none."""
    wanted = Response.of(detector)
    fitting = [
        version
        for version in selectors.models_of(detector.name)
        if not selectors.is_from_pairs(version)
        and _is_same(Response(**version.card.config["response"]), wanted)
    ]
    if fitting:
        return min(fitting, key=lambda version: (version.status in OUT_OF_USE, -version.pk))
    if progress is None:
        raise NoModelYet
    from ml_engine.deconvolution.train import train_simulated

    return register(train_simulated(detector, progress=progress).bundle)


def correct_set(scan_set: ScanSet, again: bool, progress: Progress = silent, build: bool = False) -> int:
    """Deconvolve a set's new scans, or all of them ``again``. Returns how many have a new result."""
    catalogue = selectors.catalogue()
    detector_called = cache(lambda name: find_detector(name, catalogue))

    @cache
    def models_for(detector: DetectorSpec, previous_id: int | None) -> list[tuple[ModelVersion, Model]]:
        """The models for a detector, in the order in which they are tried."""
        own, use = selectors.models_of(detector.name), Use(machine=scan_set.machine_id)
        previous = own.filter(pk=previous_id) if previous_id else ()
        today = [*Signatures(own).in_force(use), simulated_version(detector, progress if build else None)]
        versions = [version for version in previous if not is_doubted_for(version, use)]
        versions += [version for version in today if version.status not in OUT_OF_USE]
        return [(version, Model.from_bundle(bundle_of(version))) for version in versions]

    def correction_of(row: Scan) -> Correction:
        detector = detector_called(row.measured.detector)
        if scan_set.source == ScanSet.Source.CALCULATED:
            return Correction(scan=row, skipped="calculated by the planning system, not measured")
        if (reason := reason_to_skip(row.measured, detector)) or detector is None:
            return Correction(scan=row, skipped=reason or "")
        try:
            models = models_for(detector, None if again else row.previous_model_id)
        except InputError as error:
            return Correction(scan=row, skipped=str(error))
        if not models:
            return Correction(scan=row, skipped="this chamber's model is suspended or retired")
        outcome = deconvolve(row.measured, detector, *(model for _, model in models))
        return _row(
            row, outcome, next((version for version, model in models if model is outcome.model), None)
        )

    rows, made = [row for row in selectors.scans_of(scan_set) if again or not row.correction], []
    for index, row in enumerate(rows):
        progress(index / len(rows), "correcting scans")
        made.append(correction_of(row))
    return _keep(
        scan_set, made, {row.measured.detector: detector_called(row.measured.detector) for row in rows}
    )


def _row(row: Scan, outcome: Deconvolved, version: ModelVersion | None) -> Correction:
    correction = Correction(
        scan=row, model=version, skipped=outcome.skipped or "", reblur_percent=outcome.reblur_percent
    )
    if not outcome.skipped:
        correction.points, correction.metrics = pack(outcome.scan), measure(outcome.scan, outcome.shape)[0]
    return correction


@transaction.atomic
def _keep(scan_set: ScanSet, made: list[Correction], detectors: dict[str | None, DetectorSpec | None]) -> int:
    """Store the results that differ from the present ones, so that running twice reopens nothing."""
    now, catalogue = locked(scan_set), selectors.catalogue()
    if (now.source, now.machine_id) != (scan_set.source, scan_set.machine_id) or any(
        selectors.blur_of(find_detector(name, catalogue)) != selectors.blur_of(used)
        for name, used in detectors.items()
    ):
        return 0  # changed meanwhile, which queued another job
    current = Scan.objects.filter(file__scan_set=scan_set, current=True)
    standing = {
        pk: rest for pk, *rest in current.values_list("pk", "correction__model", "correction__skipped")
    }
    new = [
        one
        for one in made
        if one.scan_id in standing and standing[one.scan_id] != [one.model_id, one.skipped]
    ]
    if new:
        Correction.objects.bulk_create(new, batch_size=200)
        Scan.objects.bulk_update([Scan(pk=one.scan_id, correction=one) for one in new], ["correction"], 500)
        replaying.replay(scan_set, [one.scan_id for one in new])
        reopen(ScanSet.objects.filter(pk=scan_set.pk))
        skipped = sum(bool(one.skipped) for one in new)
        summary = f"Corrected {len(new) - skipped} scan(s) of {scan_set} and left {skipped} as measured"
        models = sorted({one.model.sha256 for one in new if one.model})
        record(None, "scans.corrected", summary, subject=scan_set, models=models)
    return len(new)


def train_from_pairs(name: str, pair_ids: list[tuple[int, int]], progress: Progress) -> Bundle:
    """Train a chamber's model on pairs of its scans and a reference detector's."""
    from ml_engine.deconvolution.clinic import train_clinic

    if (detector := find_detector(name, selectors.catalogue())) is None:
        raise InputError(f"{name} is no longer in the catalogue")
    rows = Scan.objects.select_related("file").in_bulk({pk for pair in pair_ids for pk in pair})
    pairs, left_out = [], []
    for chamber, reference in pair_ids:
        pair = Pair(rows[chamber].measured, rows[reference].measured)
        if problem := pair.problem():
            left_out.append(f"{pair.chamber.label}: {problem}")
        else:
            pairs.append(pair)
    base = Model.from_bundle(bundle_of(simulated_version(detector, progress)))
    bundle = train_clinic(base, pairs, progress=progress).bundle
    data = bundle.card.data | {
        "left_out": left_out,
        "references": sorted({pair.reference.detector or "not named" for pair in pairs}),
        "files": sorted({row.file.stored_id for row in rows.values()}),
    }
    return replace(bundle, card=replace(bundle.card, data=data, simulated=settings.DEMO))
