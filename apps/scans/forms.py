from datetime import date
from typing import Any

from django import forms

from apps.audit.forms import SignatureForm
from apps.core.forms import DateInput, FilesField, ProseField, ReasonForm
from apps.machines.models import Machine
from apps.scans import selectors
from apps.scans.models import Description, Detector, FactorTable, Preparation, ScanSet, between
from ml_engine.errors import InputError
from ml_engine.formats.scans import EXPORTS, NeedsAnswer, output_factors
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
            ("profiles", "Profiles, corrected or not"),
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


class ReopeningForm(forms.Form):
    reason = ProseField(
        required=False, help_text="It is needed if the set is accepted, since this reopens it."
    )


class PrepareForm(ReopeningForm):
    MEANINGS = {
        Preparation.Kind.JOIN: "make one depth dose of its shallow and deep parts",
        Preparation.Kind.SHIFT: "move the curve along its axis",
        Preparation.Kind.CENTRE: "put a profile's edges either side of zero",
        Preparation.Kind.SMOOTH: "take out noise, leaving penumbras and the build-up as they are",
        Preparation.Kind.SYMMETRISE: "average a profile's two sides, or mirror half a profile",
    }

    kind = forms.ChoiceField(
        label="What to do",
        choices=[(kind, f"{kind.label}: {meaning}") for kind, meaning in MEANINGS.items()],
        widget=forms.RadioSelect,
    )
    shift_mm = forms.FloatField(
        label="Shift by (mm)",
        required=False,
        help_text="Positive is deeper, to the right or toward the gun. A chamber's effective point of "
        "measurement is shallower than its centre, so that shift is negative.",
    )
    width_mm = forms.FloatField(label="Smooth over (mm)", required=False, initial=lambda: 10)
    field_order = ["kind", "shift_mm", "width_mm", "reason"]
    amount_mm: float | None = None

    def clean(self) -> None:
        kind = self.cleaned_data.get("kind")
        name = {"shift": "shift_mm", "smooth": "width_mm"}.get(kind or "")
        if name in self.cleaned_data:
            self.amount_mm = self.cleaned_data[name]
            if not self.amount_mm:
                self.add_error(name, "Give the distance in millimetres.")
        if kind and name != "shift_mm" and self.cleaned_data.get("shift_mm"):
            self.add_error("shift_mm", "Only a shift takes this. Choose Shift, or leave it empty.")


class FactorsForm(ReopeningForm):
    beam = forms.ChoiceField()
    kind = forms.ChoiceField(
        label="What the factors are",
        choices=FactorTable.Kind.choices,
        widget=forms.RadioSelect,
        help_text="Total output factors are measured in water. Phantom scatter factors are those divided by "
        "the factors in air.",
    )
    depth_mm = forms.FloatField(label="Depth (mm)", validators=between(10, 300))
    ssd_mm = forms.FloatField(label="SSD (mm)", validators=between(500, 1500))
    file = forms.FileField(required=False, help_text="A list or an X-by-Y matrix, as CSV, text or xlsx.")
    typed = forms.CharField(
        label="Or type or paste them",
        required=False,
        max_length=100_000,
        widget=forms.Textarea({"rows": 8}),
        help_text="One field to a line: its side and its factor, or its X, Y and factor.",
    )
    unit = forms.ChoiceField(
        label="Unit of field sizes",
        choices=[("", "As the table says"), ("mm", "mm"), ("cm", "cm")],
        required=False,
    )
    rows_are = forms.ChoiceField(
        label="A matrix’s rows are",
        choices=[("", "As the table says"), ("x", "X"), ("y", "Y")],
        required=False,
    )
    column = forms.CharField(
        label="Heading of the factors",
        required=False,
        max_length=100,
        help_text="If a list has several columns.",
    )
    field_order = [
        "beam",
        "kind",
        "depth_mm",
        "ssd_mm",
        "file",
        "typed",
        "unit",
        "rows_are",
        "column",
        "reason",
    ]
    original: bytes | None = None

    def __init__(self, beams: set[str], stored: FactorTable | None, beam: str | None, **kwargs: Any) -> None:
        initial: dict[str, Any] = {"beam": lambda: beam}
        if stored:
            initial = {name: getattr(stored, name) for name in ("beam", "kind", "depth_mm", "ssd_mm")}
            lines = ("{:g}, {:g}, {:.7g}".format(*entry) for entry in stored.entries)
            initial["typed"] = "\n".join(["X (mm), Y (mm), Factor", *lines])
            beams = beams | {stored.beam}
        super().__init__(**kwargs, initial=initial)
        field: Any = self.fields["beam"]
        field.choices = [(one, one) for one in sorted(beams)]

    def clean(self) -> None:
        said = self.cleaned_data
        file, typed = said.get("file"), said.get("typed", "").replace("\r\n", "\n")
        if self.has_error("file") or self.has_error("typed"):
            return
        if not (file or typed) or (file and typed not in ("", self.initial.get("typed"))):
            self.add_error("file", "Either choose a file or type the factors.")
            return
        self.original = file and file.read(output_factors.MAX_TABLE_BYTES + 1)
        answers = {name: said.get(name) or None for name in ("unit", "rows_are", "column")}
        try:
            said["factors"] = output_factors.parse_output_factors(
                self.original or typed.encode(), output_factors.TableAnswers(**answers)
            )
        except NeedsAnswer as error:
            again = ", and choose the file again" if file else ""
            self.add_error(error.facts[0], f"Fill this in{again}, since {error}.")
        except InputError as error:
            self.add_error("file" if file else "typed", f"The factors cannot be read: {error}.")

    def table(self, scan_set: ScanSet) -> FactorTable:
        said = self.cleaned_data
        return FactorTable(
            scan_set=scan_set,
            **{name: said[name] for name in ("beam", "kind", "depth_mm", "ssd_mm")},
            entries=[(*field_mm, factor) for field_mm, factor in said["factors"].items()],
            file_name="".join(filter(str.isprintable, said["file"].name)) if said["file"] else "",
        )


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
