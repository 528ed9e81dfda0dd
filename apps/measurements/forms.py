from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.utils import timezone

from apps.core.forms import FilesField, ProseField, ReasonForm
from apps.measurements import services
from apps.measurements.models import Image, Measurement, Normalisation, PointDose
from apps.measurements.services import attaching
from apps.measurements.services.importing import ConflictChoice
from apps.plans.models import Beam, Plan
from ml_engine.errors import InputError
from ml_engine.formats import rtimage
from ml_engine.formats.results import Layout, ResultSheet
from ml_engine.formats.results.dates import ORDERS
from ml_engine.formats.results.layouts import COLUMNS
from ml_engine.formats.results.result import MAX_NAME_CHARACTERS
from ml_engine.formats.results.table import MAX_SHEET_BYTES

NOT_STATED = [("", "Not stated")]


@contextmanager
def whole_sentences(kind: type[Exception] = InputError) -> Iterator[None]:
    """Raise an InputError again as a sentence, since the engine's are clauses made to follow a file's name."""
    try:
        yield
    except InputError as error:
        text = str(error)
        raise kind(f"{text[:1].upper()}{text[1:]}{'' if text.endswith(('.', '?')) else '.'}") from error


def _name(label: str, **kwargs: Any) -> forms.CharField:
    return forms.CharField(label=label, max_length=MAX_NAME_CHARACTERS, **kwargs)


def _rate(label: str, **kwargs: Any) -> forms.FloatField:
    return forms.FloatField(label=label, min_value=0, max_value=100, **kwargs)


class BytesField(forms.FileField):
    """Cleans to the file's name and content, refusing a large one before it is read."""

    def __init__(self, max_bytes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_bytes = max_bytes

    def clean(self, data: Any, initial: Any = None) -> tuple[str, bytes]:
        file: UploadedFile = super().clean(data, initial)
        if (file.size or 0) > self.max_bytes:
            raise forms.ValidationError(f"The file is larger than {self.max_bytes // 2**20} MB.")
        return file.name or "", file.read()


class CriteriaForm(forms.Form):
    dose_percent = forms.FloatField(label="Dose criterion (%)")
    distance_mm = forms.FloatField(label="Distance criterion (mm)")
    cutoff_percent = forms.FloatField(label="Low-dose cut-off (%)")
    normalisation = forms.ChoiceField(label="Global or local", choices=NOT_STATED + Normalisation.choices)
    device = _name("Device")
    relative = forms.BooleanField(label="Relative dose", required=False)
    with_uncertainty = forms.BooleanField(label="Measurement uncertainty on", required=False)


class OccasionForm(forms.Form):
    measured_at = forms.DateTimeField(
        label="Measured at", widget=forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")
    )
    comment = ProseField(required=False)

    def clean_measured_at(self) -> datetime | None:
        with whole_sentences(forms.ValidationError):
            moment = self.cleaned_data["measured_at"]
            return moment and services.checked_time(moment, timezone.get_current_timezone())


class AttemptForm(OccasionForm, CriteriaForm):
    pass


class CorrectingForm(ReasonForm):
    """Starts from a stored result, and gives what the person changed."""

    def __init__(self, result: Measurement | PointDose, **kwargs: Any) -> None:
        super().__init__(initial=dict(vars(result)), **kwargs)
        if at := result.measured_at:  # the input has no seconds, and they are not to be corrected away
            self.initial["measured_at"] = at.replace(second=0, microsecond=0)

    @property
    def changes(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in self.changed_data if name != "reason"}


class EntryForm(AttemptForm):
    """One session's rates: the whole plan's, each field's, or both."""

    def __init__(self, plan: Plan, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields["measured_at"].initial = timezone.now
        self.beams: dict[str, Beam | None] = {f"rate_{beam.number}": beam for beam in plan.beams.all()}
        self.beams["rate_plan"] = None
        for name, beam in self.beams.items():
            label = f"Beam {beam.number} {beam.name}".strip() if beam else "Whole plan"
            self.fields[name] = _rate(f"{label}: passing (%)", required=False)
        if plan.is_stand_in:
            self.fields["rate_plan"].label = "Passing (%)"
            self.fields["field_name"] = _name("Field", required=False, help_text="Blank for the whole plan.")
        self.order_fields([*self.beams, "field_name"])

    def clean(self) -> dict[str, Any]:
        given = {name: self.cleaned_data.pop(name, None) for name in self.beams}
        self.rates = {name: rate for name, rate in given.items() if rate is not None}
        if not self.rates and not self.errors:
            raise forms.ValidationError("Enter at least one passing rate.")
        return self.cleaned_data


class CorrectionForm(CorrectingForm, AttemptForm):
    pass_rate = _rate("Passing (%)")
    patient_identifier = _name("Patient ID")
    plan_name = _name("Plan name")
    plan_uid = _name("Plan UID")
    field_name = _name("Field", help_text="Blank for the whole plan.")
    field_order = ["reason", "pass_rate"]

    def __init__(self, measurement: Measurement, **kwargs: Any) -> None:
        super().__init__(measurement, **kwargs)
        for name, field in self.fields.items():
            field.required = name in ("reason", "pass_rate", "dose_percent", "distance_mm")
        if measurement.source == Measurement.Source.PORTAL:
            for name in services.COMPUTED:
                del self.fields[name]


def _coordinate(axis: str, **kwargs: Any) -> forms.FloatField:
    return forms.FloatField(label=f"Point's {axis} (mm)", required=False, **kwargs)


class PointDoseForm(OccasionForm):
    measured_gy = forms.FloatField(label="Measured dose (Gy)")
    expected_gy = forms.FloatField(
        label="Expected dose (Gy)",
        help_text="The planning system's dose to the chamber in the phantom, for one fraction of the same beams.",
    )
    device = _name("Chamber")
    place = _name("Phantom and point", required=False)
    x_mm, y_mm = _coordinate("x"), _coordinate("y")
    z_mm = _coordinate("z", help_text="Optional. Give all three in this plan's DICOM coordinates, or none.")

    def __init__(self, plan: Plan, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields["measured_at"].initial = timezone.now
        self.fields["beam"] = forms.ModelChoiceField(
            plan.beams.all(), label="Delivered", required=False, empty_label="The whole plan"
        )
        self.order_fields(
            [
                "reason",
                "beam",
                "measured_gy",
                "expected_gy",
                "device",
                "measured_at",
                "place",
                "x_mm",
                "y_mm",
                "z_mm",
            ]
        )


class PointDoseCorrectionForm(CorrectingForm, PointDoseForm):
    def __init__(self, row: PointDose, **kwargs: Any) -> None:
        super().__init__(row, plan=row.plan, **kwargs)
        self.initial["beam"] = row.beam_id


class AttachmentForm(forms.Form):
    files = FilesField(label="Files to attach", help_text=attaching.LIMITS)  # type: ignore[assignment]


def _describe(plan: Plan, beam: Beam | None) -> str:
    received = f"{timezone.localtime(plan.received_at):%Y-%m-%d %H:%M}"
    about = f"{plan.patient}, {plan.label}, {plan.machine or 'no machine'}, received {received}"
    if plan.uid:  # a revised plan can share all the rest
        about += f", UID …{plan.uid[-12:]}"
    return f"{about}: {beam}, {beam.mu:.1f} MU" if beam else about


class LinkForm(forms.Form):
    def __init__(self, measurement: Measurement, plans: list[Plan], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.targets: dict[str, tuple[Plan, Beam | None]] = {}
        choices = []
        for plan in plans:
            beams: list[Beam | None] = [] if measurement.is_whole_plan else list(plan.beams.all())
            for beam in beams or [None]:
                key = f"{plan.pk}-{beam.pk if beam else ''}"
                self.targets[key] = plan, beam
                choices.append((key, _describe(plan, beam)))
        self.fields["target"] = forms.ChoiceField(
            label="It belongs to", choices=choices, widget=forms.RadioSelect
        )


class SheetForm(forms.Form):
    file = BytesField(
        MAX_SHEET_BYTES,
        label="CSV or xlsx file",
        help_text="From Portal Dosimetry, SNC Patient, Delta4, VeriSoft or myQA, or your own sheet. "
        "You see every row before anything is stored.",
    )


class LayoutForm(CriteriaForm):
    """What a sheet leaves unsaid and, unless it is a vendor's, which column is which."""

    date_order = forms.ChoiceField(label="Order of dates", choices=[*NOT_STATED, *ORDERS.items()])
    fractions = forms.BooleanField(label="0.95 means 95%")
    fill_down = forms.BooleanField(label="Blanks repeat the row above")

    def __init__(self, table: ResultSheet, layout: Layout, data: Any = None) -> None:
        layout = layout.with_leniencies(table.header)
        super().__init__(data, initial=vars(layout).copy())
        self.base, self.stated_names = layout, list(self.fields)
        if not layout.vendor:
            headers = list(table.header.items())
            self.fields["rates"] = forms.MultipleChoiceField(
                label="Passing rate (one or more)", choices=headers
            )
            for name, label in COLUMNS.items():
                self.fields[f"column_{name}"] = forms.ChoiceField(label=label, choices=[("", "—"), *headers])
                self.initial[f"column_{name}"] = next(iter(layout.columns.get(name, ())), "")
        for field in self.fields.values():
            field.required = False

    def stated(self) -> list[forms.BoundField]:
        return [self[name] for name in self.stated_names]

    def columns(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in self.stated_names]

    def layout(self) -> Layout:
        if not self.is_valid():
            return self.base
        data = self.cleaned_data
        layout = replace(self.base, **{name: data[name] for name in self.stated_names})
        if layout.vendor:
            return layout
        columns = {name: (key,) for name in COLUMNS if (key := data[f"column_{name}"])}
        left_out = dict.fromkeys(self.base.columns, ())
        return replace(layout, rates=tuple(data["rates"]), columns=left_out | columns)


class ChoiceForm(forms.Form):
    """Asks whether to replace stored results that a sheet differs from, or to keep both."""

    changed = forms.ChoiceField(
        label="This sheet differs from stored results",
        widget=forms.RadioSelect,
        choices=[
            ("replace", "It puts them right: replace the stored results"),
            ("keep", "These are other measurements: keep both"),
        ],
    )
    reason = ProseField(label="Reason for replacing them", required=False)

    def choice(self) -> ConflictChoice:
        self.is_valid()
        if self.cleaned_data.get("changed") != "replace":
            return ConflictChoice(keep_both=self.cleaned_data.get("changed") == "keep")
        if not (reason := self.cleaned_data.get("reason")):
            raise InputError("Nothing was stored. Give the reason for replacing the stored results.")
        return ConflictChoice(replace_because=reason)


class ComparisonForm(forms.Form):
    predicted = BytesField(rtimage.MAX_IMAGE_BYTES, label="Predicted image", help_text="A DICOM RT Image.")
    measured = BytesField(rtimage.MAX_IMAGE_BYTES, label="Measured image", help_text="In the same dose unit.")

    def __init__(self, plan: Plan | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if plan:
            self.fields["beam"] = forms.ModelChoiceField(
                plan.beams.all(), required=False, empty_label="The one the images name"
            )


class BeamField(forms.ModelChoiceField):
    def label_from_instance(self, beam: Beam) -> str:
        return _describe(beam.plan, beam)


class MoveForm(ReasonForm):
    def __init__(self, plans: list[Plan], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        beams = Beam.objects.filter(plan__in=plans).select_related("plan__patient", "plan__machine")
        self.fields["beam"] = BeamField(
            beams.order_by("-plan_id", "number"), label="The images are of", widget=forms.RadioSelect
        )
        self.order_fields(["beam"])


class ImageField(forms.ModelChoiceField):
    def label_from_instance(self, image: Image) -> str:
        received = f"received {timezone.localtime(image.received_at):%Y-%m-%d %H:%M}"
        beam = "" if image.beam_number is None else f"beam {image.beam_number}"
        return ", ".join(filter(None, [str(image).capitalize(), image.label, beam, received]))


class PairForm(forms.Form):
    def __init__(self, measured: Image, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        others = Image.objects.filter(patient_key=measured.patient_key).exclude(pk=measured.pk)
        self.predictions = others.exclude(kind="measured")
        self.fields["predicted"] = ImageField(
            self.predictions, label="Compare it with", widget=forms.RadioSelect
        )
