from typing import Any

import django_filters
from django.db.models import Q, QuerySet

from apps.core.lists import DayFilter
from apps.machines.models import Machine
from apps.scans.models import ScanSet
from ml_engine.formats.scans.model import DEPTH_DOSE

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
    "pdd_100_percent": "PDD10, at 100 mm (%)",
    "pdd_200_percent": "PDD20, at 200 mm (%)",
    "pdd_20_10": "PDD20/10",
    "r50_mm": "R50 (mm)",
}


def metric_digits(metric: str) -> int:
    return 3 if metric == "pdd_20_10" else 2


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
        key = "pdd_200_percent" if metric == "pdd_20_10" else metric  # the ratio is not stored

        def holds(column: str) -> Q:
            return Q(**{f"{column}__has_key": key}) & ~Q(**{f"{column}__contains": {key: None}})

        return rows.filter(holds("metrics") | (Q(facts__kind=DEPTH_DOSE) & holds("prepared__metrics")))
