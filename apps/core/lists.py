"""A list page is a queryset, a filterset and a table."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

import django_filters
import django_tables2 as tables
from django.contrib import messages
from django.core.exceptions import FieldDoesNotExist
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.text import slugify
from django_tables2.rows import BoundRows

from apps.core.exports import spreadsheet
from apps.core.forms import PLAUSIBLE_DAYS, DateInput
from apps.core.templatetags.ui import badge

PAGE_ROWS = 50
MAX_PAGE = 2000
MAX_EXPORT_ROWS = 100_000
WIDE_ONLY = {"cell": {"class": "qa-wide-only"}}  # a column's attrs: a tablet does without it


class DayFilter(django_filters.DateFilter):
    """Filters from (``gte``) or through (``lte``) a day in the clinic's zone, in a way that an index can serve."""

    def __init__(self, field_name: str, lookup_expr: str, **kwargs: Any) -> None:
        kwargs.setdefault("label", "From" if lookup_expr == "gte" else "To")
        super().__init__(field_name, lookup_expr, widget=DateInput, validators=PLAUSIBLE_DAYS, **kwargs)

    def filter(self, rows: QuerySet[Any], day: date | None) -> QuerySet[Any]:
        if day is None:
            return rows
        start = datetime.combine(day, time(), timezone.get_current_timezone())
        if self.lookup_expr == "gte":
            return rows.filter(**{f"{self.field_name}__gte": start})
        return rows.filter(**{f"{self.field_name}__lt": start + timedelta(days=1)})


class NumberColumn(tables.Column):
    def __init__(self, *args: Any, digits: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, attrs={"cell": {"class": "text-end"}}, **kwargs)
        self.digits = digits

    def render(self, value: float) -> str:
        return f"{value:z.{self.digits}f}"

    def value(self, value: float) -> float:
        return value


class BadgeColumn(tables.Column):
    """A status in words, with the mark and colour of the row's ``tone``."""

    def __init__(self, *args: Any, tone: str = "tone", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.tone = tables.A(tone)

    def render(self, value: str, record: Any) -> str:
        return badge(value, self.tone.resolve(record))

    def value(self, value: str) -> str:
        return value


def _choices(model: type[Model] | None, accessor: tables.A) -> dict[Any, str]:
    try:
        return dict(getattr(accessor.get_field(model), "flatchoices", ()))
    except FieldDoesNotExist:
        return {}


def _export_rows(table: tables.Table) -> Iterator[list[Any]]:
    """Stored values rather than rendered cells: numbers stay numbers, and it is many times faster."""
    columns = [column for column in table.columns.iterall() if not column.column.exclude_from_export]
    yield [column.header for column in columns]
    model = table.data.model
    readers = [
        (getattr(table, f"value_{c.name}", None), c.accessor, _choices(model, c.accessor)) for c in columns
    ]
    records = table.data.data
    for record in records.iterator(2000) if isinstance(records, QuerySet) else records:
        row = []
        for own, accessor, choices in readers:
            value = own(record=record) if own else accessor.resolve(record, quiet=True)
            row.append(choices.get(value, value) if choices else value)
        yield row


def export_if_asked(request: HttpRequest, table: tables.Table, title: str) -> HttpResponse | None:
    """Answer ``?export=csv`` or ``xlsx``. A table may define ``value_<column>(record)`` for it."""
    if (kind := request.GET.get(f"{table.prefix}export")) not in ("csv", "xlsx"):
        return None
    records = table.data.data
    counted = (
        records.order_by()[: MAX_EXPORT_ROWS + 1].count() if isinstance(records, QuerySet) else len(records)
    )
    if counted > MAX_EXPORT_ROWS:
        messages.error(request, f"An export holds at most {MAX_EXPORT_ROWS:,} rows. Narrow the filters.")
        return None
    return spreadsheet(_export_rows(table), slugify(title), kind)


def page_of(request: HttpRequest, table: tables.Table) -> tables.Table:
    """Sort and page a table as the URL says, without counting rows, which is slow at a million."""
    tables.RequestConfig(request, paginate=False).configure(table)
    if isinstance(records := table.data.data, QuerySet) and table.order_by:
        table.data.data = records.order_by(*records.query.order_by, "-pk")  # ties must not move between pages
    asked = request.GET.get(table.prefixed_page_field, "")
    number = min(max(int(asked), 1), MAX_PAGE) if asked.isdecimal() and len(asked) < 9 else 1
    wanted = slice((number - 1) * PAGE_ROWS, number * PAGE_ROWS + 1)
    records = table.data.data
    if isinstance(records, QuerySet) and records.query.select_related and (number > 1 or table.order_by):
        # Sorting or skipping thousands of keys is several times quicker than doing so with their joined rows.
        rows = list(
            BoundRows(records.filter(pk__in=list(records.values_list("pk", flat=True)[wanted])), table)
        )
    else:
        rows = list(table.rows[wanted])
    table.shown_rows = rows[:PAGE_ROWS]
    table.previous_page = number - 1
    table.next_page = number + 1 if len(rows) > PAGE_ROWS else 0
    return table


def unpaged(table: tables.Table) -> tables.Table:
    """A short table, shown whole and in its given order, without exports."""
    table.orderable, table.is_unpaged = False, True
    table.shown_rows = list(table.rows)
    return table


def list_page(
    request: HttpRequest,
    rows: QuerySet[Any],
    table_class: type[tables.Table],
    filterset_class: type[django_filters.FilterSet] | None = None,
    *,
    title: str,
    template: str = "core/list.html",
    **context: Any,
) -> HttpResponse:
    """Show the rows as a filtered, sorted and paged table, or export them if the address asks."""
    filterset = filterset_class(request.GET, rows, request=request) if filterset_class else None
    if filterset:
        rows = filterset.qs if filterset.is_valid() else rows.none()
    table = table_class(rows)
    tables.RequestConfig(request, paginate=False).configure(table)
    if export := export_if_asked(request, table, title):
        return export
    return render(
        request, template, {"title": title, "table": page_of(request, table), "filter": filterset, **context}
    )
