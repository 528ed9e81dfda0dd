import django_filters

from apps.intake.models import Arrival, Run
from apps.intake.sorting import kind_labels


class ArrivalFilter(django_filters.FilterSet):
    name = django_filters.CharFilter(lookup_expr="icontains", label="File name", max_length=200)
    state = django_filters.ChoiceFilter(choices=Arrival.State.choices, label="State")
    kind = django_filters.ChoiceFilter(choices=lambda: kind_labels().items(), label="Kind")


class RunFilter(django_filters.FilterSet):
    trigger = django_filters.ChoiceFilter(choices=Run.Trigger.choices, label="Started by")
