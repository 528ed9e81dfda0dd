"""Groups a linac's new images into tests, has the engine analyse them, and stores the results."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from datetime import time, timedelta
from typing import NamedTuple

from django.db import Error as DatabaseError
from django.db import transaction

from apps.audit.services import digest
from apps.core.db import holding, lock
from apps.files import services as files
from apps.machine_qa import doubts, judging, selectors
from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Image, Result
from apps.machine_qa.services import results
from apps.machine_qa.services.images import plan_of
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.plans.models import Plan
from ml_engine.errors import InputError
from ml_engine.machine_tests.grouping import Group, group_images
from ml_engine.machine_tests.results import PicketFence
from ml_engine.machine_tests.verdicts import doubted
from ml_engine.progress import Progress

logger = logging.getLogger(__name__)
NEAR = timedelta(days=1)
State = Image.State


def _key(test: str, images: Sequence[Image]) -> str:
    """It changes with all that a person can say of the images."""
    return digest(
        [test, [(one.pk, one.machine_id, one.content, one.taken_at, asdict(one.angles)) for one in images]]
    )


def _mark(images: Sequence[Image], state: State, problem: str = "") -> None:
    Image.objects.filter(pk__in=[one.pk for one in images]).update(state=state, problem=problem)


def _analysed(machine: Machine, test: str, images: Sequence[Image], doubt: str) -> Result:
    """Its result, unsaved. InputError means that there is none."""
    from ml_engine.machine_tests.analysis import analyse

    taken_at = images[0].taken_at
    assert taken_at
    standard = judging.standard_for(selectors.schedules_of(machine), Series(test), taken_at)
    try:
        found = analyse(
            test,  # type: ignore[arg-type]
            [files.read(one.original_id) for one in images],
            mlc=machine.mlc,
            plan=plan_of(images[0].as_sorted.header),
            angles=[one.angles for one in images],
            limits=standard.for_images,
        )
    except (InputError, DatabaseError, OSError, MemoryError):
        raise
    except Exception as error:  # one odd image must not keep the linac's other tests from their verdicts
        logger.exception("Test image %s could not be analysed", images[0].pk)
        raise InputError(f"the analysis stopped on an error ({type(error).__name__})") from error
    measured, energy = found.measured, images[0].as_sorted.header.energy
    if isinstance(measured, PicketFence) and standard.baseline is None:
        setup = judging.setup_of(measured, energy)
        doubt = doubts.of_fence(images[0], measured, setup, standard.for_images.leaf_mm)
    return Result(
        machine=machine,
        kind=test,
        taken_at=taken_at,
        has_time=taken_at.astimezone(clinic().zone).time() != time(),  # some imagers state only the day
        source=Result.Source.IMAGES,
        key=_key(test, images),
        picture=files.store(found.picture),
        **judging.of_images(doubted(measured, doubt), standard, energy),
    )


def _store(new: Result, images: Sequence[Image]) -> None:
    """It replaces the results of fewer or other images of the same test. A failure gives way only to a failure."""
    earlier = selectors.results_of_images([one for one in images if one.content != "open_field"])
    if any((one.key, one.measured) == (new.key, new.measured) for one in earlier):
        return
    replaced = [one for one in earlier if new.is_failed or not one.is_failed]
    results.mark_ended(None, replaced, Result.State.CORRECTED, "It was analysed again, with what came later.")
    new.first_id = replaced[-1].first_pk if replaced else None
    results.store(None, new).images.set(images)
    results.announce([*replaced, new])


class _Setting(NamedTuple):
    """What an analysis reads beside the images."""

    mlc: str
    has_plan: bool
    doubt: str


def _setting(machine: Machine, images: Sequence[Image]) -> _Setting:
    machine.refresh_from_db()
    return _Setting(
        machine.mlc,
        Plan.with_uncheckable.filter(uid=images[0].plan_uid).exclude(original=None).exists(),
        doubts.of_ball_set(images) if images[0].content == "winston_lutz" else "",
    )


def _settle(machine: Machine, group: Group, images: list[Image]) -> None:
    result, problem, setting = None, group.waiting, _setting(machine, images)
    if not problem:
        try:
            result = _analysed(machine, group.test, images, setting.doubt)
        except InputError as error:
            problem = f"It has no verdict: {str(error).rstrip('.')}."
    with transaction.atomic():
        lock(results.LOCK)
        now = Image.objects.exclude(state=State.DISMISSED).in_bulk([one.pk for one in images])
        if _key(group.test, [now[one.pk] for one in images if one.pk in now]) != _key(group.test, images):
            return  # a person changed one meanwhile, so they are grouped again
        if _setting(machine, images) != setting:
            return
        if result:
            _mark(images, State.ANALYSED)
            _store(result, images)
            return
        fields = [one for one in images if one.content == "open_field"]
        _mark([one for one in fields if one.state == State.NEW], State.SPARE, problem)
        _mark(
            [one for one in images if one not in fields],
            State.WAITING if group.waiting else State.HELD,
            problem,
        )


def _needs_settling(group: Group, images: Sequence[Image]) -> bool:
    """A new image can also move older ones, as when it splits a set in two."""
    own = [one for one in images if one.content != "open_field"]
    if any(one.state == State.NEW for one in images):
        return True
    was_settled = selectors.results().filter(key=_key(group.test, images)).exists()
    return not (group.waiting or was_settled) and any(one.state != State.HELD for one in own)


def analyse_new_images(machine: Machine, progress: Progress) -> set[str]:
    """Gives the kinds of test that it met."""
    met: set[str] = set()
    usable = Image.objects.filter(machine=machine).exclude(state=State.DISMISSED).exclude(content="unclear")
    with holding(f"test images {machine.pk}"):
        while first := usable.filter(state=State.NEW).order_by("taken_at").first():
            assert first.taken_at
            # Twice as far as groups are settled, so that none of those is cut in two.
            around = usable.filter(taken_at__range=(first.taken_at - 2 * NEAR, first.taken_at + 2 * NEAR))
            by_key = {one.key: one for one in around}
            groups = group_images({key: one.as_named for key, one in by_key.items()})
            for done, group in enumerate(groups):
                images = [by_key[key] for key in group.keys]
                is_near = any(abs(one.taken_at - first.taken_at) <= NEAR for one in images)  # type: ignore[operator]
                if is_near and _needs_settling(group, images):
                    progress(done / len(groups), f"Test {done + 1} of {len(groups)}")
                    _settle(machine, group, images)
                    met.add(group.test)
            if first.key in by_key and not any(first.key in group.keys for group in groups):
                _mark([first], State.SPARE, "It is a copy of another image.")
    return met
