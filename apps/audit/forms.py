from typing import Any

from django import forms
from django.contrib.auth import authenticate

from apps.audit.services import EVIDENCE_CHANGED
from apps.core.access import Request
from apps.core.forms import posted


def check_password(request: Request, password: str) -> None:
    """Raise ValidationError unless it is this person's. A wrong one counts towards a lock-out, as at login."""
    if authenticate(request, username=request.user.username, password=password) != request.user:
        raise forms.ValidationError("That is not your password.")


class SignatureForm(forms.Form):
    """Asks for the password again, and carries the fingerprint of the evidence on the page.

    Subclass it for more fields, then pass ``cleaned_data["evidence"]`` to ``sign`` as ``seen``.
    """

    evidence = forms.CharField(widget=forms.HiddenInput, max_length=64)
    password = forms.CharField(
        label="Your password",
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "off"}),
        max_length=1000,
    )

    def __init__(self, request: Request, evidence: str, **kwargs: Any) -> None:
        super().__init__(**posted(request), **kwargs)
        self.request = request
        self.fields["evidence"].initial = evidence
        self.fields["password"] = self.fields.pop("password")  # last, beside the button
        self.is_stale = self.is_bound and self.data.get(self.add_prefix("evidence")) != evidence
        if self.is_stale:
            # The page that reports the refusal shows the new evidence, so it carries the new fingerprint.
            self.data = request.POST.copy()
            self.data[self.add_prefix("evidence")] = evidence

    def clean_password(self) -> str:
        check_password(self.request, self.cleaned_data["password"])
        return ""

    def clean(self) -> dict[str, Any]:
        if self.is_stale:
            raise forms.ValidationError(EVIDENCE_CHANGED)
        return self.cleaned_data
