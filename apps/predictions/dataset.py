"""The clinic's measured results, as examples to learn from."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from django.db.models import Count, F, Min, Q, QuerySet
from django.db.models.functions import Lower

from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Field as Delivered
from apps.measurements import selectors as measurements
from apps.measurements.models import ABSOLUTE, Measurement, Normalisation
from apps.plans.models import Beam, Plan
from apps.predictions import inputs
from apps.predictions.audit_sample import sampling_weights
from ml_engine.criteria import STANDARD, Criteria
from ml_engine.gpr.examples import Example, ExampleField

MAX_FIELDS = 10_000  # only the latest are used, since a machine changes over the years
SAME_SESSION = timedelta(hours=24)


def at_criteria(criteria: Criteria) -> Q:
    return Q(dose_percent=criteria.dose_percent, distance_mm=criteria.distance_mm)


def ever_usable() -> QuerySet[Measurement]:
    """Complete results of a known plan, at criteria that the network predicts, even if corrected since."""
    standard = Q(*map(at_criteria, STANDARD), _connector=Q.OR)
    rows = Measurement.objects.filter(
        standard, ABSOLUTE, normalisation=Normalisation.GLOBAL, cutoff_percent=10
    )
    return rows.filter(plan__isnull=False, withdrawn=False).exclude(measurements.INCOMPLETE)


def usable() -> QuerySet[Measurement]:
    """The current results that a model can learn from."""
    return ever_usable() & measurements.current()


def patients(device: str, label: str) -> int:
    """How many patients have a usable result on this device at these criteria."""
    rows = usable().filter(at_criteria(Criteria.from_label(label)), device__iexact=device)
    return rows.aggregate(count=Count("plan__patient", distinct=True))["count"]


def available() -> list[dict[str, Any]]:
    """What there is to learn from, by device and criteria, the most first."""
    rows = (
        usable()
        .annotate(named=Lower("device"))
        .values("named", "dose_percent", "distance_mm")
        .annotate(
            device_name=Min("device"),
            results=Count("pk"),
            patients=Count("plan__patient", distinct=True),
            failed_plans=Count("plan", distinct=True, filter=Q(pass_rate__lt=F("tolerance_percent"))),
        )
        .order_by("-patients", "named", "-dose_percent", "distance_mm")
    )
    return [row | {"criteria": Criteria(row["dose_percent"], row["distance_mm"]).label} for row in rows]


def examples(device: str, until: datetime) -> list[Example]:
    """The training examples, oldest first. Of several attempts the worst counts, so no failure is lost."""
    attempts: dict[tuple[int, int | str], list[Measurement]] = defaultdict(list)
    latest = usable().filter(device__iexact=device, recorded_at__lte=until).order_by("-measured_at", "-id")
    for row in latest[: 8 * MAX_FIELDS]:
        attempts[row.plan_id or 0, row.beam_id or row.field_name.casefold()].append(row)
    plans = Plan.objects.filter(pk__in={plan_id for plan_id, _ in attempts}, patient__isnull=False).in_bulk()
    beams: dict[int, dict[int | str, ExampleField]] = defaultdict(dict)
    figures = inputs.dose_figures(plans)
    for beam in Beam.objects.filter(plan__in=plans).defer("signature"):
        plan_id = beam.plan_id
        beams[plan_id][beam.pk] = inputs.of_beam(beam, plans[plan_id].machine_id, figures.get(plan_id))
    logs, weights = _logs(list(plans), until), sampling_weights(list(plans.values()))

    chosen, count = [], 0
    for (plan_id, slot), rows in attempts.items():
        if not (plan := plans.get(plan_id)) or (plan.incomplete and not slot):
            continue
        slots = [slot] if slot else sorted(beams[plan_id] or logs[plan_id])
        worst_at = min(rows, key=lambda row: row.pass_rate).measured_at
        assert worst_at
        nearest = [
            min(logs[plan_id].get(one, ()), key=lambda log: abs(log[0] - worst_at), default=None)
            for one in slots
        ]
        if count < MAX_FIELDS and slots:
            chosen.append((plan, slots, rows, worst_at, nearest))
            count += len(slots)
    wanted = [log[1] for *_, nearest in chosen for log in nearest if log]
    stored = Delivered.objects.select_related("detail").defer("detail__signature", "detail__leaf_errors")
    delivered = {
        pk: inputs.of_delivery(one, figures.get(one.plan_id)) for pk, one in stored.in_bulk(wanted).items()
    }

    found = []
    for plan, slots, rows, worst_at, nearest in chosen:
        logged = [delivered[log[1]] for log in nearest if log]
        planned = (
            list(map(_as_planned, logged)) if plan.is_stand_in else [beams[plan.pk].get(one) for one in slots]
        )
        scorable = tuple(one for one in planned if one and one.stored)
        if len(scorable) == len(slots):
            # Only the log of the measurement itself can explain its result.
            is_own = all(log and abs(log[0] - worst_at) <= SAME_SESSION for log in nearest)
            first_at = min(row.measured_at for row in rows if row.measured_at)
            own = tuple(logged) if is_own else ()
            found.append(
                Example(
                    str(plan.patient_id),
                    str(plan.pk),
                    first_at,
                    _lowest(rows),
                    scorable,
                    own,
                    weights.get(plan.pk, 1),
                )
            )
    return found[::-1]


def _lowest(rows: list[Measurement]) -> dict[str, float]:
    ordered = sorted(rows, key=lambda row: -row.pass_rate)
    return {Criteria(row.dose_percent, row.distance_mm).label: row.pass_rate for row in ordered}


def _logs(plan_ids: list[int], until: datetime) -> dict[int, dict[int | str, list[tuple[datetime, int]]]]:
    """When each field was delivered, by plan and then by beam, or by name where there is no RT Plan."""
    rows = deliveries.fields().filter(
        plan__in=plan_ids, log__stored_at__lte=until, planned_mu__isnull=False, detail__not_scorable=""
    )
    found: dict[int, dict[int | str, list[tuple[datetime, int]]]] = defaultdict(lambda: defaultdict(list))
    for plan_id, beam_id, name, at, pk in rows.values_list(
        "plan_id", "beam_id", "name", "delivered_at", "pk"
    ):
        found[plan_id][beam_id or name.casefold()].append((at, pk))
    return found


def _as_planned(field: ExampleField) -> ExampleField:
    """A delivered field without its delivery errors, to stand for a plan that has no RT Plan file."""
    before = replace(maps := field.input(), error=np.zeros_like(maps.error))
    metrics = {key: value for key, value in field.metrics.items() if key not in inputs.DELIVERY_METRICS}
    return replace(field, stored=before.to_bytes(), metrics=metrics)
