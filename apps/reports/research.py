"""The pseudonymised research table: a row for each beam of an RT Plan, repeated for each of its measured results.

No text that a person or a file supplied is written. Names become pseudonyms, and all else is a number or a fixed word.
"""

import hmac
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib.postgres.aggregates import BoolAnd, BoolOr
from django.db.models import Avg, Count, F, Max, Q
from django.db.models.functions import Abs
from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.core.exports import spreadsheet
from apps.deliveries.models import FieldVerdict
from apps.deliveries.selectors import fields
from apps.dose_checks.selectors import current_checks, current_doses
from apps.measurements import selectors as measurements
from apps.measurements.models import Measurement
from apps.plans.models import Beam, Plan
from apps.policy.selectors import machine_tests
from apps.predictions.models import RATE_COLUMNS, Prediction
from apps.reports.columns import COLUMNS
from apps.reports.models import Export, PseudonymKey
from ml_engine.progress import Progress

PLANS_AT_ONCE = 200
ENERGY = re.compile(r"\d{1,2}(\.\d)?(X|E|FFF|SRS)")  # a plan can give its beam mode any name
Cells = dict[str, Any]


class Pseudonyms:
    def __init__(self) -> None:
        self.secret = PseudonymKey.objects.get_or_create()[0].secret.encode()

    def of(self, kind: str, value: object) -> str | None:
        """A row is named by its number here, so that even the key does not lead to a patient ID."""
        if not value:
            return None
        return f"{kind}-{hmac.new(self.secret, f'{kind}:{value}'.encode(), 'sha256').hexdigest()[:16]}"


def _by(column: str, rows: Any) -> dict[int, Cells]:
    return defaultdict(dict, {row.pop(column): row for row in rows})


def _log_errors(plan_ids: list[int]) -> dict[int, Cells]:
    """By beam id."""
    rows = fields().filter(plan__in=plan_ids).order_by().values("beam")
    figures = rows.annotate(
        log_fields=Count("pk"),
        log_fields_tolerance=Count("pk", filter=Q(verdict=FieldVerdict.TOLERANCE)),
        log_fields_action=Count("pk", filter=Q(verdict=FieldVerdict.ACTION)),
        log_leaf_rms_mean_mm=Avg("leaf_rms_mm"),
        log_leaf_rms_max_mm=Max("leaf_rms_mm"),
        log_leaf_p95_max_mm=Max("leaf_p95_mm"),
        log_mu_error_max_percent=Max(Abs("mu_error_percent")),
        log_holds_mean=Avg("holds"),
    )
    return _by("beam", figures)


def _delivered_doses(plan_ids: list[int]) -> dict[int, Cells]:
    """By plan id."""
    rows = current_doses().filter(plan__in=plan_ids).exclude(target_percent=None).order_by().values("plan")
    figures = rows.annotate(
        delivered_fractions=Count("pk"),
        delivered_is_commissioned=BoolAnd("is_commissioned"),
        delivered_in_water=BoolOr("in_water"),
        delivered_target_mean_percent=Avg("target_percent"),
        delivered_target_max_percent=Max(Abs("target_percent")),
    )
    return _by("plan", figures)


class _Batch:
    """All that is known of some plans, read with a few queries."""

    def __init__(self, plan_ids: list[int], names: Pseudonyms) -> None:
        self.plan_ids, self.names = plan_ids, names
        self.tests = machine_tests(plan_ids)
        self.logs, self.delivered = _log_errors(plan_ids), _delivered_doses(plan_ids)
        self.checks = {one.plan_id: one for one in current_checks().filter(plan__in=plan_ids).defer(None)}
        predictions = Prediction.objects.filter(beam__plan__in=plan_ids).order_by("-version__simulated", "pk")
        predictions = predictions.annotate(is_simulated=F("version__simulated"))
        self.predictions = {one.beam_id: one for one in predictions}  # the last of each beam stays
        # Each of these is keyed by plan id and beam id, or None for the whole plan.
        self.results: dict[tuple[int | None, int | None], list[Measurement]] = defaultdict(list)
        for result in measurements.current_results(plan_ids):
            if result.beam_id or result.is_whole_plan:
                self.results[result.plan_id, result.beam_id].append(result)
        doses = measurements.about_plans(measurements.point_doses(), plan_ids)
        self.chamber = {(one.counts_for_id, one.beam_id): one.difference_percent for one in doses}

    def rows(self) -> Iterator[Cells]:
        beams = Beam.objects.filter(plan__in=self.plan_ids).select_related("plan__machine")
        places: Counter[int] = Counter()
        for beam in beams.defer("signature", "model_input"):
            places[beam.plan_id] += 1
            cells = {
                **self._planned(beam),
                "beam": places[beam.plan_id],
                "log_fields": 0,
                **self.logs[beam.pk],
                **self._checked(beam),
                **self.delivered[beam.plan_id],
                **self._predicted(beam),
                "chamber_beam_percent": self.chamber.get((beam.plan_id, beam.pk)),
                "chamber_plan_percent": self.chamber.get((beam.plan_id, None)),
            }
            for measured in list(self._measured(beam)) or [{}]:
                yield cells | measured

    def _planned(self, beam: Beam) -> Cells:
        plan = beam.plan
        return {
            "patient": self.names.of("patient", plan.patient_id),
            "plan": self.names.of("plan", plan.pk),
            "year": (plan.planned_on or timezone.localdate(plan.received_at)).year,
            "machine": self.names.of("machine", plan.machine_id),
            "mlc": plan.machine.mlc if plan.machine else None,
            "technique": beam.technique,
            "energy": beam.energy if ENERGY.fullmatch(beam.energy) else None,
            "fractions_planned": plan.fractions,
            "is_machine_test": plan.pk in self.tests,
            # Rounded, since exact MU would find the plan in a planning system.
            **{name: float(f"{value:.3g}") for name, value in beam.complexity.items()},
        }

    def _checked(self, beam: Beam) -> Cells:
        if not (check := self.checks.get(beam.plan_id)):
            return {}
        points = {one.number: one.difference_percent for one in check.result.beams}
        return {
            "check_verdict": check.verdict,
            "check_is_commissioned": check.is_commissioned,
            "check_target_percent": check.target_difference_percent,
            "check_gamma_percent": check.gamma_pass_rate,
            "check_gamma_criteria": check.gamma_criteria,
            "check_gap_sensitivity_percent": check.gap_sensitivity_percent,
            "check_beam_point_percent": points.get(beam.number),
        }

    def _predicted(self, beam: Beam) -> Cells:
        if not (prediction := self.predictions.get(beam.pk)):
            return {}
        return {
            "prediction_model": self.names.of("model", prediction.version_id),
            "prediction_is_simulated": prediction.is_simulated,
            **{f"predicted_{column}": getattr(prediction, column) for column in RATE_COLUMNS.values()},
        }

    def _measured(self, beam: Beam) -> Iterator[Cells]:
        attempts: Counter[object] = Counter()
        prediction = self.predictions.get(beam.pk)
        for result in (*self.results[beam.plan_id, beam.pk], *self.results[beam.plan_id, None]):
            attempts[series := (result.beam_id, result.criteria_text, result.device)] += 1
            measured_at = min(result.measured_at or result.recorded_at, result.recorded_at)
            yield {
                "predicted_before_measured": prediction and prediction.made_at <= measured_at,
                "measured_of": "beam" if result.beam_id else "plan",
                "measured_attempt": attempts[series],
                "measured_rate_percent": result.pass_rate,
                "measured_dose_percent": result.dose_percent,
                "measured_distance_mm": result.distance_mm,
                "measured_cutoff_percent": result.cutoff_percent,
                "measured_normalisation": result.normalisation,
                "measured_is_lenient": bool(result.leniencies),
                "measured_device": self.names.of("device", result.device),
                "measured_verdict": result.verdict,
            }


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    return round(value, 5) if isinstance(value, float) else value


def _rows(plan_ids: Sequence[int], names: Pseudonyms, progress: Progress) -> Iterator[list[Any]]:
    """In the order of the pseudonyms, so that a row's place does not tell when its plan arrived."""
    ordered = sorted(plan_ids, key=lambda pk: names.of("plan", pk) or "")
    yield list(COLUMNS)
    for start in range(0, len(ordered), PLANS_AT_ONCE):
        progress(start / len(ordered), f"Reading plan {start + 1:,} of {len(ordered):,}")
        batch = _Batch(ordered[start : start + PLANS_AT_ONCE], names)
        for cells in sorted(batch.rows(), key=lambda cells: cells["plan"]):
            yield [_cell(cells.get(name)) for name in COLUMNS]


def make(export: Export, progress: Progress) -> tuple[str, dict[str, bytes]]:
    """The table's summary, and its files by name."""
    plans = Plan.objects.filter(is_verification=False).exclude(original=None)
    plan_ids = list(plans.values_list("pk", flat=True))
    tables = {
        "research-table": _rows(plan_ids, Pseudonyms(), progress),
        "research-columns": [("column", "meaning"), *COLUMNS.items()],
    }
    files = {f"{stem}.csv": spreadsheet(rows, stem, "csv").content for stem, rows in tables.items()}
    return f"It holds {len(plan_ids):,} plan{pluralize(len(plan_ids))}.", files
