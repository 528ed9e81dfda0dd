"""Which column holds what: the vendors' layouts, and a guess from common names for any other sheet."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ml_engine.formats.results import cells

COLUMNS = {
    "patient_identifier": "Patient ID",
    "plan_name": "Plan name",
    "plan_uid": "Plan UID",
    "field_name": "Field",
    "date": "Date",
    "time": "Time",
    "criteria": "Criteria, as 3%/2 mm",
    "dose_percent": "Dose criterion",
    "distance_mm": "Distance criterion",
    "cutoff_percent": "Low-dose cut-off",
    "normalisation": "Global or local",
    "relative": "Absolute or relative",
    "with_uncertainty": "Measurement uncertainty",
    "device": "Device",
    "comment": "Comment",
}


def header_key(name: str) -> str:
    """A column's name without case, spaces or brackets. % stays: "Pass" is a count, and "Pass (%)" a rate."""
    return re.sub(r"[^\w%.]|_", "", cells.plain(name)).strip(".")


@dataclass(frozen=True)
class Layout:
    """Which of a sheet's columns holds what, and what a person has stated for the rest."""

    name: str
    rates: tuple[str, ...]  # several when each criteria has a column of its own
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the first filled one counts
    vendor: bool = False

    # What a person states, for the rows that do not say.
    device: str = ""
    dose_percent: float | None = None
    distance_mm: float | None = None
    cutoff_percent: float | None = None
    normalisation: str = ""
    date_order: str = ""
    fractions: bool = False  # in a column with no number above 1, 0.95 means 95%
    fill_down: bool = False  # a row with no patient ID takes its blank cells from the row above
    relative: bool = False
    with_uncertainty: bool = False

    def with_leniencies(self, header: Collection[str]) -> "Layout":
        """Add the columns that mark a lenient analysis, unless a person has mapped them or left them out.

        A mapping that overlooked one would let such an analysis pass a plan.
        """
        return replace(self, columns=_present(_LENIENCIES, header) | dict(self.columns))


def _columns(**headers: str) -> dict[str, tuple[str, ...]]:
    return {name: tuple(map(header_key, text.split("|"))) for name, text in headers.items()}


def _vendor(name: str, rate: str, **headers: str) -> Layout:
    return Layout(name, (header_key(rate),), _columns(**headers), vendor=True, device=name)


VENDORS = (
    _vendor(
        "Varian Portal Dosimetry",
        "Gamma Pass Rate(%)",
        patient_identifier="patient",
        plan_name="plan",
        field_name="field id",
        date="date",
        dose_percent="DD(%)",
        distance_mm="DTA(mm)",
        cutoff_percent="Threshold(%)",
    ),
    _vendor(
        "SNC Patient",
        "Pass (%)",
        patient_identifier="Patient ID",
        plan_name="Plan ID|Plan Name",
        plan_uid="Verified Plan UID",
        date="QA Date",
        dose_percent="Difference (%)",
        distance_mm="Distance (mm)",
        cutoff_percent="Threshold (%)",
        normalisation="Use Global (%)|Use VanDyk",
        method="Summary Type",
        comment="Notes",
    ),
    _vendor(
        "Delta4",
        "Gamma-Index",
        patient_identifier="Patient ID",
        plan_name="Plan Name",
        date="Meas Date",
        dose_percent="Gamma Dose Criteria",
        distance_mm="Gamma Dist Criteria",
        cutoff_percent="Threshold",
    ),
    _vendor(
        "PTW VeriSoft",
        "Pass Rate",
        patient_identifier="Patient ID",
        date="Date",
        dose_percent="Gamma Dose",
        distance_mm="Gamma Dist.",
        cutoff_percent="Threshold",
        normalisation="Gamma Dose Info",
        comment="Comment",
    ),
    _vendor(
        "IBA myQA",
        "PassingValue",
        patient_identifier="PatientId",
        plan_name="ProjectId",
        date="MeasuredAt",
        dose_percent="DeltaDoseRatio",
        distance_mm="DeltaDistance",
        cutoff_percent="Threshold",
        normalisation="DoseError",
        method="AnalysisMethod",
    ),
)

_COMMON_RATES = _columns(
    rate="Passing (%)|Pass rate|Pass rate (%)|Passing rate|Passing rate (%)|GPR|GPR (%)|Pass (%)"
    "|Gamma pass rate|Gamma pass rate (%)|Gamma passing rate|Gamma passing rate (%)"
)["rate"]
# "Tolerance 3%/2mm" holds 95 for a plan that nobody measured.
_NOT_MEASURED = re.compile(r"limit|toleran|(?<!fr)action|predict|expect|(mean|max)\.?gamma|gamma(mean|max)")
_COMMON = _columns(
    patient_identifier="Patient ID|Patient identifier|MRN|Patient",
    plan_name="Plan ID|Plan|Plan name|Plan label",
    plan_uid="Plan UID",
    field_name="Field ID|Field|Field name|Beam|Beam ID|Beam name|Arc",
    date="Measured|Measured at|Measurement date|QA date|Date",
    time="Time",
    criteria="Criteria|Gamma criteria",
    dose_percent="Dose (%)|Dose percent|DD|DD (%)|Dose difference (%)|Dose criterion",
    distance_mm="Distance (mm)|DTA (mm)|DTA (cm)|DTA|Distance criterion",
    cutoff_percent="Cut-off (%)|Cut-off|Cutoff percent|Threshold (%)|Threshold",
    normalisation="Normalisation|Normalization|Global or local|Global/local|Global|Local",
    device="Device|Detector",
    comment="Comment|Comments|Notes",
)
_LENIENCIES = _columns(
    relative="Dose type|Comparison type|Dose mode|Absolute or relative|Absolute/relative|Relative/absolute"
    "|Abs/rel|Rel/abs|Abs./rel.|AD/RD|Relative|Relative dose",
    with_uncertainty="Meas uncertainty|Meas. uncertainty|Measurement uncertainty|Apply measurement uncertainty",
)


def _present(columns: Mapping[str, tuple[str, ...]], header: Collection[str]) -> dict[str, tuple[str, ...]]:
    found = {name: tuple(key for key in keys if key in header) for name, keys in columns.items()}
    return {name: keys for name, keys in found.items() if keys}


def recognise(header: Collection[str]) -> Layout:
    """The layout for these header keys. With no ``rates``, a person must map the columns."""
    common = {name: keys[:1] for name, keys in _present(_COMMON, header).items()}
    for layout in VENDORS:
        marks = (*layout.rates, *layout.columns["dose_percent"], *layout.columns["distance_mm"])
        if all(mark in header for mark in marks):
            # Clinics add columns to an export. Missing a field's name would pass its result off as the plan's.
            added = common.keys() - {"criteria", "time"}
            columns = {name: common[name] for name in sorted(added)} | _present(layout.columns, header)
            return replace(layout, columns=columns).with_leniencies(header)
    by_criteria = [key for key in header if cells.criteria(key) and not _NOT_MEASURED.search(key)]
    rates = by_criteria or [key for key in _COMMON_RATES if key in header][:1]
    return Layout("Own sheet", tuple(rates), common).with_leniencies(header)
