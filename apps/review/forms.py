from typing import Any

from django import forms

from apps.accounts.selectors import with_role
from apps.audit.forms import SignatureForm
from apps.core.access import Request, Role
from apps.core.forms import ProseField
from apps.review.models import Kind
from apps.review.standing import Standing

DECISIONS = {
    Kind.COUNTERSIGN: "Countersign the acceptance",
    Kind.ACCEPT: "Accept",
    Kind.ACCEPT_WITH_REASON: "Accept with a reason",
    Kind.REMEASURE: "Remeasure",
    Kind.REPLAN: "Replan",
}


class DecisionForm(SignatureForm):
    kind = forms.TypedChoiceField(label="Decision", coerce=Kind, widget=forms.RadioSelect)
    reason = ProseField(required=False)

    def __init__(self, request: Request, standing: Standing) -> None:
        super().__init__(request, standing.fingerprint)
        offered = [
            (kind.value, label)
            for kind, label in DECISIONS.items()
            if not standing.refusal(request.user, kind) and (kind != Kind.REMEASURE or standing.was_measured)
        ]
        self.fields["kind"].choices = offered  # type: ignore[attr-defined]


class NoteForm(forms.Form):
    kind = forms.TypedChoiceField(
        coerce=Kind,
        choices=[(kind.value, kind.label) for kind in (Kind.COMMENT, Kind.ORDER, Kind.WITHDRAW, Kind.ASSIGN)],
    )
    text = ProseField(label="Comment, or a note for the order", required=False)
    assignee = forms.ModelChoiceField(
        with_role(Role.PHYSICIST), label="Assigned to", required=False, empty_label="Nobody"
    )

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(auto_id="note_%s", **kwargs)


class TogetherForm(SignatureForm):
    """Each ticked box holds a plan's id and the fingerprint of its evidence as the list showed it."""

    plans = forms.Field(
        widget=forms.MultipleHiddenInput, error_messages={"required": "Tick at least one plan."}
    )

    def __init__(self, request: Request) -> None:
        super().__init__(request, "each plan's own")

    def clean_plans(self) -> dict[int, str]:
        ticked = [value.partition(":") for value in self.cleaned_data["plans"]]
        return {int(pk): fingerprint for pk, _, fingerprint in ticked if pk.isdecimal() and len(pk) < 18}
