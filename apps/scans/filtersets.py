from typing import Any

import django_filters
from django.db.models import QuerySet

from apps.core.lists import DayFilter
from apps.machines.models import Machine
from apps.scans.models import ScanSet

# By the engine's name for each.
METRIC_LABELS = {
    "symmetry_percent": "Symmetry (%)",
    "flatness_percent": "Flatness (%)",
    "unflatness": "Unflatness",
    "width_mm": "Width (mm)",
    "centre_mm": "Centre (mm)",
    "penumbra_left_mm": "Left penumbra (mm)",
    "penumbra_right_mm": "Right penumbra (mm)",
    "dmax_mm": "Depth of the maximum (mm)",
    "pdd_100_percent": "Depth dose at 100 mm (%)",
    "pdd_200_percent": "Depth dose at 200 mm (%)",
    "r50_mm": "R50 (mm)",
}


class SetFilter(django_filters.FilterSet):
    name = django_filters.CharFilter(lookup_expr="icontains", label="Name")
    machine = django_filters.ModelChoiceFilter(queryset=Machine.objects.all())
    source = django_filters.ChoiceFilter(choices=ScanSet.Source.choices)
    start = DayFilter("created_at", "gte", label="Added from")
    end = DayFilter("created_at", "lte")


class TrendFilter(django_filters.FilterSet):
    machine = django_filters.ModelChoiceFilter(
        "file__scan_set__machine", queryset=Machine.objects.all(), label="Machine", empty_label=None
    )
    metric = django_filters.ChoiceFilter(
        choices=list(METRIC_LABELS.items()), method="having", label="Metric", empty_label=None
    )
    label = django_filters.CharFilter(lookup_expr="icontains", label="Scan contains")
    start = DayFilter("measured_at", "gte")
    end = DayFilter("measured_at", "lte")

    def having(self, rows: QuerySet[Any], name: str, metric: str) -> QuerySet[Any]:
        return rows.filter(metrics__has_key=metric).exclude(metrics__contains={metric: None})
