from typing import Any

from django.urls import reverse

from apps.alerts import selectors, watch
from apps.audit.services import digest
from apps.dashboard.completeness import Notice
from apps.intake.models import Run
from apps.registry.models import ModelVersion, Status
from apps.registry.selectors import why_doubted
from apps.review.standing import Standing


def follow_plans(standings: list[Standing], **_: Any) -> None:
    watch.follow_plans(standings)


def follow_run(run: Run, **_: Any) -> None:
    watch.follow_run(run)


def tell_of_suspension(version: ModelVersion, **_: Any) -> None:
    if version.status == Status.SUSPENDED and version.doubt_id:
        watch.follow_model(version, f"suspended:{version.doubt_id}", f"is suspended. {why_doubted(version)}")


def tell_of_warning(version: ModelVersion, text: str, **_: Any) -> None:
    watch.follow_model(version, f"warned:{version.pk}:{digest(text)}", f"is still in use. {text}")


def unsent_mail(**_: Any) -> list[Notice]:
    page = reverse("alerts:list")
    if problem := selectors.problem():
        return [Notice(problem, page, is_gap=False)]
    if caution := selectors.caution():
        return [Notice(caution, page, "warn", is_gap=False)]
    return []
