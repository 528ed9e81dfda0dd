from datetime import timedelta
from typing import Any

from django.conf import settings
from django.dispatch import receiver
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone

from apps.alerts import selectors, watch
from apps.alerts.models import Mail
from apps.dashboard.completeness import Notice
from apps.dashboard.signals import notices_wanted
from apps.intake.models import Run
from apps.intake.signals import run_finished
from apps.review.signals import review_changed
from apps.review.standing import Standing

LATE = timedelta(minutes=5)
REMEMBERED = timedelta(days=3)


@receiver(review_changed)
def follow_plans(standings: list[Standing], **_: Any) -> None:
    watch.follow_plans(standings)


@receiver(run_finished)
def follow_run(run: Run, **_: Any) -> None:
    watch.follow_run(run)


@receiver(notices_wanted)
def say_what_is_unsent(**_: Any) -> list[Notice]:
    if settings.DEMO:
        return []
    now, page = timezone.now(), reverse("alerts:list")
    # Late without an attempt means that nothing is running to make one.
    if count := selectors.waiting().exclude(problem="", created_at__gt=now - LATE).count():
        return [Notice(f"{count:,} mail{pluralize(count)} could not be sent yet.", page, is_gap=False)]
    if not selectors.server():
        missed = Mail.objects.filter(
            kind=Mail.Kind.ALERT, state=Mail.State.DROPPED, created_at__gt=now - REMEMBERED
        )
        text = "An alert was not mailed, since no mail server is in use."
        return [Notice(text, page, "warn", is_gap=False)] * missed.exists()
    latest = Mail.objects.filter(state=Mail.State.SENT).first()
    text = "The latest mail did not reach everyone."
    return [Notice(text, page, "warn", is_gap=False)] * bool(latest and latest.problem)
