from datetime import date, datetime, time
from typing import Any

from django import forms
from django.utils import timezone

from apps.audit.forms import SignatureForm
from apps.core.forms import PLAUSIBLE_DAYS, DateInput, ProseField
from apps.deliveries import selectors as deliveries
from apps.machines.models import Machine
from ml_engine.delivery.faults import Part, parts_of


class CloseForm(SignatureForm):
    text = ProseField()


class ReportForm(forms.Form):
    part = forms.ChoiceField()
    day = forms.DateField(label="First seen on", widget=DateInput, validators=PLAUSIBLE_DAYS)
    text = ProseField(label="What was seen")

    def __init__(self, machine: Machine, **kwargs: Any) -> None:
        super().__init__(initial={"day": timezone.localdate}, **kwargs)
        self.pairs = deliveries.leaf_pairs(machine)
        self.parts = {part.key: part for part in parts_of(self.pairs)}
        named = [(key, part.name(self.pairs)) for key, part in self.parts.items()]
        self.fields["part"].choices = [("", "Choose one"), *named]  # type: ignore[attr-defined]

    def clean_part(self) -> Part:
        return self.parts[self.cleaned_data["part"]]

    def clean_day(self) -> date:
        if self.cleaned_data["day"] > timezone.localdate():
            raise forms.ValidationError("That day has not come yet.")
        return self.cleaned_data["day"]

    @property
    def seen_at(self) -> datetime:
        """The start of the day, since the fault may have touched any of its treatments."""
        return datetime.combine(self.cleaned_data["day"], time(), timezone.get_current_timezone())
