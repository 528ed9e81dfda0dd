from zoneinfo import available_timezones

from django import forms

from apps.core.forms import DateInput, ProseField
from apps.machines.models import WEEKDAYS, Clinic, Machine, ServiceEvent


def _zones() -> list[tuple[str, str]]:
    return [(zone, zone) for zone in sorted(available_timezones() - {"localtime", "Factory"})]


class ClinicForm(forms.ModelForm):
    time_zone = forms.ChoiceField(choices=_zones, help_text=Clinic.time_zone.field.help_text)

    class Meta:
        model = Clinic
        fields = ["name", "time_zone", "nightly_at", "digest_at"]
        widgets = {name: forms.TimeInput({"type": "time"}, "%H:%M") for name in ("nightly_at", "digest_at")}


class MachineForm(forms.ModelForm):
    working_days = forms.TypedMultipleChoiceField(
        choices=WEEKDAYS,
        coerce=int,
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=Machine.working_days.field.help_text,
    )

    class Meta:
        model = Machine
        fields = ["name", "plan_name", "mlc", "dynalog_leaf_scale", "working_days", "in_service"]


class ServiceForm(forms.Form):
    kind = forms.ChoiceField(
        choices=ServiceEvent.Kind.choices,
        help_text="An MLC service suspends the passing-rate models for this linac.",
    )
    day = forms.DateField(widget=DateInput)
    description = ProseField()
