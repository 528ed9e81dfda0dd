from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from django.db.models import Case, Exists, Func, OuterRef, Q, QuerySet, TextField, Value, When

from apps.imaging.models import Patient
from apps.measurements.models import (
    ABSOLUTE,
    COURSE_IN_DOUBT,
    Attachment,
    Comparison,
    Image,
    Measurement,
    Normalisation,
    PointDose,
    ResultVerdict,
    Sheet,
)
from apps.plans.models import Plan
from ml_engine.criteria import Criteria
from ml_engine.identifiers import unpadded

AnyResult = TypeVar("AnyResult", Measurement, PointDose)

INCOMPLETE = Q(normalisation="") | Q(cutoff_percent=None) | Q(device="") | Q(measured_at=None)
FAILING_VERDICTS = (ResultVerdict.ACTION, ResultVerdict.TOLERANCE, ResultVerdict.LOW)


def current() -> QuerySet[Measurement]:
    """Every attempt that has not been corrected or withdrawn."""
    # As a join on superseded_by, PostgreSQL expects one row and picks slow plans.
    corrected = Measurement.objects.filter(supersedes=OuterRef("pk"))
    return Measurement.objects.filter(~Exists(corrected), withdrawn=False)


def _in_time_order(rows: QuerySet[Measurement]) -> QuerySet[Measurement]:
    """Sort oldest first. Where the order is unknown the worse goes last, so the last row hides no failure."""
    harmless = Q(measured_at=None, verdict=ResultVerdict.NOT_JUDGED)
    return rows.order_by(Case(When(harmless, then=0), default=1), "measured_at", "-pass_rate", "id")


def current_results(plan_ids: Iterable[int]) -> QuerySet[Measurement]:
    """The plans' attempts, oldest first."""
    return _in_time_order(current().filter(plan_id__in=plan_ids).select_related("beam"))


def comparable_results(criteria: Iterable[Criteria]) -> QuerySet[Measurement]:
    """Complete results at exactly these criteria, each of a known beam or a whole plan, oldest first."""
    wanted = Q(pk=None)
    for one in criteria:
        wanted |= Q(
            dose_percent=one.dose_percent,
            distance_mm=one.distance_mm,
            cutoff_percent=one.cutoff_percent,
            normalisation=Normalisation.LOCAL if one.local else Normalisation.GLOBAL,
        )
    linked = Q(beam__isnull=False) | Q(field_name="", plan__isnull=False)
    return _in_time_order(current().filter(wanted, linked, ABSOLUTE).exclude(INCOMPLETE))


def unlinked() -> QuerySet[Measurement]:
    """Results whose plan, or whose beam within a DICOM plan, is not known."""
    lacks_beam = Q(beam=None, plan__original__isnull=False) & ~Q(field_name="")
    return current().filter(Q(plan=None) | lacks_beam | COURSE_IN_DOUBT)


def _unpadded(column: str) -> Func:
    """Spreadsheets drop an ID's leading zeros."""
    return Func(column, Value("0"), function="ltrim", output_field=TextField())


def plans_of_patients(patient_keys: Iterable[str]) -> QuerySet[Plan]:
    """These patients' plans, ignoring leading zeros in their IDs."""
    wanted = {unpadded(key) for key in patient_keys if key}
    patients = Patient.objects.alias(bare=_unpadded("key")).filter(bare__in=wanted)
    return Plan.objects.filter(patient__in=patients, merged_into=None)


def _naming_no_plan(rows: QuerySet[Measurement], patient_keys: Iterable[str]) -> QuerySet[Measurement]:
    rows = rows.filter(plan=None).exclude(patient_key="").alias(bare=_unpadded("patient_key"))
    return rows.filter(bare__in={unpadded(key) for key in patient_keys})


def unlinked_of_patients(patient_keys: Iterable[str]) -> QuerySet[Measurement]:
    """Results that may belong to any plan of these patients, so a failure among them must be seen."""
    return _in_time_order(_naming_no_plan(current(), patient_keys))


def superseded_failures() -> QuerySet[Measurement]:
    """Failed results that were corrected or withdrawn."""
    failed = Measurement.objects.filter(
        verdict__in=FAILING_VERDICTS, withdrawn=False, superseded_by__isnull=False
    )
    return failed.select_related("superseded_by").order_by("pk")


def superseded_failures_of_patients(patient_keys: Iterable[str]) -> QuerySet[Measurement]:
    """These patients' failed results without a plan that were corrected or withdrawn."""
    return _naming_no_plan(superseded_failures(), patient_keys)


def undecided_sheets() -> QuerySet[Sheet]:
    """Imports with rows that wait for a person to say whether they replace stored results, oldest first."""
    return Sheet.objects.filter(undone_at=None).exclude(held_keys=[]).order_by("pk")


def unpaired_images() -> QuerySet[Image]:
    """Images that are in no finished comparison."""
    done = Comparison.objects.exclude(maps=None)
    return Image.objects.filter(
        ~Exists(done.filter(measured=OuterRef("original"))),
        ~Exists(done.filter(predicted=OuterRef("original"))),
    )


def history(result: AnyResult) -> list[AnyResult]:
    """Every version of a result, through all its corrections, oldest first."""
    while result.supersedes:
        result = result.supersedes
    versions = [result]
    while hasattr(versions[-1], "superseded_by"):
        versions.append(versions[-1].superseded_by)
    return versions


def attachments(versions: Sequence[AnyResult]) -> QuerySet[Attachment]:
    """The files attached to any of these versions of one result, withdrawn ones included."""
    column = "point_dose" if isinstance(versions[0], PointDose) else "measurement"
    found = Attachment.objects.filter(**{f"{column}__in": versions})
    return found.select_related("original", "attached_by", "withdrawn_by")


def point_doses() -> QuerySet[PointDose]:
    """Every chamber dose that has not been corrected or withdrawn, oldest first."""
    corrected = PointDose.objects.filter(supersedes=OuterRef("pk"))
    return PointDose.objects.filter(~Exists(corrected), withdrawn=False).order_by("measured_at", "pk")


def about_plans(rows: QuerySet[PointDose], plan_ids: Sequence[int]) -> QuerySet[PointDose]:
    """Those entered on these plans, on their verification plans, or on the stand-ins of either."""
    first, *others = (
        Plan.objects.filter(**{f"{path}__in": plan_ids}).order_by().values("pk")
        for path in ("pk", "merged_into", "verifies", "merged_into__verifies")
    )
    return rows.filter(plan__in=first.union(*others)).select_related("beam", "plan__merged_into")


def plan_point_doses(plan_id: int) -> QuerySet[PointDose]:
    """The chamber doses that a plan's page and its report list."""
    return about_plans(point_doses(), [plan_id])


def candidate_plans(measurements: Iterable[Measurement]) -> dict[int, list[Plan]]:
    """By result id, the plans of its patient, which a person may link it to."""
    wanted = {row.pk: row.patient_key for row in measurements}
    plans = defaultdict(list)
    for plan in plans_of_patients(wanted.values()).select_related("patient", "machine"):
        plans[unpadded(plan.patient_identifier)].append(plan)
    return {pk: plans[unpadded(key)] if key else [] for pk, key in wanted.items()}
