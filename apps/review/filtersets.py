import django_filters
from django import forms
from django.db.models import QuerySet

from apps.accounts.selectors import with_role
from apps.core.access import Role
from apps.core.lists import DayFilter
from apps.machines.models import Machine
from apps.plans.selectors import plans_matching
from apps.review.models import Review, Status


class ReviewFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Patient or plan", method="search", max_length=200)
    status = django_filters.ChoiceFilter(choices=Status.choices, label="Status")
    machine = django_filters.ModelChoiceFilter(
        "plan__machine", queryset=Machine.objects.all(), label="Machine"
    )
    assignee = django_filters.ModelChoiceFilter(queryset=with_role(Role.PHYSICIST), label="Assigned to")
    plan_class = django_filters.CharFilter(lookup_expr="istartswith", label="Class", max_length=200)
    treated_unchecked = django_filters.BooleanFilter(
        label="Treated unchecked",
        widget=forms.Select(choices=[("", "All"), ("true", "Yes"), ("false", "No")]),
    )
    cause = django_filters.CharFilter("waits__key", widget=forms.HiddenInput, max_length=200)
    since = DayFilter("plan__received_at", "gte", label="Received from")
    until = DayFilter("plan__received_at", "lte")

    def search(self, reviews: QuerySet[Review], name: str, words: str) -> QuerySet[Review]:
        return reviews.filter(plan__in=list(plans_matching(words).values_list("pk", flat=True)))
