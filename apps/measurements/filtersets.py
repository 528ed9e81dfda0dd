import django_filters
from django import forms
from django.db.models import Q, QuerySet

from apps.core.lists import DayFilter
from apps.imaging.models import Patient
from apps.measurements.models import Measurement, PointDose, PointVerdict, ResultVerdict
from apps.measurements.selectors import INCOMPLETE


class MeasurementFilter(django_filters.FilterSet):
    search = django_filters.CharFilter(method="by_name", label="Patient ID or plan", max_length=200)
    verdict = django_filters.ChoiceFilter(choices=ResultVerdict.choices, label="Verdict")
    since = DayFilter("measured_at", "gte")
    until = DayFilter("measured_at", "lte")
    incomplete = django_filters.BooleanFilter(
        method="only_incomplete", label="Incomplete", widget=forms.CheckboxInput
    )
    plan = django_filters.NumberFilter("plan_id", widget=forms.HiddenInput, decimal_places=0, max_digits=18)
    sheet = django_filters.NumberFilter("sheet_id", widget=forms.HiddenInput, decimal_places=0, max_digits=18)

    def by_name(self, rows: QuerySet[Measurement], name: str, text: str) -> QuerySet[Measurement]:
        by_plan = Q(plan_name__icontains=text) | Q(plan__label__icontains=text)
        return rows.filter(Q(patient_key__contains=Patient.key_for(text)) | by_plan)

    def only_incomplete(self, rows: QuerySet[Measurement], name: str, wanted: bool) -> QuerySet[Measurement]:
        return rows.filter(INCOMPLETE) if wanted else rows


class PointDoseFilter(django_filters.FilterSet):
    search = django_filters.CharFilter(method="by_name", label="Patient ID or plan", max_length=200)
    verdict = django_filters.ChoiceFilter(choices=PointVerdict.choices, label="Verdict")
    since = DayFilter("measured_at", "gte")
    until = DayFilter("measured_at", "lte")
    plan = django_filters.NumberFilter("plan_id", widget=forms.HiddenInput, decimal_places=0, max_digits=18)

    def by_name(self, rows: QuerySet[PointDose], name: str, text: str) -> QuerySet[PointDose]:
        by_patient = Q(plan__patient__key__contains=Patient.key_for(text))
        return rows.filter(by_patient | Q(plan__label__icontains=text))
