from django import forms

from apps.api.models import Token


class TokenForm(forms.ModelForm):
    days = forms.TypedChoiceField(
        label="Valid for", coerce=int, initial=90, choices=[(7, "A week"), (90, "90 days"), (365, "A year")]
    )

    class Meta:
        model = Token
        fields = ["name", "may_write"]
