from typing import Any

from django import forms
from django.contrib.auth.password_validation import validate_password

from apps.accounts.models import User
from apps.core.access import Role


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
        help_text="At least 12 characters. Leave it empty to keep the password, or for directory login.",
    )

    class Meta:
        model = User
        fields = ["username", "full_name", "email", "roles", "is_active"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["username"].disabled = self.instance.pk is not None  # the audit trail names people by it

    def clean_new_password(self) -> str:
        if password := self.cleaned_data["new_password"]:
            validate_password(password, self.instance)
        return password
