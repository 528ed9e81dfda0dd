from datetime import date, timedelta

from django import forms
from django.utils import timezone

from apps.core.forms import PLAUSIBLE_DAYS, DateInput


def _end_of_last_month() -> date:
    return timezone.localdate().replace(day=1) - timedelta(days=1)


def _a_year_earlier() -> date:
    today = timezone.localdate()
    return date(today.year - 1, today.month, 1)


class PackForm(forms.Form):
    since = forms.DateField(
        label="From", initial=_a_year_earlier, widget=DateInput, validators=PLAUSIBLE_DAYS
    )
    until = forms.DateField(
        label="To", initial=_end_of_last_month, widget=DateInput, validators=PLAUSIBLE_DAYS
    )
