from collections.abc import Sequence
from typing import Any

from django.urls import reverse

from apps.alerts import selectors, watch
from apps.audit.services import digest
from apps.dashboard.completeness import Notice
from apps.incidents.models import Incident
from apps.intake.models import Run
from apps.machine_qa.models import Result
from apps.registry.models import ModelStatus, ModelVersion
from apps.registry.selectors import why_doubted
from apps.review.standing import Standing


def alert_on_failures(standings: list[Standing], **_: Any) -> None:
    watch.alert_on_failures(standings)


def alert_on_incident(incident: Incident, **_: Any) -> None:
    watch.alert_on_incident(incident)


def alert_on_machine_tests(results: Sequence[Result], **_: Any) -> None:
    watch.alert_on_machine_tests(results)


def alert_on_failed_run(run: Run, **_: Any) -> None:
    watch.alert_on_failed_run(run)


def alert_on_suspension(version: ModelVersion, **_: Any) -> None:
    if version.status == ModelStatus.SUSPENDED and version.doubt_id:
        watch.alert_on_model(
            version, f"suspended:{version.doubt_id}", f"is suspended. {why_doubted(version)}"
        )


def alert_on_warning(version: ModelVersion, text: str, **_: Any) -> None:
    watch.alert_on_model(version, f"warned:{version.pk}:{digest(text)}", f"is still in use. {text}")


def unsent_mail(**_: Any) -> list[Notice]:
    """Today's notice about mail that has not gone out, if there is any."""
    page = reverse("alerts:list")
    if problem := selectors.problem():
        return [Notice(problem, page, is_gap=False)]
    if caution := selectors.caution():
        return [Notice(caution, page, "warn", is_gap=False)]
    return []
