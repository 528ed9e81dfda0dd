from typing import Any

from django import forms
from django.db.models import Q
from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.core.forms import ProseField
from apps.deliveries import selectors
from apps.deliveries.models import Field, Log
from apps.machines.models import Machine
from apps.plans.models import Beam

MAX_SETTLED_TOGETHER = 100
MAX_MOVED_TOGETHER = 50_000


class SettleForm(forms.Form):
    beam = forms.ChoiceField(label="This field delivered", widget=forms.RadioSelect)
    together = forms.BooleanField(required=False)
    reason = ProseField()

    def __init__(self, field: Field, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.field, self.alike = field, list(selectors.in_like_doubt(field)[:MAX_SETTLED_TOGETHER])
        if count := len(self.alike):
            label = (
                f"So did the {count} other doubtful deliver{pluralize(count, 'y,ies')} of the same geometry"
            )
            self.fields["together"].label = label
        else:
            del self.fields["together"]
        evidence = dict(field.candidates.values_list("beam_id", "evidence"))
        offered = Q(pk__in=[*evidence, field.beam_id])
        if field.plan.patient:
            offered |= Q(plan__patient=field.plan.patient)
        beams = Beam.objects.filter(offered).select_related("plan__patient").defer("signature", "model_input")
        self.beams = {str(beam.pk): beam for beam in sorted(beams, key=lambda beam: beam.pk not in evidence)}
        choices = [
            (key, f"{_describe(beam)} {evidence.get(beam.pk, '')}") for key, beam in self.beams.items()
        ]
        self.fields["beam"].choices = [*choices, ("none", "None of the stored beams")]  # type: ignore[attr-defined]

    def clean_beam(self) -> Beam | None:
        return self.beams.get(self.cleaned_data["beam"])

    @property
    def chosen_fields(self) -> list[Field]:
        return [self.field, *(self.alike if self.cleaned_data.get("together") else [])]


def _describe(beam: Beam) -> str:
    """With enough to tell two exports of one plan apart."""
    plan = beam.plan
    kind = f"verification {plan}" if plan.is_verification else str(plan)
    dated = f"dated {plan.planned_on}, " if plan.planned_on else ""
    received = f"received {timezone.localtime(plan.received_at):%Y-%m-%d %H:%M} as no. {plan.pk}"
    return f"{plan.patient or 'No patient'}, {kind} ({dated}{received}, UID {plan.uid}), {beam}, {beam.mu:.1f} MU."


class MoveForm(forms.Form):
    machine = forms.ModelChoiceField(Machine.objects.none(), label="The linac that delivered it")
    which = forms.ChoiceField(label="Move", widget=forms.RadioSelect, initial=lambda: "log")
    reason = ProseField()

    def __init__(self, log: Log, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fields["machine"].queryset = Machine.objects.exclude(pk=log.machine_id)  # type: ignore[attr-defined]
        own, day = log.machine.logs.all(), timezone.localdate(log.stored_at)
        self.logs = {
            "log": own.filter(pk=log.pk),
            "day": own.filter(stored_at__date=day),
            "since": own.filter(stored_at__date__gte=day),
            "serial": own.filter(serial=log.serial) if log.serial else own.none(),
        }
        choices, counts = [("log", "This log")], {0, 1}
        for key, words in (
            ("serial", f"that state the serial number {log.serial}"),
            ("day", f"that were stored on {day}"),
            ("since", f"that were stored on {day} or later"),
        ):
            if (count := self.logs[key].count()) not in counts and count <= MAX_MOVED_TOGETHER:
                choices.append((key, f"All {count:,} logs of {log.machine} {words}"))
                counts.add(count)
        self.fields["which"].choices = choices  # type: ignore[attr-defined]

    @property
    def log_ids(self) -> list[int]:
        return list(self.logs[self.cleaned_data["which"]].order_by("pk").values_list("pk", flat=True))
