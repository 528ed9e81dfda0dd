import django_filters
from django.db.models import Q, QuerySet

from apps.audit.models import Entry
from apps.core.lists import DayFilter


class EntryFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Words", method="search", max_length=200)
    actor = django_filters.CharFilter(label="User")
    patient = django_filters.CharFilter(label="Patient ID")
    action = django_filters.CharFilter(label="Action starts with", lookup_expr="startswith")
    since = DayFilter("at", "gte")
    until = DayFilter("at", "lte")

    def search(self, entries: QuerySet[Entry], name: str, words: str) -> QuerySet[Entry]:
        return entries.filter(Q(summary__icontains=words) | Q(reason__icontains=words))
