import django_filters
from django import forms
from django.db.models import QuerySet

from apps.core.lists import DayFilter
from apps.machine_qa.kinds import kind_choices
from apps.machine_qa.models import CONTENTS, Image, Result, Verdict
from apps.machines.models import Machine


def _box(method: str, label: str) -> django_filters.BooleanFilter:
    return django_filters.BooleanFilter(method=method, label=label, widget=forms.CheckboxInput)


class ResultFilter(django_filters.FilterSet):
    machine = django_filters.ModelChoiceFilter(queryset=Machine.objects.all(), label="Linac")
    test = django_filters.ChoiceFilter("kind", choices=list(kind_choices().items()), label="Test")
    energy = django_filters.CharFilter(lookup_expr="iexact", label="Energy", max_length=16)
    verdict = django_filters.ChoiceFilter(choices=Verdict.choices, label="Verdict")
    since = DayFilter("taken_at", "gte")
    until = DayFilter("taken_at", "lte")
    unsigned = _box("only_unsigned", "Not signed")
    ended = _box("with_ended", "With replaced and withdrawn")
    sheet = django_filters.NumberFilter("sheet_id", widget=forms.HiddenInput, decimal_places=0, max_digits=18)

    def only_unsigned(self, rows: QuerySet[Result], name: str, wanted: bool) -> QuerySet[Result]:
        return rows.filter(is_signed=False) if wanted else rows

    def with_ended(self, rows: QuerySet[Result], name: str, wanted: bool) -> QuerySet[Result]:
        return rows if wanted else rows.filter(state=Result.State.CURRENT)


class ImageFilter(django_filters.FilterSet):
    machine = django_filters.ModelChoiceFilter(queryset=Machine.objects.all(), label="Linac")
    content = django_filters.ChoiceFilter(choices=list(CONTENTS.items()), label="Shows")
    since = DayFilter("taken_at", "gte")
    until = DayFilter("taken_at", "lte")
    unsettled = _box("only_unsettled", "Only those that wait")

    def only_unsettled(self, rows: QuerySet[Image], name: str, wanted: bool) -> QuerySet[Image]:
        return rows.filter(state__in=Image.UNSETTLED) if wanted else rows
