from typing import Any

from django import forms

from apps.core.forms import ProseField
from apps.deliveries.models import Field
from apps.plans.models import Beam


class SettleForm(forms.Form):
    beam = forms.ChoiceField(label="This field delivered", widget=forms.RadioSelect)
    reason = ProseField()

    def __init__(self, field: Field, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        evidence = dict(field.detail.candidates)
        beams = Beam.objects.select_related("plan__patient").defer("signature", "model_input")
        self.beams = {str(beam.pk): beam for beam in beams.filter(pk__in=evidence)}
        if field.plan.patient:
            self.beams |= {str(beam.pk): beam for beam in beams.filter(plan__patient=field.plan.patient)}
        choices = []
        for key, beam in self.beams.items():
            whose = f"{beam.plan.patient or 'No patient'}, {beam.plan}"
            choices.append((key, f"{whose}, {beam}, {beam.mu:.1f} MU. {evidence.get(beam.pk, '')}"))
        self.fields["beam"].choices = [*choices, ("none", "None of the stored beams")]  # type: ignore[attr-defined]

    def clean_beam(self) -> Beam | None:
        return self.beams.get(self.cleaned_data["beam"])
