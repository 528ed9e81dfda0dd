from typing import Any

from django import forms

from apps.audit.forms import SignatureForm
from apps.core.access import Request
from apps.core.forms import ProseField
from apps.machines.models import Machine
from apps.predictions.models import TrainingRun
from apps.registry.models import ModelVersion
from apps.registry.selectors import evidence_of
from ml_engine.gpr.promise import Promise
from ml_engine.gpr.ranges import technique_name


class TrainingForm(forms.ModelForm):
    device = forms.ChoiceField(
        help_text="Rates from different devices are not comparable, so a model has one."
    )

    class Meta:
        model = TrainingRun
        fields = ["device", "criteria", "limit_percent", "sensitivity_percent", "recipe", "use_mu"]
        help_texts = {
            "criteria": "Global, 10% cut-off. Choose those of your machines' limits: it clears at no others.",
            "limit_percent": "Your tolerance limit.",
            "sensitivity_percent": "95% takes 19 failed plans to calibrate, 90% takes 9, and 98% takes 49.",
            "recipe": "Boosted trees, a blend and your median are always tried beside the network.",
        }

    def __init__(self, available: list[dict[str, Any]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        names = {row["named"]: row["device_name"] for row in available}.values()
        self.fields["device"].choices = [(name, name) for name in names]  # type: ignore[attr-defined]


class CommissionForm(SignatureForm):
    machines = forms.MultipleChoiceField(widget=forms.CheckboxSelectMultiple)
    techniques = forms.MultipleChoiceField(widget=forms.CheckboxSelectMultiple)
    energies = forms.MultipleChoiceField(widget=forms.CheckboxSelectMultiple)
    reason = ProseField(help_text="Why the evidence above is enough for this scope.")

    def __init__(self, request: Request, version: ModelVersion, promise: Promise) -> None:
        super().__init__(request, evidence_of(version), initial=version.scope)
        groups = promise.ranges.known_groups
        machines = Machine.objects.filter(pk__in={group["machine"] for group in groups})
        choices = {
            "machines": {str(machine.pk): machine.name for machine in machines},
            "techniques": {group["technique"]: technique_name(group["technique"]) for group in groups},
            "energies": {group["energy"]: group["energy"] for group in groups},
        }
        for name, offered in choices.items():
            self.fields[name].choices = offered  # type: ignore[attr-defined]
