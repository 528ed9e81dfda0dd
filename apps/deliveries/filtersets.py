import django_filters
from django.db.models import QuerySet

from apps.core.lists import DayFilter
from apps.deliveries.models import Field, FieldVerdict, Link
from apps.machines.models import Machine, technique_choices
from apps.plans.selectors import plans_matching


class FieldFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Patient or plan", method="search", max_length=200)
    machine = django_filters.ModelChoiceFilter(queryset=Machine.objects.all(), label="Machine")
    technique = django_filters.ChoiceFilter(
        choices=lambda: list(technique_choices().items()), label="Technique"
    )
    verdict = django_filters.ChoiceFilter(choices=FieldVerdict.choices, label="Result")
    link = django_filters.ChoiceFilter(choices=Link.choices, label="Plan link")
    since = DayFilter("delivered_at", "gte")
    until = DayFilter("delivered_at", "lte")

    def search(self, fields: QuerySet[Field], name: str, words: str) -> QuerySet[Field]:
        # With the ids in hand, PostgreSQL can tell a rare name from a common one and picks the right index.
        return fields.filter(plan__in=list(plans_matching(words).values_list("pk", flat=True)))
