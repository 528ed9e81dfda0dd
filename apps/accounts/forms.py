from typing import Any

from django import forms
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.password_validation import validate_password

from apps.accounts.models import User
from apps.audit.forms import check_password
from apps.core.access import Request, Role
from apps.core.forms import posted


class UserForm(forms.ModelForm):
    roles = forms.MultipleChoiceField(
        choices=Role.choices,
        widget=forms.CheckboxSelectMultiple,
        help_text="Viewers read. Physicists measure, set limits, decide and sign. Administrators manage "
        "people, machines and connections. Auditors read, the audit trail included.",
    )
    new_password = forms.CharField(
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="At least 12 characters. Leave it empty to keep the password, or for directory login. "
        "A new password, like switching the person off, ends their sessions and revokes their API tokens.",
    )

    class Meta:
        model = User
        fields = ["username", "full_name", "email", "roles", "is_active"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["username"].disabled = self.instance.pk is not None  # the audit trail names people by it

    def clean_new_password(self) -> str:
        if password := self.cleaned_data["new_password"]:
            # The instance does not hold what was typed until every field is clean.
            typed = {name: self.cleaned_data.get(name, "") for name in ("username", "email")}
            validate_password(password, User(**typed))
        return password


class OwnPasswordForm(PasswordChangeForm):
    def __init__(self, request: Request) -> None:
        super().__init__(request.user, **posted(request))
        self.request = request
        self.fields["new_password1"].help_text = "At least 12 characters, and unlike your user name."

    def clean_old_password(self) -> str:
        if not self.user.has_usable_password():
            raise forms.ValidationError("Your password is the directory's. Change it there.")
        check_password(self.request, self.cleaned_data["old_password"])
        return ""
