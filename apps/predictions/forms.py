from typing import Any

from django import forms

from apps.predictions.model_kind import PassingRateOptions
from apps.predictions.models import recipe_choices
from ml_engine.criteria import LABELS


class TrainingForm(forms.Form):
    device = forms.ChoiceField(
        help_text="Rates from different devices are not comparable, so a model has one."
    )
    criteria = forms.ChoiceField(
        choices={label: label for label in LABELS},
        help_text="Global, 10% cut-off. Choose those of your machines' limits: it clears at no others.",
    )
    limit_percent = forms.FloatField(label="A failure is under (%)", help_text="Your tolerance limit.")
    sensitivity_percent = forms.FloatField(
        label="Failures to catch (%)",
        help_text="95% takes 19 failed plans to calibrate, 90% takes 9, and 98% takes 49.",
    )
    recipe = forms.ChoiceField(
        choices=recipe_choices,
        help_text="Boosted trees, a blend and your median are always tried beside the network.",
    )
    use_mu = forms.BooleanField(label="Give the network each field's MU", required=False)

    def __init__(self, available: list[dict[str, Any]], **kwargs: Any) -> None:
        super().__init__(initial=PassingRateOptions(device="").model_dump(), **kwargs)
        names = {row["named"]: row["device_name"] for row in available}.values()
        self.fields["device"].choices = [(name, name) for name in names]  # type: ignore[attr-defined]
