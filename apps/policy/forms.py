from dataclasses import asdict
from typing import Any

from django import forms

from apps.audit.forms import SignatureForm
from apps.core.forms import PLAUSIBLE_DAYS, DateInput, ProseField
from apps.machines.models import Machine, technique_choices
from apps.policy.rules import Measure, Needs, PlanClass, Rules
from apps.policy.services import MAX_CLASSES
from ml_engine.criteria import Criteria
from ml_engine.errors import InputError

PATTERN_HELP = "Separate them with commas. In a pattern, * stands for any text and ? for one character."


class PatternsField(forms.CharField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(required=False, max_length=4000, **kwargs)

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, tuple) else value

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(self.prepare_value(initial), data)

    def clean(self, value: Any) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(str.strip, super().clean(value).split(",")))))


class RulesForm(forms.Form):
    test_patterns = PatternsField(
        label="Patient IDs of machine tests",
        help_text=f"These need no check, so no pattern may fit a real patient. {PATTERN_HELP}",
    )
    go_live_on = forms.DateField(
        label="Go-live date",
        required=False,
        widget=DateInput,
        validators=list(PLAUSIBLE_DAYS),
        help_text="Plans that began before this day were verified without the platform. Their faults still show.",
    )
    overdue_tests_stop_clearance = forms.BooleanField(
        label="No model clears a plan on a linac whose leaf or output test is overdue",
        required=False,
        help_text="Only a test in the linac's schedule can be overdue. A failed one always stops clearance.",
    )
    follows = forms.IntegerField(widget=forms.HiddenInput)


class ClassForm(forms.Form):
    name = forms.CharField(max_length=60)
    techniques = forms.MultipleChoiceField(
        label="Technique, if not any",
        choices=technique_choices,
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    machine_ids = forms.TypedMultipleChoiceField(
        label="Machine, if not any", coerce=int, required=False, widget=forms.CheckboxSelectMultiple
    )
    from_dose_gy = forms.FloatField(
        label="Dose per fraction, at least (Gy)",
        required=False,
        min_value=0.01,
        max_value=200,
        step_size=0.01,
    )
    patient_patterns = PatternsField(
        label="Patient ID, if not any", help_text="Patterns, as for machine tests."
    )
    dose_check = forms.BooleanField(label="A dose check", required=False)
    logs = forms.BooleanField(label="Logs of its fractions", required=False)
    prediction = forms.BooleanField(label="A commissioned model's prediction", required=False)
    signature = forms.BooleanField(label="A signature, even when all has passed", required=False)
    measurement = forms.TypedChoiceField(choices=Measure.choices, coerce=Measure, initial=Measure.NEVER)
    criteria = forms.CharField(
        label="Criteria, if not the machine's", required=False, max_length=20, help_text="Such as 2%/2mm."
    )
    tolerance_percent = forms.FloatField(
        label="Tolerance at those criteria (%)", required=False, min_value=50, max_value=100
    )

    def __init__(self, machines: list[tuple[int, str]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields["machine_ids"].choices = machines  # type: ignore[attr-defined]

    def clean_criteria(self) -> str:
        try:
            return self.cleaned_data["criteria"] and Criteria.from_label(self.cleaned_data["criteria"]).label
        except InputError:
            raise forms.ValidationError("Criteria are written like 2%/2mm.") from None

    @property
    def plan_class(self) -> PlanClass:
        data = self.cleaned_data
        return PlanClass(
            data["name"],
            Needs(**{name: data[name] for name in asdict(Needs())}),
            tuple(data["techniques"]),
            tuple(data["machine_ids"]),
            data["from_dose_gy"],
            data["patient_patterns"],
        )


class PolicyForms:
    """The whole page: the settings, a form for each class, and a blank one for a new class."""

    def __init__(self, rules: Rules, follows: int, **posted: Any) -> None:
        self.settings = RulesForm(**posted, initial=vars(rules) | {"follows": follows})
        self.classes = _ClassForms(
            **posted,
            initial=[vars(one) | vars(one.needs) for one in rules.classes],
            form_kwargs={"machines": list(Machine.objects.values_list("pk", "name"))},
        )

    def is_valid(self) -> bool:
        return self.settings.is_valid() & self.classes.is_valid()

    @property
    def rules(self) -> Rules:
        """A new class without a place goes first, where it can be reached."""
        in_order = sorted(self.classes.ordered_forms, key=lambda form: form.cleaned_data["ORDER"] or 0)
        data = self.settings.cleaned_data
        return Rules(
            tuple(form.plan_class for form in in_order),
            data["test_patterns"],
            data["go_live_on"],
            data["overdue_tests_stop_clearance"],
        )


class _BaseClassForms(forms.BaseFormSet):
    def add_fields(self, form: forms.Form, index: int | None) -> None:
        super().add_fields(form, index)
        form.fields["ORDER"].label = "Place in the order"
        if "DELETE" in form.fields:
            form.fields["DELETE"].label = "Remove this class"


_ClassForms = forms.formset_factory(
    ClassForm,
    _BaseClassForms,
    can_order=True,
    can_delete=True,
    can_delete_extra=False,
    max_num=MAX_CLASSES,
    absolute_max=MAX_CLASSES + 1,
)


class SignPolicyForm(SignatureForm):
    reason = ProseField(help_text="Why this policy, or what has changed.")


class FirstTreatmentForm(forms.Form):
    day = forms.DateField(
        label="First treatment",
        required=False,
        widget=DateInput,
        validators=list(PLAUSIBLE_DAYS),
        help_text="Leave it empty to go by the logs and treatment records again.",
    )
    reason = ProseField(required=False, help_text="Needed if the plan has a date already.")
