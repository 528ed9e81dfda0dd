import django_filters

from apps.core.lists import DayFilter
from apps.incidents.models import State
from apps.machines.models import Machine


class IncidentFilter(django_filters.FilterSet):
    machine = django_filters.ModelChoiceFilter(queryset=Machine.objects.all(), label="Machine")
    state = django_filters.ChoiceFilter(choices=State.choices, label="State")
    since = DayFilter("last_seen_at", "gte")
    until = DayFilter("began_at", "lte")
