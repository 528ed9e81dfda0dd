from django import forms

from apps.core.forms import ProseField


class CloseForm(forms.Form):
    reason = ProseField(label="What was done, or why nothing need be")
