"""Results from a pair of portal images."""

import hashlib
from contextlib import suppress

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import digest, record
from apps.core.db import lock
from apps.files import services as files
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.machines.selectors import clinic
from apps.measurements import services
from apps.measurements.models import Comparison, Image, Measurement, Normalisation
from apps.plans.models import Beam, Patient
from ml_engine import portal
from ml_engine.criteria import STANDARD
from ml_engine.errors import InputError
from ml_engine.formats.results import Result
from ml_engine.formats.rtimage import PortalImage, parse_rt_image
from ml_engine.progress import Progress, silent

JOB = "measurements.compare"
DEVICE = "Portal imager"


def _parse(role: str, data: bytes) -> PortalImage:
    try:
        return parse_rt_image(data)
    except InputError as error:
        raise InputError(f"the {role} image: {error}") from error


def _names(*images: PortalImage) -> tuple[str, str, int | None]:
    """The patient ID, plan UID and beam number, from whichever image gives each."""
    return (
        next((image.patient_identifier for image in images if image.patient_identifier), ""),
        next((image.plan_uid for image in images if image.plan_uid), ""),
        next((image.beam_number for image in images if image.beam_number is not None), None),
    )


@transaction.atomic
def request_comparison(
    user: User | None, predicted: bytes, measured: bytes, beam: Beam | None = None
) -> Comparison:
    """Check the pair and queue its gamma. Without ``beam``, the images' own references find the field."""
    images = _parse("predicted", predicted), _parse("measured", measured)
    portal.check_pair(*images)
    patient, plan_uid, number = _names(*images)
    if beam:
        if patient and Patient.key_for(patient) != Patient.key_for(beam.plan.patient_identifier):
            raise InputError("the images are of another patient")
        if plan_uid and plan_uid == beam.plan.uid and number not in (None, beam.number):
            raise InputError(f"the images are of beam {number}, not beam {beam.number}")
    pair = {"predicted": files.store(predicted), "measured": files.store(measured)}
    lock(f"comparison:{pair['measured'].pk}")
    comparison = Comparison.objects.filter(**pair).first() or Comparison(**pair)
    if comparison.maps_id or (comparison.job and comparison.job.state in Job.UNFINISHED):
        return comparison
    comparison.patient_identifier, comparison.beam, comparison.requested_by = patient, beam, user
    comparison.save()
    comparison.job = enqueue(JOB, by=user, comparison_id=comparison.pk)
    comparison.save(update_fields=["job"])
    hashes = {role: file.pk for role, file in pair.items()}
    record(
        user, "comparison.requested", f"Uploaded {comparison}", subject=comparison, patient=patient, **hashes
    )
    return comparison


@transaction.atomic
def receive_image(data: bytes, by: User | None = None) -> tuple[str, bool]:
    """Keep one portal dose image and compare it once its partner is here. Gives its page and whether it is new."""
    read = parse_rt_image(data)
    if read.kind != "measured" and read.unit in ("", "US", "UNSPECIFIED"):
        raise InputError("this RT Image has no dose unit, so it is a set-up image or DRR and is not used")
    patient_key = Patient.key_for(read.patient_identifier)
    pixels = hashlib.sha256(read.values.tobytes()).hexdigest()
    key = digest([pixels, read.kind, patient_key, read.plan_uid, read.beam_number])
    lock(f"images:{patient_key}")
    if known := Image.objects.filter(key=key).first():
        return known.get_absolute_url(), False
    image = Image.objects.create(
        original=files.store(data),
        key=key,
        patient_key=patient_key,
        taken_at=read.taken_at and read.taken_at.replace(tzinfo=read.taken_at.tzinfo or clinic().zone),
        **{
            name: getattr(read, name)
            for name in ("kind", "patient_identifier", "plan_uid", "beam_number", "label")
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
    if patient_key and image.plan_uid and image.beam_number is not None:
        _pair_field(by, image)
    return image.get_absolute_url(), True


def _pair_field(by: User | None, image: Image) -> None:
    """Compare the field's waiting measurements with its prediction. Between two predictions a person chooses."""
    of_field = Image.objects.filter(
        patient_key=image.patient_key, plan_uid=image.plan_uid, beam_number=image.beam_number
    )
    if len(predictions := of_field.filter(kind="predicted")) == 1:
        for measured in of_field.filter(kind="measured").exclude(
            original__in=Comparison.objects.values("measured")
        ):
            with suppress(InputError):  # it stays among the unpaired, where a person who tries is told why
                pair_images(by, predictions[0], measured)


def pair_images(user: User | None, predicted: Image, measured: Image) -> Comparison:
    return request_comparison(user, files.read(predicted.original_id), files.read(measured.original_id))


def run_comparison(comparison: Comparison, progress: Progress = silent) -> None:
    """Keep the maps and store the four rates. A second run adds nothing."""
    predicted, measured = (
        parse_rt_image(files.read(pk)) for pk in (comparison.predicted_id, comparison.measured_id)
    )
    maps = portal.compare(predicted, measured, progress)
    patient, plan_uid, number = _names(predicted, measured)
    # A portal image is never the whole plan's, so it always gets a field name.
    field_name = f"beam {number}" if number is not None else measured.label or "unnamed field"
    with transaction.atomic():
        stored = files.store(maps.to_bytes())
        if not Comparison.objects.filter(pk=comparison.pk, maps=None).update(maps=stored):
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
                patient_identifier=patient,
                plan_uid=plan_uid,
                field_name="" if comparison.beam else field_name,
                beam_number=number,
            )
            origin = {"source": Measurement.Source.PORTAL, "comparison": comparison}
            services.add(comparison.requested_by, result, beam=comparison.beam, **origin)  # type: ignore[arg-type]
