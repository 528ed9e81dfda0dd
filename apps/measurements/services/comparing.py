"""Results from a pair of portal images."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import Q

from apps.accounts.models import User
from apps.audit.services import digest, record, require_reason
from apps.core.db import lock
from apps.core.records import this_release
from apps.files import services as files
from apps.imaging.models import Patient
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.machines.limits import LimitBook
from apps.machines.selectors import clinic
from apps.measurements import linking, services
from apps.measurements.models import Comparison, Image, Measurement, Normalisation
from apps.measurements.portal_copies import stored_copy
from apps.measurements.selectors import unpaired_images
from apps.measurements.stored_rows import latest_rates
from apps.plans.models import Beam, Plan
from apps.plans.services import LINKING
from ml_engine import portal
from ml_engine.criteria import STANDARD
from ml_engine.errors import InputError
from ml_engine.formats.results import Result
from ml_engine.formats.rtimage import NO_DOSE_UNITS, PortalImage, parse_rt_image
from ml_engine.progress import Progress, silent

COMPARE_JOB = "measurements.compare"
DEVICE = "Portal imager"
Names = tuple[str, str, int | None]


def _read(data: bytes) -> PortalImage:
    """Parse an image, and check its time. A prediction's time is dropped, since it is often made up."""
    image = parse_rt_image(data)
    if not image.taken_at or image.kind == "predicted":
        return replace(image, taken_at=None)
    return replace(image, taken_at=services.checked_time(image.taken_at, clinic().zone))


def _read_as(role: str, data: bytes) -> PortalImage:
    try:
        return _read(data)
    except InputError as error:
        raise InputError(f"the {role} image cannot be used: {error}") from error


def _keep(image: PortalImage, data: bytes) -> str:
    """The hash of the image's file, which is the first copy's if it has been exported again."""
    return stored_copy(image) or files.store(data).pk


def _images(comparison: Comparison) -> list[PortalImage]:
    return [parse_rt_image(files.read(pk)) for pk in (comparison.predicted_id, comparison.measured_id)]


def _names(*images: PortalImage) -> Names:
    """The patient ID, plan UID and beam number, from whichever image gives each."""
    return (
        next((image.patient_identifier for image in images if image.patient_identifier), ""),
        next((image.plan_uid for image in images if image.plan_uid), ""),
        next((image.beam_number for image in images if image.beam_number is not None), None),
    )


def _check_target(names: Names, plan: Plan, beam: Beam | None) -> None:
    patient, plan_uid, number = names
    patients = {Patient.key_for(patient)} if patient else set()
    if plan_uid and not patient:
        named = Plan.objects.filter(uid=plan_uid, patient__isnull=False)
        patients.update(named.values_list("patient__key", flat=True))
    if patients and plan.patient and plan.patient.key not in patients:
        raise InputError("the images are of another patient")
    if beam and plan_uid and plan_uid == plan.uid and number not in (None, beam.number):
        raise InputError(f"the images are of beam {number}, not beam {beam.number}")


@transaction.atomic
def request_comparison(
    user: User | None, predicted: bytes, measured: bytes, beam: Beam | None = None, plan: Plan | None = None
) -> Comparison:
    """Check the pair and queue its gamma. Without ``beam``, the images' own references find the field.

    With ``beam`` or ``plan`` they must be of its patient. A pair that was compared for another beam moves.
    """
    images = _read_as("predicted", predicted), _read_as("measured", measured)
    portal.check_pair(*images)
    names = _names(*images)
    patient = names[0]
    if plan := beam.plan if beam else plan:
        _check_target(names, plan, beam)
        patient = patient or plan.patient_identifier
    lock(f"images:{Patient.key_for(names[0])}")
    pair = {"predicted_id": _keep(images[0], predicted), "measured_id": _keep(images[1], measured)}
    comparison = Comparison.objects.filter(**pair).first() or Comparison(**pair)
    if comparison.maps_id or (comparison.job and comparison.job.state in Job.UNFINISHED):
        beam_ids = {row.beam_id for row in latest_rates(comparison)} or {comparison.beam_id}
        if beam and beam_ids != {beam.pk}:
            return move(user, comparison, beam, "The same images were uploaded again for this beam.")
        return comparison
    comparison.patient_identifier, comparison.beam, comparison.requested_by = patient, beam, user
    comparison.save()
    comparison.job = enqueue(COMPARE_JOB, by=user, comparison_id=comparison.pk)
    comparison.save(update_fields=["job"])
    hashes = {"predicted": comparison.predicted_id, "measured": comparison.measured_id}
    record(
        user, "comparison.requested", f"Uploaded {comparison}", subject=comparison, patient=patient, **hashes
    )
    return comparison


@transaction.atomic
def move(user: User | None, comparison: Comparison, beam: Beam, reason: str) -> Comparison:
    """Count all of a comparison's rates for this beam, even if they were withdrawn. The old ones are kept."""
    require_reason(reason)
    lock(LINKING)
    comparison.refresh_from_db()
    plan, rows = beam.plan, latest_rates(comparison)
    patient, plan_uid, number = _names(*_images(comparison))
    # A patient ID that was corrected by hand outranks the images'.
    _check_target((rows[0].patient_identifier if patient and rows else patient, plan_uid, number), plan, beam)
    if rows and all(row.beam_id == beam.pk and not row.withdrawn for row in rows):
        raise InputError("The comparison already counts for that beam.")
    comparison.beam, comparison.patient_identifier = beam, patient or plan.patient_identifier
    comparison.save(update_fields=["beam", "patient_identifier"])
    summary = f"Moved {comparison} to beam {beam.number}"
    about: dict[str, Any] = {"patient": plan.patient_identifier, "plan": plan.pk, "beam": beam.pk}
    record(user, "comparison.moved", summary, subject=comparison, reason=reason, **about)
    if rows:
        names = {
            "patient_identifier": plan.patient_identifier,
            "plan_name": plan.label,
            "field_name": beam.name or str(beam.number),
        }
        moved, book = services.successors(user, rows, reason, names), LimitBook()
        for row in moved:
            linking.attach(row, plan, beam, f"chosen by {user or 'a script'}", book)
        services.save_all(user, moved)
    return comparison


@transaction.atomic
def withdraw(user: User | None, comparison: Comparison, reason: str) -> Comparison:
    """Withdraw all of its rates. Its images and maps stay."""
    lock(LINKING)
    if not (row := next((row for row in latest_rates(comparison) if not row.withdrawn), None)):
        raise InputError("This comparison has no results yet, or has already been withdrawn.")
    services.withdraw(user, row, reason)
    return comparison


@transaction.atomic
def receive_image(data: bytes, by: User | None = None) -> tuple[str, bool]:
    """Keep one portal dose image and compare it once its partner is here. Gives its page and whether it is new."""
    read = _read(data)
    if read.kind != "measured" and read.unit in NO_DOSE_UNITS:
        raise InputError("this RT Image has no dose unit, so it is a set-up image or DRR and is not used")
    patient_key = Patient.key_for(read.patient_identifier)
    pixels = hashlib.sha256(read.values.tobytes()).hexdigest()
    key = digest([pixels, read.kind, patient_key, read.plan_uid, read.beam_number])
    lock(f"images:{patient_key}")
    original_id = _keep(read, data)
    if known := Image.objects.filter(Q(key=key) | Q(original=original_id)).first():
        return known.get_absolute_url(), False
    image = Image.objects.create(
        original_id=original_id,
        key=key,
        patient_key=patient_key,
        **{
            name: getattr(read, name)
            for name in ("kind", "patient_identifier", "plan_uid", "beam_number", "label", "taken_at")
        },
    )
    record(
        by,
        "image.imported",
        f"Imported {image}",
        subject=image,
        patient=image.patient_identifier,
        sha256=image.original_id,
    )
    _pair_field(by, image)
    return image.get_absolute_url(), True


def _pair_field(by: User | None, image: Image) -> None:
    """Compare the field's waiting measurements with its prediction. Between two predictions a person chooses."""
    if not (image.patient_key and image.plan_uid) or image.beam_number is None:
        return
    of_field = Image.objects.filter(
        patient_key=image.patient_key, plan_uid=image.plan_uid, beam_number=image.beam_number
    )
    if len(predictions := of_field.filter(kind="predicted")) == 1:
        for measured in of_field.exclude(kind="predicted").exclude(
            original__in=Comparison.objects.values("measured")
        ):
            with suppress(InputError):  # it stays among the unpaired, where a person who tries is told why
                # Rows never change, so one that an earlier reader could not classify is asked of its file.
                if measured.kind or _read(files.read(measured.original_id)).kind == "measured":
                    pair_images(by, predictions[0], measured)


def pair_unclassified() -> None:
    """Compare the waiting images that an earlier release did not recognise as measured."""
    for image in unpaired_images().filter(kind=""):
        with transaction.atomic():
            lock(f"images:{image.patient_key}")
            _pair_field(None, image)


def pair_images(user: User | None, predicted: Image, measured: Image) -> Comparison:
    return request_comparison(user, files.read(predicted.original_id), files.read(measured.original_id))


def run_comparison(comparison: Comparison, progress: Progress = silent) -> None:
    """Keep the maps and store the four rates. A second run adds nothing."""
    predicted, measured = _images(comparison)
    maps = portal.compare(predicted, measured, progress)
    _, plan_uid, number = _names(predicted, measured)
    # A portal image is never the whole plan's, so it always gets a field name.
    field_name = f"beam {number}" if number is not None else measured.label or "unnamed field"
    with transaction.atomic():
        stored = files.store(maps.to_bytes())
        lock(LINKING)
        comparison.refresh_from_db()  # it may have been moved meanwhile
        if not Comparison.objects.filter(pk=comparison.pk, maps=None).update(
            maps=stored, release=this_release()
        ):
            return
        for criteria, rate in zip(STANDARD, maps.pass_rates, strict=True):
            result = Result(
                pass_rate=float(rate),
                dose_percent=criteria.dose_percent,
                distance_mm=criteria.distance_mm,
                cutoff_percent=criteria.cutoff_percent,
                normalisation=Normalisation.GLOBAL.value,
                device=DEVICE,
                measured_at=measured.taken_at,
                patient_identifier=comparison.patient_identifier,
                plan_uid=plan_uid,
                field_name="" if comparison.beam else field_name,
                beam_number=number,
            )
            origin = {"source": Measurement.Source.PORTAL, "comparison": comparison}
            services.add(comparison.requested_by, result, beam=comparison.beam, **origin)  # type: ignore[arg-type]
