import ssl
from typing import Any

from django import forms

from apps.alerts.models import MailServer
from qaplatform import tls


class MailServerForm(forms.ModelForm):
    new_password = forms.CharField(
        label="Password",
        required=False,
        strip=False,
        max_length=1000,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Leave it empty to keep the stored one.",
    )
    field_order = ["enabled", "host", "port", "security", "username", "new_password"]

    class Meta:
        model = MailServer
        fields = ["enabled", "host", "port", "security", "username", "sender", "also_to", "site", "authority"]
        widgets = {"authority": forms.Textarea({"rows": 3})}

    def clean_authority(self) -> str:
        try:
            tls.client_context(authority_pem=self.cleaned_data["authority"])
        except (ssl.SSLError, TypeError, ValueError) as error:
            raise forms.ValidationError(
                "Paste a certificate, from -----BEGIN CERTIFICATE----- on."
            ) from error
        return self.cleaned_data["authority"]

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if not data.get("username"):
            self.instance.password = ""
        elif data.get("security") == MailServer.Security.NONE:
            self.add_error("security", "A password is sent only over STARTTLS or TLS.")
        elif password := data.get("new_password"):
            if not (password + data["username"]).isascii():
                self.add_error("new_password", "The user name and password must be plain ASCII.")
            self.instance.password = password
        elif not self.instance.password or {"host", "port", "username", "authority"} & set(self.changed_data):
            # Or the stored password could be read by pointing the platform at a server of one's own.
            self.add_error("new_password", "Give the password for this server and user name.")
        return data
