from typing import Any

from django import forms

from apps.audit.forms import SignatureForm
from apps.core.access import Request
from apps.core.forms import ProseField
from apps.registry.kinds import ModelKind
from apps.registry.models import ModelStatus
from apps.registry.scopes import Scope
from apps.registry.selectors import fingerprint
from apps.registry.services import next_statuses

MAX_LINE_CHARACTERS = 500


class MoveForm(forms.Form):
    status = forms.TypedChoiceField(label="New status", coerce=ModelStatus, widget=forms.RadioSelect)
    reason = ProseField()
    confirmed = forms.BooleanField(label="To retire it, tick here too", required=False)

    def __init__(self, kind: ModelKind, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        unsigned = next_statuses(kind.version) - {ModelStatus.COMMISSIONED}
        self.fields["status"].choices = [(one.value, one.label) for one in ModelStatus if one in unsigned]  # type: ignore[attr-defined]
        self.fields["confirmed"].help_text = kind.retiring_means()
        if ModelStatus.RETIRED not in unsigned:
            del self.fields["confirmed"]

    def clean_confirmed(self) -> None:
        if self.cleaned_data.get("status") == ModelStatus.RETIRED and not self.cleaned_data["confirmed"]:
            raise forms.ValidationError("Nothing was changed. Tick this box if you mean to retire the model.")


class LinesField(ProseField):
    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        lines = [" ".join(line.split()) for line in super().clean(value).splitlines()]
        if max(map(len, lines)) > MAX_LINE_CHARACTERS:
            raise forms.ValidationError(f"A line has at most {MAX_LINE_CHARACTERS} characters.")
        return list(dict.fromkeys(filter(None, lines)))


class CommissionForm(SignatureForm):
    """A field for each dimension of the kind's scope."""

    reason = ProseField(help_text="Why the evidence above is enough for this scope.")

    def __init__(self, request: Request, kind: ModelKind) -> None:
        scope = kind.version.scope or kind.suggested_scope()
        super().__init__(request, fingerprint(kind), initial=scope.model_dump())
        offered = kind.choices()
        for dimension, choices in offered.items():
            self.fields[dimension] = (
                LinesField(help_text="One on each line.")
                if choices is None
                else forms.MultipleChoiceField(choices=choices, widget=forms.CheckboxSelectMultiple)
            )
        self.order_fields(offered)

    @property
    def scope(self) -> Scope:
        return Scope.model_validate(self.cleaned_data)
