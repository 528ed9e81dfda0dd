"""Raises alerts. Labels, names and people's words can identify a patient, so none is ever copied into one."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from django.utils import timezone

from apps.alerts.models import Alert
from apps.dashboard.completeness import Completeness
from apps.deliveries.models import Field
from apps.dose_checks.models import DeliveredDose, DoseCheck
from apps.incidents.models import Incident, State
from apps.incidents.selectors import plan_findings
from apps.intake.models import Folder, Run
from apps.intake.selectors import RUN_TOO_LONG
from apps.jobs import clock
from apps.machine_qa.models import Result
from apps.machines.selectors import clinic
from apps.measurements.models import Measurement, PointDose, PointVerdict, ResultVerdict
from apps.measurements.selectors import unlinked
from apps.registry.models import ModelVersion
from apps.review.points import Point
from apps.review.standing import Standing
from ml_engine.dose_check.results import signed

IS_NEWS_FOR = timedelta(days=7)


def _raise(*alerts: Alert) -> None:
    Alert.objects.bulk_create(alerts, ignore_conflicts=True)


def _failed_fields(standing: Standing, points: list[Point]) -> set[int]:
    """Without those whose only failures are faults of the linac, for which their incident is the one alert."""
    evidence = standing.evidence
    findings = evidence.sources.rows_of(plan_findings)[evidence.plan.pk]
    told = tuple(f"field:{one.field_id}:" for one in findings if not one.has_other_failure)
    subjects = (point.subject for point in points if point.is_failure and not point.key.startswith(told))
    return {one.pk for one in subjects if isinstance(one, Field) and one.plan_id == standing.evidence.plan.pk}


def _of_fields(field_ids: set[int]) -> Iterator[Alert]:
    fields = Field.objects.filter(pk__in=field_ids)
    for pk, plan_id, machine, summary in fields.values_list("pk", "plan", "machine__name", "detail__summary"):
        codes = dict.fromkeys(one.code.replace("_", " ") for one in summary.findings if one.level == "action")
        found = re.sub(r"\b(mu|rms)\b", lambda word: word[0].upper(), ", ".join(codes))
        # A field can be sound by itself, and one too many for its plan.
        text = f"{machine}: a field is at action level ({found or 'more MU than planned in all'})."
        page = Field(pk=pk).get_absolute_url()
        yield Alert(key=f"field:{pk}", kind=Alert.Kind.FIELD, text=text, page=page, plan_id=plan_id)


def _of_result(result: Measurement, plan_id: int | None) -> Alert:
    return Alert(
        key=f"result:{result.pk}",
        kind=Alert.Kind.MEASUREMENT,
        text=f"Measured {result.rate_text} at {result.criteria_text} (action limit {result.action_percent:g}%).",
        page=result.get_absolute_url(),
        plan_id=plan_id,
    )


def _of_results(standing: Standing) -> Iterator[Alert]:
    failed = {point.subject for point in standing.open_points if point.is_failure}
    for result in standing.evidence.results + standing.evidence.stray_failures:
        if result in failed and result.verdict == ResultVerdict.ACTION:
            yield _of_result(result, standing.evidence.plan.pk)
    for dose in failed:
        if isinstance(dose, PointDose) and dose.verdict == PointVerdict.ACTION:
            yield Alert(
                key=f"chamber:{dose.pk}",
                kind=Alert.Kind.MEASUREMENT,
                text=f"A chamber dose differs by {dose.difference_text} (action limit {dose.action_percent:g}%).",
                page=dose.get_absolute_url(),
                plan_id=dose.counts_for_id,
            )


def _of_doses(standing: Standing, points: list[Point]) -> Iterator[Alert]:
    """Of the plan's own failed dose checks and fractions. Their sentences hold names of structures."""
    for point in points:
        row = point.subject
        if not (isinstance(row, DoseCheck | DeliveredDose) and point.is_failure):
            continue
        if isinstance(row, DoseCheck):
            figures = f"{signed(row.target_difference_percent or 0)} in a target's mean dose"
            rate = f"{row.gamma_pass_rate or 0:.1f}% passing at {row.gamma_criteria}"
            text = f"a plan failed its dose check, with {figures} and {rate}."
        else:
            where = " in the water cylinder" if row.in_water else ""
            assert row.effect
            text = f"a fraction's delivered dose{where} changed by {row.effect.worst_words}."
        if row.plan_id == standing.evidence.plan.pk:
            text, page = f"{row.machine or 'Unknown linac'}: {text}", row.get_absolute_url()
            yield Alert(key=point.key, kind=Alert.Kind.DOSE, text=text, page=page, plan_id=row.plan_id)


def alert_on_unlinked_failures() -> None:
    """Raise an alert for each recent failed result without a plan, since no review shows it."""
    results = unlinked().filter(plan=None, verdict=ResultVerdict.ACTION)
    recent = results.filter(recorded_at__gt=timezone.now() - IS_NEWS_FOR)
    _raise(*(_of_result(result, None) for result in recent.order_by("pk")))


def alert_on_failures(standings: list[Standing]) -> None:
    """Raise alerts for the plans' open failures, and drop unsent ones whose field or fraction no longer fails.

    So a beam that was interrupted and then completed raises nothing.
    """
    field_ids = {pk for one in standings for pk in _failed_fields(one, one.open_points)}
    # By key, since a result without a plan bears on every plan of its patient.
    of_results = {alert.key: alert for one in standings for alert in _of_results(one)}
    of_doses = {alert.key: alert for one in standings for alert in _of_doses(one, one.open_points)}
    alerts = sorted(
        [*_of_fields(field_ids), *of_results.values(), *of_doses.values()], key=lambda alert: alert.key
    )
    # A field keeps its alert when it moves from a stand-in to its plan.
    Alert.objects.bulk_create(alerts, update_conflicts=True, unique_fields=["key"], update_fields=["plan"])
    still = [f"field:{pk}" for one in standings for pk in _failed_fields(one, one.points)]
    still += [point.key for one in standings for point in one.points if point.is_failure]
    plans, kinds = [one.evidence.plan for one in standings], (Alert.Kind.FIELD, Alert.Kind.DOSE)
    Alert.objects.filter(plan__in=plans, kind__in=kinds, mail=None).exclude(key__in=still).delete()


def alert_on_incident(incident: Incident) -> None:
    """Once, and again only if it reaches action level or is reopened. One that lapses unsent is dropped."""
    if incident.state == State.LAPSED:
        Alert.objects.filter(key__startswith=f"incident:{incident.pk}:", mail=None).delete()
    if not incident.is_open:
        return
    signatures = incident.entries.exclude(signature=None).count()
    text = f"{incident.machine}: {incident.title}."
    text += " It is at action level." if incident.is_action else ""
    text += " It has been reopened." if signatures else ""
    key = f"incident:{incident.pk}:{signatures}:{incident.is_action}"
    _raise(Alert(key=key, kind=Alert.Kind.INCIDENT, text=text, page=incident.get_absolute_url()))


def alert_on_machine_tests(results: Sequence[Result]) -> None:
    """Of recent failures that open no incident. One that is taken back unsent is dropped."""
    for one in results:
        if not one.is_failed or one.series.part:
            continue
        key = f"machine_test:{one.first_pk}"
        if not one.counts:
            Alert.objects.filter(key=key, mail=None).delete()
        elif timezone.now() - one.taken_at < IS_NEWS_FOR:
            text = f"{one.machine}, {one.name}: {one.summary}"
            _raise(Alert(key=key, kind=Alert.Kind.TEST, text=text, page=one.get_absolute_url()))


def alert_on_model(version: ModelVersion, key: str, words: str) -> None:
    text = f"Model {version.pk} {words}"
    _raise(Alert(key=key, kind=Alert.Kind.MODEL, text=text, page=version.get_absolute_url()))


def _run_alert(run: Run, key: str, words: str) -> Alert:
    text = (
        f"Run {run.pk} ({run.get_trigger_display()}), begun on {clinic().time_text(run.started_at)}, {words}."
    )
    return Alert(key=f"{key}:{run.pk}", kind=Alert.Kind.RUN, text=text, page=run.get_absolute_url())


def alert_on_failed_run(run: Run) -> None:
    if run.problems:
        _raise(_run_alert(run, "run", "failed"))


def alert_on_stuck_runs_and_silent_linacs() -> None:
    """These two faults send no signal, so the scheduler looks for them at each tick."""
    running = list(Run.objects.filter(finished_at=None))
    stuck = [run for run in running if clock.age(run.started_at) > RUN_TOO_LONG]
    _raise(*(_run_alert(run, "stuck", "has still not finished") for run in stuck))
    if len(stuck) < len(running):
        return  # logs are coming in
    for linac in Completeness().linacs:
        machine, last_at = linac.machine, linac.newest_log_at
        if not (linac.is_silent and linac.expected_day):
            continue
        # A machine that was only just added is not silent until its folder has been read.
        if last_at or Folder.objects.filter(machine=machine, watched=True, read_at__isnull=False).exists():
            _raise(
                Alert(
                    key=f"silent:{machine.pk}:{last_at and last_at.timestamp()}",
                    kind=Alert.Kind.LINAC,
                    text=f"{machine} is silent: no log {f'since {clinic().time_text(last_at)}' if last_at else 'yet'}.",
                    page=machine.get_absolute_url(),
                )
            )
