import django_filters

from apps.core.lists import DayFilter


class RecordFilter(django_filters.FilterSet):
    patient = django_filters.CharFilter("patient__identifier", "iexact", label="Patient ID", max_length=200)
    has_plan = django_filters.BooleanFilter(label="Its plan is stored")
    since = DayFilter("received_at", "gte", label="Received from")
