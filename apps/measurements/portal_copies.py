"""Finds the stored copy of a portal image that was exported again."""

from contextlib import suppress

from django.db.models import Case, Q, When

from apps.files import services as files
from apps.imaging.models import Patient
from apps.measurements.models import Comparison, Image
from ml_engine.errors import InputError
from ml_engine.formats.rtimage import PortalImage, parse_rt_image
from ml_engine.portal import same_image

MOST_OPENED = 20  # of a field's images, and of its comparisons; a phantom's field may have thousands


def stored_copy(image: PortalImage) -> str | None:
    """The hash of a stored file that holds this image, whether it came alone or in a pair."""
    patient_key = Patient.key_for(image.patient_identifier)
    images = Image.objects.filter(
        patient_key=patient_key,
        plan_uid=image.plan_uid,
        beam_number=image.beam_number,
    ).order_by(Case(When(taken_at=image.taken_at, then=0), default=1), "-pk")

    # A pair's names may be its other image's, so only those that this one gives can narrow the search.
    of_field = Q(measurements__supersedes=None)
    if patient_key:
        of_field &= Q(measurements__patient_key=patient_key)
    if image.plan_uid:
        of_field &= Q(measurements__plan_uid=image.plan_uid)
    if image.beam_number is not None:
        of_field &= Q(measurements__beam_number=image.beam_number)
    comparisons = Comparison.objects.filter(pk__in=Comparison.objects.filter(of_field | Q(maps=None)))
    at_its_time = comparisons.filter(measurements__measured_at=image.taken_at)
    comparisons = comparisons.order_by(Case(When(pk__in=at_its_time, then=0), default=1), "-pk")

    roles = [image.kind] if image.kind else ["measured", "predicted"]
    hashes = [pk for pair in comparisons.values_list(*roles)[:MOST_OPENED] for pk in pair]
    hashes += images.values_list("original", flat=True)[:MOST_OPENED]
    for pk in dict.fromkeys(hashes):
        with suppress(InputError):  # a stored file that is damaged must not keep a new measurement out
            if same_image(image, parse_rt_image(files.read(pk))):
                return pk
    return None
