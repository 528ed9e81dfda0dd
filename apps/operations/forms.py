from django import forms


class ResumeForm(forms.Form):
    is_only_one = forms.BooleanField(
        label="This is no drill, and the installation that was backed up no longer runs",
        help_text="Otherwise both would read the same folders, send the same mail and remove each other's backups.",
    )
