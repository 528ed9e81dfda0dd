import django_filters
from django.db.models import Q, QuerySet

from apps.core.lists import DayFilter
from apps.dose.models import Case


class CaseFilter(django_filters.FilterSet):
    search = django_filters.CharFilter(label="Patient or case", method="containing", max_length=200)
    since = DayFilter("created_at", "gte")
    until = DayFilter("created_at", "lte")

    def containing(self, cases: QuerySet[Case], _: str, text: str) -> QuerySet[Case]:
        patient = Q(structure_set__patient__identifier__icontains=text) | Q(
            structure_set__patient__name__icontains=text
        )
        return cases.filter(patient | Q(structure_set__label__icontains=text))
