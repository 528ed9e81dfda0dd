import django_filters

from apps.alerts.models import Mail


class MailFilter(django_filters.FilterSet):
    state = django_filters.ChoiceFilter(choices=Mail.State.choices, label="State")
    kind = django_filters.ChoiceFilter(choices=Mail.Kind.choices, label="Kind")
