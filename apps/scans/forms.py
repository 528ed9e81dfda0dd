from datetime import date
from typing import Any

from django import forms

from apps.audit.forms import SignatureForm
from apps.core.forms import DateInput, FilesField, ProseField, ReasonForm
from apps.machines.models import Machine
from apps.scans import selectors
from apps.scans.models import Description, Detector, ScanSet, between
from ml_engine.formats.scans import EXPORTS
from ml_engine.formats.scans import model as engine

FROM_FILE = [("", "As the file says")]


def detector_choices() -> list[tuple[str, str]]:
    return [*FROM_FILE, *((entry.name, entry.name) for entry in selectors.catalogue())]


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
        help_text="Used only where a file names no model.",
    )


class UploadForm(AddFilesForm):
    name = forms.CharField(label="Name of the set", max_length=200, required=False)
    machine = forms.ModelChoiceField(Machine.objects.all(), required=False)
    source = forms.ChoiceField(choices=ScanSet.Source.choices)


class AnswersForm(forms.Form):
    unit = forms.ChoiceField(
        label="Unit of positions", choices=[*FROM_FILE, ("mm", "mm"), ("cm", "cm")], required=False
    )
    axis = forms.ChoiceField(
        choices=[*FROM_FILE, *((axis, axis.capitalize()) for axis in engine.AXES)],
        required=False,
    )
    x_is_crossline = forms.BooleanField(
        label="This RFA300 file’s X is crossline", required=False, help_text="Usually it is inline."
    )
    detector = forms.ChoiceField(
        choices=detector_choices, required=False, help_text="Used only where the file names no model."
    )
    overrule_detector = forms.BooleanField(label="The file names the wrong detector", required=False)
    radiation = forms.ChoiceField(
        choices=[*FROM_FILE, (engine.PHOTONS, "Photons"), (engine.ELECTRONS, "Electrons")], required=False
    )
    energy = forms.FloatField(label="Energy (MV or MeV)", required=False, validators=between(0.1, 50))
    fff = forms.BooleanField(label="Flattening-filter free", required=False)
    field_mm = forms.FloatField(label="Field size (mm)", required=False, validators=between(1, 600))
    field_inline_mm = forms.FloatField(
        label="Inline field size, if it differs (mm)", required=False, validators=between(1, 600)
    )
    depth_mm = forms.FloatField(label="Depth (mm)", required=False, validators=between(0, 600))
    ssd_mm = forms.FloatField(label="SSD (mm)", required=False, validators=between(300, 2000))
    wedge_direction = forms.ChoiceField(
        label="The wedge’s thin end points to the",
        choices=[*FROM_FILE, *((side, side.capitalize()) for side in engine.WEDGE_DIRECTIONS)],
        required=False,
        help_text="Left and right are as seen from the foot of the couch.",
    )
    day = forms.DateField(label="Date measured", required=False, widget=DateInput)

    def clean_day(self) -> date | None:
        day = self.cleaned_data["day"]
        if day and not date(1970, 1, 1) <= day <= date(2200, 1, 1):
            raise forms.ValidationError("That date is impossible.")
        return day

    def clean(self) -> None:
        if self.cleaned_data.get("overrule_detector") and not self.cleaned_data.get("detector"):
            self.add_error("detector", "Choose the detector that was used.")

    def answers(self) -> Description:
        return Description(**{name: v for name, v in self.cleaned_data.items() if v is not False and v != ""})


class SetField(forms.ModelChoiceField):
    def label_from_instance(self, obj: Any) -> str:
        return f"{obj.name} ({obj.machine or 'no machine'}, {obj.day or 'undated'})"


class MoveForm(ReasonForm):
    target = SetField(ScanSet.objects.none(), label="Move to", empty_label="A new set", required=False)
    name = forms.CharField(label="Name of the new set", max_length=200, required=False)
    machine = forms.ModelChoiceField(Machine.objects.all(), label="Its machine", required=False)
    source = forms.ChoiceField(label="Its source", choices=ScanSet.Source.choices)
    field_order = ["target", "name", "machine", "source", "reason"]

    def __init__(self, present: ScanSet, **kwargs: Any) -> None:
        super().__init__(
            **kwargs, initial={"machine": lambda: present.machine_id, "source": lambda: present.source}
        )
        field: Any = self.fields["target"]
        field.queryset = ScanSet.objects.exclude(pk=present.pk).select_related("machine")

    def clean(self) -> None:
        said = self.cleaned_data
        if "target" in said and bool(said["target"]) == bool(said.get("name")):
            self.add_error("target", "Either choose a set or name a new one.")

    def scan_set(self) -> ScanSet:
        said = self.cleaned_data
        return said["target"] or ScanSet(name=said["name"], machine=said["machine"], source=said["source"])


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
        field_classes = {"reference": SetField, "baseline": SetField}

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, rows in (
            ("reference", ScanSet.objects.filter(source=ScanSet.Source.MEASURED)),
            ("baseline", ScanSet.objects.exclude(pk=self.instance.pk)),
        ):
            field: Any = self.fields[name]
            field.queryset = rows.select_related("machine")


class AcceptForm(SignatureForm):
    reason = ProseField(required=False)


class ExportForm(forms.Form):
    format = forms.ChoiceField(choices=[(key, export.name) for key, export in EXPORTS.items()])
    content = forms.ChoiceField(
        label="Scans",
        choices=[
            ("corrected", "Corrected profiles"),
            ("depth", "Depth doses"),
            ("whole", "Whole depth doses"),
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
