from typing import Any

from django import forms

from apps.core.forms import ProseField
from apps.registry.models import ModelVersion, Status
from apps.registry.services import NEXT


class MoveForm(forms.Form):
    status = forms.TypedChoiceField(label="New status", coerce=Status)
    reason = ProseField()

    def __init__(self, version: ModelVersion, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        unsigned = [status for status in Status if status in NEXT[version.status] - {Status.COMMISSIONED}]
        self.fields["status"].choices = [(status.value, status.label) for status in unsigned]  # type: ignore[attr-defined]
