import django_filters
from django.db.models import QuerySet

from apps.core.lists import DayFilter
from apps.dose_checks.models import CheckVerdict, DoseCheck
from apps.machines.models import Machine, technique_choices
from apps.plans.selectors import plans_matching


class CheckFilter(django_filters.FilterSet):
    search = django_filters.CharFilter(label="Patient or plan", method="matching", max_length=200)
    verdict = django_filters.ChoiceFilter(label="Result", choices=CheckVerdict.choices)
    machine = django_filters.ModelChoiceFilter(label="Machine", queryset=Machine.objects.all())
    technique = django_filters.ChoiceFilter(label="Technique", choices=list(technique_choices().items()))
    since = DayFilter("at", "gte")
    until = DayFilter("at", "lte")

    def matching(self, checks: QuerySet[DoseCheck], _: str, text: str) -> QuerySet[DoseCheck]:
        return checks.filter(plan__in=plans_matching(text))
