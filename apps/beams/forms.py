from collections.abc import Sequence
from typing import Any

from django import forms
from django.db.models import Count, Q

from apps.beams.evidence import measured_sets
from apps.beams.services import MAX_PLANS
from apps.core.forms import ProseField
from apps.machines.models import Machine, mlc_choices
from apps.plans.models import Plan
from apps.scans.models import ScanSet
from ml_engine.beams.model import Calibration, nominal_mv
from ml_engine.commissioning.inputs import FitInputs, WedgeFactor, energy_key
from ml_engine.errors import InputError
from ml_engine.patient.calibration import MAX_TABLE_CHARACTERS, CtCalibration

SETS_OFFERED = 30
MAX_WEDGES = 10


def _number(label: str, low: float, high: float, help_text: str = "", **options: Any) -> forms.FloatField:
    return forms.FloatField(label=label, min_value=low, max_value=high, help_text=help_text, **options)


class _SetsField(forms.ModelMultipleChoiceField):
    widget = forms.CheckboxSelectMultiple

    def label_from_instance(self, scan_set: Any) -> str:
        return f"{scan_set} ({scan_set.machine or 'no linac'}, {scan_set.dated}, {scan_set.scans} scans)"


class FitForm(forms.Form):
    """Every initial value is a suggestion."""

    machine = forms.ModelChoiceField(Machine.objects.filter(in_service=True), label="Linac")
    energy = forms.CharField(max_length=20, help_text="As plans have it, such as 6X or 10FFF.")
    mlc = forms.ChoiceField(
        label="MLC", choices=lambda: {"": "The linac's own", **mlc_choices()}.items(), required=False
    )
    scan_sets = _SetsField(
        ScanSet.objects.none(),
        help_text="Their scans of this energy are used as corrected and prepared, with their output factors.",
    )
    cgy_per_mu = _number("Dose (cGy/MU)", 0.4, 2, "On the axis of a 100 × 100 mm field in water.")
    calibration_ssd_mm = _number("SSD (mm)", 700, 1200)
    calibration_depth_mm = _number("Depth (mm)", 5, 300, "Empty: that of the maximum.", required=False)
    transmission_percent = _number(
        "Leaf transmission (%)", 0.1, 10, "Empty: a typical value.", required=False
    )
    gap_mm = _number("Leaf gap (mm)", -2, 4, "Empty: a typical value. You can tune it later.", required=False)
    wedges = ProseField(
        required=False,
        help_text="One on each line: its ID in plans (or “motorised”), its angle and its factor, as in "
        "“W30, 30, 0.62”. The factor is for 100 × 100 mm, 100 mm deep, at the SSD of the wedge's scans.",
    )
    held_out_mm = forms.CharField(
        label="Field sizes to hold out (mm)",
        required=False,
        max_length=200,
        help_text="Sides of square fields, such as “70 200”. Empty: about every third size.",
    )
    by_leaves = forms.BooleanField(label="The leaves, and not the jaws, shaped the fields", required=False)
    insist = forms.BooleanField(label="Use the output factors even if they look implausible", required=False)

    def __init__(self, suggested: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(
            initial={name: (lambda value=value: value) for name, value in suggested.items()}, **kwargs
        )
        offered = measured_sets()
        if machine := suggested.get("machine"):
            offered = offered.filter(Q(machine=machine) | Q(machine=None))
        ids = [*offered.values_list("pk", flat=True)[:SETS_OFFERED], *suggested.get("scan_sets", ())]
        count = Count("files__scans", filter=Q(files__scans__current=True))
        sets = measured_sets().filter(pk__in=ids).select_related("machine").annotate(scans=count)
        self.fields["scan_sets"].queryset = sets.order_by("-pk")  # type: ignore[attr-defined]

    def clean_energy(self) -> str:
        try:
            nominal_mv(energy := energy_key(self.cleaned_data["energy"]))
        except InputError as error:
            raise forms.ValidationError("Give a photon energy of 4 to 25 MV, such as 6X or 10FFF.") from error
        return energy

    def clean_wedges(self) -> tuple[WedgeFactor, ...]:
        lines = [line for line in self.cleaned_data["wedges"].splitlines() if line.strip()]
        if len(lines) > MAX_WEDGES:
            raise forms.ValidationError(f"A beam takes at most {MAX_WEDGES} wedges.")
        try:
            return tuple(map(WedgeFactor.parse, lines))
        except InputError as error:
            raise forms.ValidationError(f"{error}.") from error

    def clean_held_out_mm(self) -> tuple[float, ...] | None:
        side = forms.FloatField(min_value=20, max_value=400)
        return tuple(map(side.clean, self.cleaned_data["held_out_mm"].replace(",", " ").split())) or None

    def clean(self) -> dict[str, Any]:
        said = self.cleaned_data
        if said.get("machine") and not (said.get("mlc") or said["machine"].mlc):
            self.add_error("mlc", f"{said['machine']} has no MLC on record, so choose it here.")
        return said

    @property
    def inputs(self) -> FitInputs:
        said = self.cleaned_data
        return FitInputs(
            name=f"{said['machine']} {said['energy']}",
            energy=said["energy"],
            mlc=said["mlc"] or said["machine"].mlc,
            by_leaves=said["by_leaves"],
            calibration=Calibration(
                gy_per_mu=said["cgy_per_mu"] / 100,
                depth_mm=said["calibration_depth_mm"],
                ssd_mm=said["calibration_ssd_mm"],
                field_mm=100,
            ),
            transmission=said["transmission_percent"] and said["transmission_percent"] / 100,
            gap_mm=said["gap_mm"],
            wedges=said["wedges"],
            held_out_mm=said["held_out_mm"],
        )


class TuningForm(forms.Form):
    """A row for each plan on offer: a box to use its planned dose, and a measured dose to use instead."""

    def __init__(self, plans: Sequence[Plan], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plans = plans
        for plan in plans:
            self.fields[f"planned_{plan.pk}"] = forms.BooleanField(
                required=False,
                disabled=not plan.planned_dose_id,
                widget=forms.CheckboxInput({"aria-label": f"Use the planned dose of {plan}"}),
            )
            self.fields[f"measured_{plan.pk}"] = forms.FloatField(
                required=False,
                min_value=0.05,
                max_value=50,
                widget=forms.NumberInput({"aria-label": f"Measured dose of {plan} (Gy)"}),
            )

    def rows(self) -> list[tuple[Plan, forms.BoundField, forms.BoundField]]:
        return [(plan, self[f"planned_{plan.pk}"], self[f"measured_{plan.pk}"]) for plan in self.plans]

    def clean(self) -> dict[str, Any]:
        said = self.cleaned_data
        planned = [plan for plan in self.plans if said.get(f"planned_{plan.pk}")]
        measured = {plan: dose_gy for plan in self.plans if (dose_gy := said.get(f"measured_{plan.pk}"))}
        if planned and measured:
            raise forms.ValidationError("Tune on planned doses or on measured ones, and not on both at once.")
        if not self.errors and not 0 < len(planned or measured) <= MAX_PLANS:
            raise forms.ValidationError(f"Tick 1 to {MAX_PLANS} plans, or give their measured doses.")
        return said | {"plans": planned or list(measured), "measured_gy": list(measured.values())}


class CtTableForm(forms.Form):
    scanner = forms.CharField(
        max_length=300,
        required=False,
        widget=forms.TextInput({"list": "scanners", "autocomplete": "off"}),
        help_text="As its CTs name it; the list offers those that have arrived. Empty: any other scanner.",
    )
    kvp = forms.IntegerField(
        label="Tube voltage (kV)",
        min_value=60,
        max_value=160,
        required=False,
        help_text="Empty: any voltage.",
    )
    curve = forms.CharField(
        label="Table",
        max_length=MAX_TABLE_CHARACTERS,
        widget=forms.Textarea({"rows": 12}),
        help_text="A row for each insert: its CT number in HU, then its electron density relative to water. "
        "You can paste two columns from a spreadsheet.",
    )
    reason = ProseField(help_text="Where the numbers come from, or why they change.")

    def clean_curve(self) -> CtCalibration:
        try:
            return CtCalibration.parse(self.cleaned_data["curve"], "")
        except InputError as error:
            raise forms.ValidationError(str(error)) from error
