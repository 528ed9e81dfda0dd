"""Takes in the portal images of machine tests, and records what a person says of one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet

from apps.accounts.models import User
from apps.audit.services import digest, record, require_reason
from apps.core.db import lock
from apps.files import services as files
from apps.jobs.services import enqueue_unless_queued, in_group
from apps.machine_qa import linacs, selectors
from apps.machine_qa.models import Image, Result, Verdict
from apps.machine_qa.services import results
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.measurements import models as portal
from apps.measurements.services.comparing import receive_image
from apps.plans.models import Plan
from ml_engine.delivery.model import RTPlan
from ml_engine.errors import InputError
from ml_engine.formats import parse_plan
from ml_engine.machine_tests.results import Angles, ImageHeader, SortedImage

ANALYSE_JOB, SORT_JOB = "machine_qa.analyse", "machine_qa.sort_again"
# A predicted image for the same field shows that one of these is a patient's.
LIKE_PATIENTS = ("winston_lutz", "unclear")
MAY_BE_PATIENTS = ("open_field", *LIKE_PATIENTS)  # so portal dosimetry gets them too
State = Image.State


def plan_of(header: ImageHeader) -> RTPlan | None:
    """The RT Plan that an image names, if it is stored."""
    stored = Plan.with_uncheckable.filter(uid=header.plan_uid).exclude(original=None)
    if header.plan_uid and (plan := stored.order_by("pk").last()):
        with suppress(InputError):
            return parse_plan(files.read(plan.original_id or ""))
    return None


def _has_prediction(header: ImageHeader) -> bool:
    predicted = portal.Image.objects.filter(kind="predicted", plan_uid=header.plan_uid)
    return bool(header.plan_uid) and predicted.filter(beam_number=header.beam_number).exists()


def sort(data: bytes) -> SortedImage | None:
    """What an RT Image shows, or None if it is no machine test. InputError if it is blank or damaged."""
    from ml_engine.machine_tests.header import may_be_test, read_header
    from ml_engine.machine_tests.sorting import sort_image

    if not may_be_test(data):
        return None
    header = read_header(data)
    try:
        found = sort_image(data, plan_of(header))
    except InputError:
        if _has_prediction(header):
            return None  # a patient's blank field is a failed measurement
        raise
    is_patients = found.content == "other" or (found.content in LIKE_PATIENTS and _has_prediction(header))
    return None if is_patients else found


@transaction.atomic
def _leave_to_portal_dosimetry() -> None:
    """Those whose predicted image has come after them."""
    waiting = Image.objects.filter(
        state__in=[State.NEW, *Image.UNSETTLED], content__in=LIKE_PATIENTS, named_by=None
    )
    for image in waiting.exclude(plan_uid=""):
        if image.as_sorted.header.is_dose and _has_prediction(image.as_sorted.header):
            lock(results.LOCK)
            why = "Its field has a predicted image, so portal dosimetry has it as a patient's."
            waiting.filter(pk=image.pk).update(state=State.DISMISSED, problem=why)
            _follow_unclear(image)


def receive_rt_image(data: bytes, given: Machine | None, by: User | None) -> tuple[str, bool]:
    """Hand an RT Image to the machine tests, to portal dosimetry or to both. Gives its page and whether it is new."""
    if not (found := sort(data)):
        received = receive_image(data, by)
        _leave_to_portal_dosimetry()
        return received
    image, is_new = keep(found, data, given, by)
    if found.header.is_dose and (found.content in MAY_BE_PATIENTS or _has_prediction(found.header)):
        with suppress(InputError):
            page, is_new_there = receive_image(data, by)
            return page if found.content == "open_field" else image.get_absolute_url(), is_new or is_new_there
    return image.get_absolute_url(), is_new


def _time_of(header: ImageHeader) -> datetime:
    if not header.taken_at:
        raise InputError("it does not say when it was taken")
    return results.checked_time(datetime.fromisoformat(header.taken_at), clinic().zone)


def _settle(image: Image, doubts: Sequence[str] = ()) -> None:
    """Send it to analysis, if all is known that analysis needs."""
    said = [image.as_sorted.reason] if image.content == "unclear" else []
    said += [f"{doubt[:1].upper()}{doubt[1:]}." for doubt in doubts]
    if not said and not (image.machine_id and image.taken_at):
        said = ["Its time is not known." if image.machine_id else "Its linac is not known."]
    # An open field alone is no test, and may be a patient's. It follows the test that needs it.
    held = State.SPARE if image.content == "open_field" else State.HELD
    image.state, image.problem = held if said else State.NEW, " ".join(said)
    image.save()
    _follow_unclear(image)


def _follow_unclear(image: Image) -> None:
    """A Winston-Lutz set has no verdict while an unclear image may belong to it."""
    if image.as_sorted.content == "unclear" and image.machine_id and image.taken_at:
        analyse_again(selectors.images_around(image).filter(content="winston_lutz", imager=image.imager))


def _queue(machine_ids: Iterable[int | None]) -> None:
    with in_group(""):  # no part of a run, which would otherwise wait for it
        for machine_id in sorted(set(filter(None, machine_ids))):
            enqueue_unless_queued(ANALYSE_JOB, machine_id=machine_id)


def _place(image: Image, given: Machine | None) -> None:
    """Find its linac and time from its header, and queue its analysis if nothing is in doubt."""
    header, doubts = image.as_sorted.header, []
    try:
        image.machine = linacs.linac_of_image(header, given)
    except InputError as error:
        doubts.append(str(error))
    try:
        image.taken_at = _time_of(header)
    except InputError as error:
        doubts.append(str(error))
    # An old pass that is exported again under a new date would otherwise answer a later failure.
    twins = Image.objects.filter(fingerprint=image.fingerprint).exclude(state=State.DISMISSED)
    if twin := twins.exclude(pk=image.pk).exclude(machine=None).last():
        doubts.append(f"it has the very pixels of {twin}, under another time or name")
        image.taken_at = None
    _settle(image, doubts)
    _queue([image.machine_id] if image.state == State.NEW else [])


@transaction.atomic
def keep(found: SortedImage, data: bytes, given: Machine | None, by: User | None) -> tuple[Image, bool]:
    """Store an image, and queue its analysis. One that waits for its linac takes it from a second sending."""
    header, original = found.header, files.store(data)
    fingerprint, imager = digest(found.fingerprint or original.pk), linacs.imager_of(header)
    key = digest([fingerprint, imager, header.taken_at, asdict(header.angles)])
    lock(results.LOCK)
    if known := Image.objects.filter(Q(key=key) | Q(original=original)).first():
        if not (known.machine_id or known.state == State.DISMISSED):
            _place(known, given)
        return known, False
    image = Image(
        original=original,
        key=key,
        fingerprint=fingerprint,
        as_sorted=found,
        imager=imager,
        plan_uid=header.plan_uid,
        content=found.content,
        angles=header.angles,
    )
    _place(image, given)
    summary = f"Imported {image}: {image.get_content_display()}"
    record(by, "test_image.imported", summary, subject=image, sha256=original.pk)
    return image, True


def add(user: User, data: bytes, machine: Machine | None) -> Image:
    """A person says that this is of a machine test. If it does not look like one, they name it next."""
    from ml_engine.machine_tests.header import read_header
    from ml_engine.machine_tests.sorting import sort_image

    found = sort_image(data, plan_of(read_header(data)))
    return keep(
        replace(found, content="unclear") if found.content == "other" else found, data, machine, user
    )[0]


@transaction.atomic
def find_linacs() -> None:
    """For the images that have none, after a linac was given a name or a serial number."""
    lock(results.LOCK)
    for image in Image.objects.filter(machine=None).exclude(state=State.DISMISSED).exclude(imager=""):
        with suppress(InputError):
            _place(image, linacs.linac_of_image(image.as_sorted.header, None))


def sort_again(plan_uid: str) -> None:
    """Their plan has come after them, and may say what the unclear ones are."""
    unclear = Image.objects.filter(plan_uid=plan_uid, content="unclear", state=State.HELD)
    for pk, original_id in unclear.values_list("pk", "original"):
        if (found := sort(files.read(original_id))) and found.content != "unclear":
            with transaction.atomic():
                lock(results.LOCK)
                if image := unclear.filter(pk=pk).first():
                    image.content = found.content
                    _settle(image)
                    _queue([image.machine_id])


def _take_back(user: User, images: Sequence[Image], reason: str, seen: str) -> list[Result]:
    """Withdraw the results that rest on these images, and have those results' other images grouped again."""
    resting = selectors.results_of_images(images)
    if resting:
        results.end(user, resting, Result.State.WITHDRAWN, reason, seen, images[0])
        others = Image.objects.filter(results__in=resting).exclude(state=State.DISMISSED)
        others.update(state=State.NEW, problem="")
    _queue(one.machine_id for one in resting)
    return resting


@transaction.atomic
def name(
    user: User,
    image: Image,
    *,
    machine: Machine,
    content: str,
    taken_at: datetime,
    angles: Angles,
    alike: Sequence[Image] = (),
    reason: str = "",
    seen: str = "",
) -> Image:
    """A person says what an image is, and it is analysed afresh. The images ``alike`` get the same linac."""
    lock(results.LOCK)
    image.refresh_from_db()
    others = list(Image.objects.filter(pk__in=[one.pk for one in alike]).exclude(machine=machine))
    resting = _take_back(user, [image, *others], reason, seen)
    for one in (image, *others):
        _follow_unclear(one)  # where it was
    image.content, image.taken_at, image.angles = content, taken_at, angles
    for one in (image, *others):
        if one.machine != machine:
            one.machine, one.named_by = machine, user
        _settle(one)
        summary = f"Named {one}: {one.get_content_display()}, on {machine}"
        facts = {"taken_at": one.taken_at, **asdict(one.angles)}
        record(user, "test_image.named", summary, subject=one, reason=reason, **facts)
    _queue([machine.pk])
    results.announce(resting)
    return image


@transaction.atomic
def dismiss(user: User, images: Sequence[Image], reason: str, seen: str = "") -> None:
    """They stay stored, and naming one brings it back."""
    require_reason(reason)
    lock(results.LOCK)
    resting = _take_back(user, images, reason, seen)
    for image in images:
        image.state, image.problem = State.DISMISSED, f"{user}: {reason}"
        image.save(update_fields=["state", "problem"])
        _follow_unclear(image)
        record(user, "test_image.dismissed", f"Dismissed {image}", subject=image, reason=reason)
    results.announce(resting)


@transaction.atomic
def analyse_again(images: QuerySet[Image]) -> None:
    """Something that their analysis reads has changed."""
    ready = images.exclude(state=State.DISMISSED).exclude(content="unclear")
    ready = ready.filter(machine__isnull=False, taken_at__isnull=False)
    if found := dict(ready.values_list("pk", "machine")):
        Image.objects.filter(pk__in=found).update(state=State.NEW, problem="")
        _queue(found.values())


def follow_plan(plan_uid: str) -> None:
    """So that a plan which comes after its images gives the results of one that came first. Signed ones stand."""
    own = Image.objects.filter(plan_uid=plan_uid)
    analyse_again(own.exclude(pk__in=own.filter(results__is_signed=True).values("pk")))
    if own.filter(content="unclear", state=State.HELD).exists():
        enqueue_unless_queued(SORT_JOB, plan_uid=plan_uid)


def fences_without_verdict(machine: Machine) -> QuerySet[Image]:
    unassessed = Q(results__state=Result.State.CURRENT, results__verdict=Verdict.NOT_ASSESSED)
    return Image.objects.filter(unassessed | Q(state=State.HELD), machine=machine, content="picket_fence")
