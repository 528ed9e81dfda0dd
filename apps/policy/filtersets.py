import django_filters


class RecordFilter(django_filters.FilterSet):
    patient = django_filters.CharFilter("patient__identifier", "iexact", label="Patient ID", max_length=200)
    has_plan = django_filters.BooleanFilter(label="Its plan is stored")
