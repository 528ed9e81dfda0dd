from datetime import date
from typing import Any

from django import forms

from apps.audit.forms import SignatureForm
from apps.core.forms import DateInput, FilesField, ProseField
from apps.machines.models import Machine
from apps.scans import selectors
from apps.scans.models import Detector, ScanSet, between
from ml_engine.formats.scans import EXPORTS
from ml_engine.formats.scans import model as engine

UNSAID = [("", "As the file says")]


def detector_choices() -> list[tuple[str, str]]:
    return [*UNSAID, *((entry.name, entry.name) for entry in selectors.catalogue())]


def chamber_choices() -> list[tuple[str, str]]:
    return [
        ("", "Choose…"),
        *((one.name, one.name) for one in selectors.catalogue() if one.kind == engine.CHAMBER),
    ]


class AddFilesForm(forms.Form):
    scan_files = FilesField(
        label="Files", help_text=".mcc, RFA300, OmniPro text, tables and .rfb, w2CAD, .snctxt, CSV or xlsx."
    )
    detector = forms.ChoiceField(
        choices=detector_choices,
        required=False,
        help_text="Used where a file names no detector in the catalogue.",
    )


class UploadForm(AddFilesForm):
    name = forms.CharField(label="Name of the set", max_length=200, required=False)
    machine = forms.ModelChoiceField(Machine.objects.all(), required=False)
    source = forms.ChoiceField(choices=ScanSet.Source.choices)


class AnswersForm(forms.Form):
    unit = forms.ChoiceField(
        label="Unit of positions", choices=[*UNSAID, ("mm", "mm"), ("cm", "cm")], required=False
    )
    axis = forms.ChoiceField(
        choices=[*UNSAID, *((axis, axis.capitalize()) for axis in engine.AXES)],
        required=False,
        help_text="For an RFA300 file, the direction of its X.",
    )
    detector = forms.ChoiceField(choices=detector_choices, required=False)
    overrule_detector = forms.BooleanField(label="The file names the wrong detector", required=False)
    energy = forms.FloatField(label="Energy (MV or MeV)", required=False, validators=between(0.1, 50))
    fff = forms.BooleanField(label="Flattening-filter free", required=False)
    field_mm = forms.FloatField(label="Field size (mm)", required=False, validators=between(1, 600))
    field_inline_mm = forms.FloatField(
        label="Inline field size, if it differs (mm)", required=False, validators=between(1, 600)
    )
    depth_mm = forms.FloatField(label="Depth (mm)", required=False, validators=between(0, 600))
    ssd_mm = forms.FloatField(label="SSD (mm)", required=False, validators=between(300, 2000))
    day = forms.DateField(label="Date measured", required=False, widget=DateInput)
    left_out = forms.BooleanField(label="Leave this file out of the set", required=False)

    def clean_day(self) -> str | None:
        day = self.cleaned_data["day"]
        if day and not date(1970, 1, 1) <= day <= date(2200, 1, 1):
            raise forms.ValidationError("That date is impossible.")
        return day and day.isoformat()

    def answers(self) -> dict[str, Any]:
        return {
            name: v for name, v in self.cleaned_data.items() if v is not None and v is not False and v != ""
        }


class SetForm(forms.ModelForm):
    class Meta:
        model = ScanSet
        fields = [
            "name",
            "machine",
            "source",
            "reference",
            "baseline",
            "high_dose_percent",
            "penumbra_mm",
            "tail_percent",
        ]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, rows in (
            ("reference", ScanSet.objects.filter(source=ScanSet.Source.MEASURED)),
            ("baseline", ScanSet.objects.exclude(pk=self.instance.pk)),
        ):
            field: Any = self.fields[name]
            field.queryset = rows.select_related("machine")
            field.label_from_instance = lambda one: (
                f"{one.name} ({one.machine or 'no machine'}, {one.day or 'undated'})"
            )


class AcceptForm(SignatureForm):
    reason = ProseField(required=False)


class ExportForm(forms.Form):
    format = forms.ChoiceField(choices=[(key, export.name) for key, export in EXPORTS.items()])
    content = forms.ChoiceField(
        label="Scans",
        choices=[
            ("corrected", "Corrected profiles"),
            ("depth", "Depth doses"),
            ("all", "All, corrected or not"),
        ],
    )
    beam = forms.ChoiceField(required=False)

    def __init__(self, beams: set[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        field: Any = self.fields["beam"]
        field.choices = [("", "All"), *((beam, beam) for beam in sorted(beams - {""}))]


class DetectorForm(forms.ModelForm):
    class Meta:
        model = Detector
        fields = ["name", "kind", "diameter_mm", "length_mm", "sigma_mm", "aliases"]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields["name"].disabled = self.instance.pk is not None  # scans and models refer to it by name


class TrainForm(forms.Form):
    detector = forms.ChoiceField(label="Chamber", choices=chamber_choices)
    scan_sets = forms.ModelMultipleChoiceField(
        ScanSet.objects.filter(reference__isnull=False, source=ScanSet.Source.MEASURED),
        label="Sets",
        widget=forms.CheckboxSelectMultiple,
        help_text="A set appears here once its settings name the reference detector's scans.",
    )
