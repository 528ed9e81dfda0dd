from typing import Any

from django.dispatch import receiver
from django.urls import reverse

from apps.alerts import selectors, watch
from apps.dashboard.completeness import Notice
from apps.dashboard.signals import notices_wanted
from apps.intake.models import Run
from apps.intake.signals import run_finished
from apps.review.signals import review_changed
from apps.review.standing import Standing


@receiver(review_changed)
def follow_plans(standings: list[Standing], **_: Any) -> None:
    watch.follow_plans(standings)


@receiver(run_finished)
def follow_run(run: Run, **_: Any) -> None:
    watch.follow_run(run)


@receiver(notices_wanted)
def say_what_is_unsent(**_: Any) -> list[Notice]:
    page = reverse("alerts:list")
    if problem := selectors.problem():
        return [Notice(problem, page, is_gap=False)]
    if caution := selectors.caution():
        return [Notice(caution, page, "warn", is_gap=False)]
    return []
