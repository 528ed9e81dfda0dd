from dataclasses import replace
from typing import Any

from django import forms
from django.conf import settings

from apps.beams.selectors import BeamsInForce
from apps.core.forms import FilesField, ProseField
from apps.core.stamps import FIELD_CHANGED
from apps.dose import selectors
from apps.dose.goals_text import GoalsText
from apps.dose.models import Case, Comparison, Setup
from apps.dose.services.setups import Wishes, suggested_wishes, todays_wishes
from apps.dose_checks.forms import GoalsField
from apps.dose_checks.selectors import goals_in_force
from apps.machines.models import Machine
from apps.registry.models import ModelStatus, ModelVersion
from ml_engine.beams.model import nominal_mv
from ml_engine.beams.shipped import shipped_beams
from ml_engine.patient.dose import MAX_DOSE_GY
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.choices import RoiChoice
from ml_engine.planning.dvh_goals import MAX_GOAL_LENGTH, MAX_GOALS, parse_goals
from ml_engine.planning.notation import HELP, MAX_LENGTH
from ml_engine.planning.templates import TEMPLATES

ROLES = {"": "Leave out", RoiRole.TARGET: "Target", RoiRole.OAR: "Organ", RoiRole.BODY: "Body"}
MAX_SUGGESTED = {"beams": 18, "arcs": 3}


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


def _starting_wishes(case: Case) -> Wishes:
    """What was last confirmed, for this case or for the one that it replaces; and else what is suggested."""
    replaced = case.structure_set.replaces
    setups: tuple[Setup | None, ...] = (case.setup, replaced.case.setup if replaced else None)
    if not (setup := next((each for each in setups if each and each.confirmed_at), None)):
        return suggested_wishes(case)
    wishes, by_name = todays_wishes(setup), {choice.name: choice for choice in setup.choices}
    usual = selectors.default_version(case.site, setup.template)
    is_own_choice = wishes.version != usual and (wishes.version != setup.version or setup.can_predict)
    choices = [by_name.get(choice.name, choice) for choice in case.suggestions]
    return replace(wishes, choices=choices, version=wishes.version if is_own_choice else None)


def _energies(*others: str) -> list[str]:
    """Those of every shipped and signed beam."""
    signed = (use.energy for use in BeamsInForce().uses())
    energies = {*others, *filter(None, signed), *(beam.energy for beam in shipped_beams())}
    return sorted(energies, key=lambda energy: (nominal_mv(energy), len(energy)))


class GoalsForm(forms.Form):
    """A role, a dose and a weight for each of a case's structures, with its DVH goals, linac and model."""

    anatomy = forms.CharField(widget=forms.HiddenInput)
    template = forms.ChoiceField(
        label="Site template",
        choices={"": "None"} | {key: each.label for key, each in TEMPLATES.items()},
        required=False,
    )
    dvh_goals = GoalsField(label="DVH goals", customary=True)
    filled = forms.CharField(widget=forms.HiddenInput, required=False, max_length=MAX_GOALS * MAX_GOAL_LENGTH)
    machine = forms.ModelChoiceField(
        Machine.objects.all(),
        label="Linac",
        required=False,
        empty_label="None: use a generic beam",
        help_text="Its commissioned beam is used where it has one. An RT Plan keeps its own linac and energies.",
    )

    def __init__(self, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case, start = case, _starting_wishes(case)
        self.shown, template = start.choices, TEMPLATES.get(start.template)
        self.unsaved_goals: list[str] = []
        self._posted = self._text()
        self.initial = {
            "template": start.template,
            "dvh_goals": "\n".join(map(str, start.dvh_goals)),
            "filled": "\n".join(map(str, template.goals_for(start.choices))) if template else "",
            "machine": start.machine and start.machine.pk,
            "energy": start.energy,
            "site": case.site,
            "version": start.version and start.version.pk,
        }
        energies = {energy: energy for energy in _energies(start.energy)}
        self.fields["energy"] = forms.ChoiceField(choices=energies, required=False)
        self.fields["site"] = forms.ChoiceField(
            label="Commissioned site",
            choices={site: site for site in [*selectors.signed_sites(), case.site]} | {"": "Any other"},
            required=False,
            help_text="The sites that a model has been commissioned for.",
        )
        self.fields["version"] = VersionField(
            label="Model",
            required=False,
            empty_label="The one commissioned for the site, or else the shipped one for the template",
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

    def add_error(self, field: str | None, error: Any) -> None:
        """Once a colleague's goals are in the box, the template's lines are theirs too. Ours are shown below it."""
        super().add_error(field, error)
        if field == "dvh_goals" and error == FIELD_CHANGED:
            self.data["filled"] = self.initial["filled"]  # type: ignore[index]
            self.unsaved_goals = [line for line in self._posted.own if line not in self._text().lines]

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
            role, dose_gy, weight = (self.cleaned_data.get(field.name) for field in fields)
            role = RoiRole(role) if role else None
            why = before.why if role == before.role else "chosen here"
            entered = "" if dose_gy is None else "entered here"
            source = before.dose_source if dose_gy == before.dose_gy else entered
            choices.append(
                replace(before, role=role, dose_gy=dose_gy, weight=weight, why=why, dose_source=source)
            )
        return choices

    def _template_lines(self) -> list[str]:
        template = TEMPLATES.get(self.cleaned_data.get("template", ""))
        return list(map(str, template.goals_for(self.choices()))) if template else []

    def _text(self) -> GoalsText:
        return GoalsText.of(self.data.get("dvh_goals", ""), self.data.get("filled", ""))

    def wishes(self) -> Wishes:
        """The template's lines follow any role or prescription that was changed after they were filled in."""
        given, text = self.cleaned_data, self._text().with_template(self._template_lines(), restore=False)
        goals = parse_goals("\n".join(text.lines), customary=True)
        energy = given["energy"] or self.initial["energy"]
        return Wishes(self.choices(), goals, given["template"], given["machine"], energy, given["version"])

    def clinic_lines(self) -> list[str]:
        """Those of the clinic's goals for dose checks that name one of the structures."""
        goals = in_force.goals if (in_force := goals_in_force()) else ()
        return [str(goal) for goal in goals if any(goal.is_for(choice.name) for choice in self.shown)]

    def fill_in(self, *, from_clinic: bool) -> None:
        """Add the clinic's goals to the posted text, or put the template's in place of the last template's."""
        self.is_valid()
        if from_clinic:
            text = self._text().with_clinic(self.clinic_lines())
        else:
            text = self._text().with_template(self._template_lines(), restore=True)
        self.data = data = self.data.copy()  # type: ignore[attr-defined]
        data["dvh_goals"], data["filled"] = "\n".join(text.lines), "\n".join(text.filled)
        self.errors.pop("dvh_goals", None)

    def template_notes(self) -> list[str]:
        """What the chosen template assumes, and where its limits come from."""
        if not (template := TEMPLATES.get(self["template"].value())):
            return []
        caution = template.caution(
            self.choices() if self.is_bound else self.shown, selectors.fractions_of(self.case)
        )
        return [caution or template.assumes, template.source, "Check the goals against your own protocol."]


class SearchForm(forms.Form):
    count = forms.IntegerField(min_value=1)
    kind = forms.ChoiceField(choices={kind: kind for kind in MAX_SUGGESTED})

    def clean(self) -> None:
        if (kind := self.cleaned_data.get("kind")) and self.cleaned_data.get("count", 0) > MAX_SUGGESTED[
            kind
        ]:
            raise forms.ValidationError(f"A search finds at most {MAX_SUGGESTED[kind]} {kind}.")


class TrainingForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="Such as the site and the year. Name no patient.")
    base = VersionField(label="Start from", empty_label=None)
    steps = forms.IntegerField(
        min_value=1,
        max_value=100_000,
        required=False,
        help_text="Leave this empty for the usual number, which suits a computer without a GPU.",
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
        label="The right fields",
        required=False,
        max_length=MAX_LENGTH,
        help_text=f"{HELP} Leave this empty to withdraw the geometry without another.",
    )
    reason = ProseField()
