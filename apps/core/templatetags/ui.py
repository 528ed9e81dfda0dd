"""Tags that every template has without loading them."""

from typing import Any

from django import forms, template
from django.template.base import render_value_in_context
from django.templatetags.static import static
from django.utils.html import format_html, json_script
from django.utils.safestring import mark_safe
from django_tables2 import Table

from apps.core.stamps import stamp

register = template.Library()
register.simple_tag(static, name="static")
register.simple_tag(stamp)

# Each tone has a mark of its own, so that status never rests on colour alone.
MARKS = {"bad": "✕", "warn": "▲", "unknown": "?", "info": "●", "good": "✓", "neutral": "–"}


@register.simple_tag
def badge(text: object, tone: str = "neutral") -> str:
    """A status in words, with its tone's colour and mark."""
    return format_html(
        '<span class="qa-badge qa-{}"><span aria-hidden="true">{}</span> {}</span>', tone, MARKS[tone], text
    )


@register.simple_tag
def chart(figure: dict[str, Any], description: str) -> str:
    return format_html(
        '<div class="qa-chart" role="figure" aria-label="{}" style="min-height:{}px">{}</div>',
        description,
        figure["layout"]["height"],
        json_script(figure),
    )


@register.simple_tag(takes_context=True)
def table_rows(context: template.Context, table: Table) -> str:
    """A table's shown rows. A column's attributes are worked out once, so they cannot depend on the row."""
    starts = [format_html("<td {}>", column.attrs["td"].as_html()) for column in table.columns]
    rows = []
    for row in table.shown_rows:
        cells = (render_value_in_context(cell, context) for cell in row)  # escaped, as {{ cell }} would be
        rows.append("".join(f"{start}{cell}</td>" for start, cell in zip(starts, cells, strict=True)))
    return mark_safe("\n".join(f"<tr>{cells}</tr>" for cells in rows))


@register.filter
def number(value: float | None, digits: int = 1) -> str:
    """The value to this many decimals, or a dash if there is none."""
    return f"{value:z.{digits}f}" if isinstance(value, int | float) else "—"


@register.filter
def control(field: forms.BoundField) -> str:
    """The field's widget with Tabler's classes."""
    widget = field.field.widget
    if isinstance(widget, forms.CheckboxSelectMultiple | forms.RadioSelect):
        return field.as_widget()
    css = "form-select" if isinstance(widget, forms.Select) else "form-control"
    if isinstance(widget, forms.CheckboxInput):
        css = "form-check-input"
    return field.as_widget(attrs={"class": f"{css} is-invalid" if field.errors else css})
