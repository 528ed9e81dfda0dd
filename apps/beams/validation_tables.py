"""The tables of a beam's validation, for its page and its PDF."""

from apps.beams.cards import TunedOn
from apps.beams.evidence import BeamEvidence, OtherScans
from apps.core.templatetags.ui import number
from apps.plans.models import Plan
from apps.registry.kinds import Link, Marked, PatientLink, Table
from ml_engine.commissioning.results import CRITERIA, Figure, Validation, amount_text, field_text

_CURVE_FIGURES = [figure for figure in CRITERIA if figure != "output_percent"]


def _judged(figure: Figure, value: float | None) -> str | Marked:
    text = amount_text(figure, value)
    return Marked(text, "warn", "outside") if (value or 0) > CRITERIA[figure].tolerance else text


def summary(validation: Validation) -> Table:
    rows = []
    for figure, criterion in CRITERIA.items():
        errors = validation.errors(figure)
        within = sum(error <= criterion.tolerance for error in errors)
        rows.append(
            [
                criterion.name,
                amount_text(figure, criterion.tolerance),
                *(_judged(figure, validation.worst(figure, held_out=one)) for one in (False, True)),
                f"{within} of {len(errors)}" if errors else Marked("Not measured", "unknown"),
            ]
        )
    return Table(
        "Calculated against measured, by MPPG 5.b",
        ["Worst difference", "Tolerance", "Fitted fields", "Held-out fields", "Within tolerance"],
        rows,
        "The fit never saw a held-out field, so those show how the beam does on the fields of a plan. "
        "Differences in dose are local, but the tail's is a share of the profile's maximum. "
        "The tolerances for the shoulder and the penumbra's width are the platform's own.",
    )


def details(evidence: BeamEvidence) -> list[Table]:
    """Those of the other tables that have any rows."""
    origin, validation = evidence.origin, evidence.validation
    services = [
        [event.machine, event.day.isoformat(), event.get_kind_display()] for event in evidence.services
    ]
    left_out = [[f"{one.scan} ({one.file})", one.reason] for one in origin.left_out]
    tables = [
        *([_tuning(origin.tuning)] if origin.tuning else []),
        _other_scans(evidence.other_scans),
        Table("Services since the scans were measured", ["Linac", "Day", "Kind"], services),
        _factors(validation),
        _curves(validation),
        Table("Scans left out", ["Scan", "Why"], left_out, is_detail=True),
    ]
    return [table for table in tables if table.rows]


def _factors(validation: Validation) -> Table:
    rows = [
        [
            field_text(one.field_mm),
            "Held out" if one.is_held_out else "Fitted",
            f"{one.measured:.3f}",
            f"{one.calculated:.3f}",
            _judged("output_percent", one.errors["output_percent"]),
        ]
        for one in validation.factors
    ]
    is_phantom_only = any(one.is_phantom_only for one in validation.factors)
    title = "Phantom scatter factors" if is_phantom_only else "Output factors"
    return Table(title, ["Field", "Use", "Measured", "Calculated", "Difference"], rows, is_detail=True)


def _curves(validation: Validation) -> Table:
    rows = [
        [
            one.label,
            "Held out" if one.is_held_out else "Fitted",
            *(_judged(figure, one.errors.get(figure)) for figure in _CURVE_FIGURES),
        ]
        for one in validation.curves
    ]
    header = ["Scan", "Use", *(CRITERIA[figure].name for figure in _CURVE_FIGURES)]
    return Table("Each curve's worst differences", header, rows, is_detail=True)


def _verdict(other: OtherScans) -> Marked:
    if not other.comparison:
        return Marked("Being compared", "info")
    if other.disagrees_in:
        return Marked("Disagrees", "bad", other.comparison.problem)
    if other.comparison.problem:
        return Marked("Not all compared", "unknown", other.comparison.problem)
    return Marked("Agrees", "good")


def _other_scans(others: list[OtherScans]) -> Table:
    rows = []
    for other in others:
        found = other.comparison.validation if other.comparison else Validation()
        if other.says_something or not other.comparison or other.comparison.problem:
            name = f"{other.scan_set} ({other.scan_set.machine}, {other.day})"
            worst = [_judged(figure, found.worst(figure)) for figure in CRITERIA]
            rows.append([Link(name, other.scan_set.get_absolute_url()), _verdict(other), *worst])
    return Table(
        "Against later scans, and those of linacs with the same MLC",
        ["Scan set", "Result", *(criterion.name for criterion in CRITERIA.values())],
        rows,
        "A set disagrees if it is outside a tolerance, and further out than the beam's own scans by a quarter of it.",
    )


def _tuning(tuning: TunedOn) -> Table:
    plans, result = Plan.objects.in_bulk(tuning.plans), tuning.result
    rows = [
        [
            PatientLink(f"Plan {pk}", plans[pk].get_absolute_url(), f"Plan {pk}"),
            f"Measured, {tuning.measured_gy[index]:g} Gy" if tuning.measured_gy else "Planned",
            *(number(value) for value in (dose.percent_per_mm, dose.before_percent, dose.after_percent)),
            number(dose.left_out_percent),
        ]
        for index, (pk, dose) in enumerate(zip(tuning.plans, result.doses, strict=True))
    ]
    return Table(
        f"The leaf gap, tuned from {result.before_mm:g} to {result.after_mm:g} mm",
        ["Plan", "Dose", "Change with the gap (%/mm)", "Before (%)", "After (%)", "Tuned on the others (%)"],
        rows,
        "Each difference is the calculation less the plan's dose. The last column is the fairer test.",
    )
