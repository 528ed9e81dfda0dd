import django_filters
from django.db.models import QuerySet
from django.db.models.functions import Collate, Upper

from apps.intake.models import Arrival, Run
from apps.intake.sorting import kind_labels


class ArrivalFilter(django_filters.FilterSet):
    name = django_filters.CharFilter(method="search", label="File name", max_length=200)
    state = django_filters.ChoiceFilter(choices=Arrival.State.choices, label="State")
    kind = django_filters.ChoiceFilter(choices=lambda: kind_labels().items(), label="Kind")

    def search(self, arrivals: QuerySet[Arrival], name: str, text: str) -> QuerySet[Arrival]:
        if not text.isascii():
            return arrivals.filter(name__icontains=text)
        # Ignoring the case of ASCII alone is several times quicker over a million names.
        return arrivals.alias(upper=Upper(Collate("name", "C"))).filter(upper__contains=text.upper())


class RunFilter(django_filters.FilterSet):
    trigger = django_filters.ChoiceFilter(choices=Run.Trigger.choices, label="Started by")
