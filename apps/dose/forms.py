from dataclasses import replace
from typing import Any

from django import forms
from django.conf import settings

from apps.core.forms import FilesField, ProseField
from apps.dose import selectors
from apps.dose.models import Case, Comparison
from apps.registry.models import ModelStatus, ModelVersion
from ml_engine.patient.dose import MAX_DOSE_GY
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.choices import RoiChoice

ROLES = {"": "Leave out", RoiRole.TARGET: "Target", RoiRole.OAR: "Organ", RoiRole.BODY: "Body"}


class UploadForm(forms.Form):
    chosen = FilesField(
        label="Files",
        required=False,
        allow_empty_file=True,
        help_text="A zip, DICOM files, or a case archive NAME.npz with its plans NAME_C0.npz and so on.",
    )
    folder = FilesField(
        label="Or a whole folder",
        required=False,
        allow_empty_file=True,
        help_text=f"Of up to {settings.DATA_UPLOAD_MAX_NUMBER_FILES:,} files. Zip a larger one.",
    )

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields["folder"].widget.attrs["webkitdirectory"] = True


class VersionField(forms.ModelChoiceField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(selectors.usable_versions(), **kwargs)

    def label_from_instance(self, obj: ModelVersion) -> str:
        scope = f" for {obj.scope}" if obj.status == ModelStatus.COMMISSIONED else ""
        return f"{obj}: {obj.get_status_display().lower()}{scope}"


def _starting_choices(case: Case) -> list[RoiChoice]:
    """What was last confirmed, for this case or for the one that it replaces; and else what is suggested."""
    replaced = case.structure_set.replaces
    setups = (case.setup, replaced.case.setup if replaced else None)
    confirmed = next((setup.choices for setup in setups if setup and setup.confirmed_at), ())
    by_name = {choice.name: choice for choice in confirmed}
    return [by_name.get(choice.name, choice) for choice in case.suggestions]


class GoalsForm(forms.Form):
    """A role, a dose and a weight for each of a case's structures."""

    anatomy = forms.CharField(widget=forms.HiddenInput)

    def __init__(self, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        setup = case.setup
        self.shown = _starting_choices(case)
        sites = {site: site for site in [*selectors.signed_sites(), case.site]} | {"": "Any other"}
        self.fields["site"] = forms.ChoiceField(
            choices=sites,
            required=False,
            initial=case.site,
            help_text="The sites that a model has been commissioned for.",
        )
        is_own_choice = setup and setup.can_predict and setup.version != selectors.default_version(case.site)
        self.fields["version"] = VersionField(
            label="Model",
            required=False,
            initial=setup.version_id if setup and is_own_choice else None,
            empty_label="The one commissioned for the site, or else the shipped one",
        )
        self.fields["anatomy"].initial = case.structure_set.anatomy_id
        for number, choice in enumerate(self.shown):
            self.fields |= {
                f"role-{number}": forms.ChoiceField(choices=ROLES, required=False, initial=choice.role),
                f"dose-{number}": forms.FloatField(
                    min_value=0, max_value=MAX_DOSE_GY, required=False, initial=choice.dose_gy
                ),
                f"weight-{number}": forms.FloatField(
                    min_value=0.001, max_value=1e9, required=False, initial=choice.weight
                ),
            }
            for key in ("role", "dose", "weight"):
                self.fields[f"{key}-{number}"].widget.attrs["aria-label"] = f"{choice.name} {key}"

    def clean_anatomy(self) -> str:
        if self.cleaned_data["anatomy"] != self.fields["anatomy"].initial:
            self.add_error(None, "More of the CT has arrived. Open this page again.")
        return ""

    def rows(self) -> list[tuple[RoiChoice, list[forms.BoundField]]]:
        keys = ("role", "dose", "weight")
        return [(choice, [self[f"{key}-{n}"] for key in keys]) for n, choice in enumerate(self.shown)]

    def choices(self) -> list[RoiChoice]:
        choices = []
        for before, fields in self.rows():
            role, dose_gy, weight = (self.cleaned_data[field.name] for field in fields)
            role = RoiRole(role) if role else None
            why = before.why if role == before.role else "chosen here"
            entered = "" if dose_gy is None else "entered here"
            source = before.dose_source if dose_gy == before.dose_gy else entered
            choices.append(
                replace(before, role=role, dose_gy=dose_gy, weight=weight, why=why, dose_source=source)
            )
        return choices


class TrainingForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="Such as the site and the year. Name no patient.")
    base = VersionField(label="Start from", empty_label=None)
    steps = forms.IntegerField(
        min_value=1,
        max_value=100_000,
        initial=1000,
        help_text="A step takes seconds on a CPU, far less on a GPU.",
    )
    simulated = forms.BooleanField(label="These plans are of phantoms or simulated patients", required=False)
    examples = forms.TypedMultipleChoiceField(
        label="Plans",
        coerce=int,
        widget=forms.CheckboxSelectMultiple,
        help_text="A fifth of the patients are kept out of training, to validate the result.",
    )

    def __init__(self, fit: list[Comparison], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields["base"].initial = selectors.default_version
        self.fields["simulated"].initial = self.fields["simulated"].disabled = settings.DEMO
        self.fields["examples"].initial = [each.pk for each in fit]
        self.fields["examples"].choices = [(each.pk, each.plan_text) for each in fit]  # type: ignore[attr-defined]


class WithdrawForm(forms.Form):
    gantry = forms.CharField(
        label="The right gantry angles",
        required=False,
        max_length=200,
        help_text="Leave this empty to withdraw the geometry without another.",
    )
    reason = ProseField()
