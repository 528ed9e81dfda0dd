from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django import forms

from apps.core.forms import DateInput, ProseField
from apps.machines.limits import SETTINGS, label_of
from apps.machines.models import WEEKDAYS, Clinic, Machine, ServiceEvent, monday_to_friday
from ml_engine.criteria import STANDARD


def _zones() -> list[tuple[str, str]]:
    return [(zone, zone) for zone in sorted(available_timezones() - {"localtime", "Factory"})]


class ClinicForm(forms.ModelForm):
    time_zone = forms.ChoiceField(choices=_zones, help_text=Clinic.time_zone.field.help_text)

    class Meta:
        model = Clinic
        fields = ["name", "time_zone", "nightly_at", "digest_at"]
        widgets = {name: forms.TimeInput({"type": "time"}, "%H:%M") for name in ("nightly_at", "digest_at")}


class ClinicChangeForm(ClinicForm):
    """A new time zone is sent twice: the first time shows what it does to stored times, and asks for a reason."""

    warned_of_zone = forms.CharField(required=False, widget=forms.HiddenInput)
    zone_reason = ProseField(label="Reason for changing the time zone", required=False)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not (self.is_bound and "time_zone" in self.changed_data):
            self.fields["zone_reason"].widget = forms.HiddenInput()

    def clean(self) -> dict[str, Any]:
        given, old = self.cleaned_data, self.instance.zone
        new = given.get("time_zone", old.key)
        if new == old.key or (given.get("warned_of_zone") == new and given.get("zone_reason")):
            return given
        self.data = {**dict(self.data.items()), "warned_of_zone": new}
        noon = datetime.now(old).replace(hour=12, minute=0)
        raise forms.ValidationError(
            f"The time zone has not been changed yet. In {new}, Varian logs keep the times in their names, and "
            "the trends are rebuilt. Every other stored time keeps its moment, including the dates that were "
            f"entered for measurements, so one of 12:00 will show as {noon.astimezone(ZoneInfo(new)):%H:%M} and "
            "some may change day. Give a reason and save again."
        )


class MachineForm(forms.ModelForm):
    working_days = forms.TypedMultipleChoiceField(
        choices=WEEKDAYS,
        coerce=int,
        initial=monday_to_friday,
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text=Machine.working_days.field.help_text,
    )

    class Meta:
        model = Machine
        fields = ["name", "plan_name", "serial", "mlc", "dynalog_leaf_scale", "working_days", "in_service"]


class ServiceForm(forms.Form):
    kind = forms.ChoiceField(
        choices=ServiceEvent.Kind.choices,
        help_text="An MLC service suspends this linac's passing-rate and beam models. A beam change suspends "
        "its beam models.",
    )
    day = forms.DateField(widget=DateInput)
    description = ProseField()


class ServiceCorrectionForm(ServiceForm):
    machine = forms.ModelChoiceField(Machine.objects.all(), empty_label=None)
    reason = ProseField(label="Reason for the correction")
    field_order = ["machine"]


class LimitsForm(forms.Form):
    """A box for every limit. An empty one takes the default."""

    reason = ProseField(label="Reason for the change")

    def __init__(self, inherited: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, about in SETTINGS.items():
            label = label_of(name)
            if name == "rate_criteria":
                choices = [("", f"Default: {inherited[name]}"), *((one.label, str(one)) for one in STANDARD)]
                self.fields[name] = forms.ChoiceField(label=label, required=False, choices=choices)
            else:
                box = forms.NumberInput({"placeholder": f"Default: {inherited[name]:g}", "step": "any"})
                self.fields[name] = forms.FloatField(
                    label=label, required=False, min_value=0, widget=box, help_text=about.get("help", "")
                )
        self.fields["reason"] = self.fields.pop("reason")

    def own_values(self) -> dict[str, Any]:
        return {name: value for name in SETTINGS if (value := self.cleaned_data[name]) not in (None, "")}
