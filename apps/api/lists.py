"""A list is a queryset and its page's filterset. It is paged by position, so every page costs the same."""

from typing import Any, Generic, TypeVar

import django_filters
from django import forms
from django.core import signing
from django.db.models import Q, QuerySet
from ninja.errors import ValidationError
from pydantic import BaseModel, Field

from apps.audit.services import record
from apps.core.access import Request

DEFAULT_ROWS, MAX_ROWS = 100, 1000
Item = TypeVar("Item")
Filters = type[django_filters.FilterSet]


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The address of the next page; null on the last.")


class IdFilter(django_filters.Filter):
    field_class = forms.IntegerField

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, min_value=1, max_value=2**63 - 1, **kwargs)


class Paging(forms.Form):
    limit = forms.IntegerField(
        label=f"Rows on a page; {DEFAULT_ROWS} unless given", min_value=1, max_value=MAX_ROWS, required=False
    )
    cursor = forms.CharField(label="Taken from `next`", required=False, max_length=1000)


def _parameter(name: str, field: forms.Field) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "string"}
    words = str(field.label or name.capitalize())
    if isinstance(field, forms.ModelChoiceField):
        schema, words = {"type": "integer"}, f"{words}, by id"
    elif isinstance(field, forms.ChoiceField):
        choices = {str(value): label for value, label in field.choices if value != ""}  # type: ignore[misc,union-attr]
        schema["enum"] = list(choices)
        words += ": " + ", ".join(f"`{value}` {label}" for value, label in choices.items())
    elif isinstance(field, forms.DateField):
        schema["format"] = "date"
    elif isinstance(field, forms.BooleanField):
        schema = {"type": "boolean"}
    elif isinstance(field, forms.IntegerField):
        schema = {"type": "integer"}
    return {"in": "query", "name": name, "description": words, "schema": schema}


def documented(filters: Filters) -> dict[str, Any]:
    """The ``openapi_extra`` that documents a list's filters and paging as query parameters."""
    fields = {name: one.field for name, one in filters.base_filters.items()} | Paging.base_fields
    return {"parameters": [_parameter(name, field) for name, field in fields.items()]}


def refuse(where: str, problems: dict[str, Any]) -> ValidationError:
    """A validation error with these messages by parameter name, shaped like the API's other ones."""
    return ValidationError(
        [{"loc": [where, name], "msg": " ".join(said), "type": "invalid"} for name, said in problems.items()]
    )


def _after(order: tuple[str, ...], last: list[Any]) -> Q:
    """The rows that follow ``last``. The bound on the leading column is what lets an index start there."""
    name, way = order[0].lstrip("-"), "lt" if order[0].startswith("-") else "gt"
    beyond = Q(**{f"{name}__{way}": last[0]})
    if len(order) == 1:
        return beyond
    return Q(**{f"{name}__{way}e": last[0]}) & (beyond | _after(order[1:], last[1:]))


def page(
    request: Request,
    rows: QuerySet[Any],
    filters: Filters,
    order: tuple[str, ...] = ("-pk",),
    *,
    audited: bool = True,
) -> dict[str, Any]:
    """One page of the filtered rows, with the address of the next.

    ``order`` must end in a unique column. A list that names patients is audited, as an export is.
    """
    filterset, paging = filters(request.GET, rows, request=request), Paging(request.GET)
    # A misspelt filter must not pass for a filter that everything matches.
    problems = {
        name: ["There is no such filter."]
        for name in request.GET.keys() - {*filterset.filters, *paging.fields}
    }
    problems |= {name: ["Give it once."] for name, values in request.GET.lists() if len(values) > 1}
    if problems := problems | filterset.errors | paging.errors:
        raise refuse("query", problems)
    rows, limit = filterset.qs.order_by(*order), paging.cleaned_data["limit"] or DEFAULT_ROWS
    if cursor := paging.cleaned_data["cursor"]:
        try:
            rows = rows.filter(_after(order, signing.Signer(salt=request.path).unsign_object(cursor)))
        except signing.BadSignature as error:
            raise refuse("query", {"cursor": ["That is not a cursor of this list."]}) from error
    found, following = list(rows[: limit + 1]), None
    if len(found) > limit:
        del found[limit:]
        query, last = request.GET.copy(), [str(getattr(found[-1], name.lstrip("-"))) for name in order]
        query["cursor"] = signing.Signer(salt=request.path).sign_object(last)
        following = request.build_absolute_uri(f"?{query.urlencode()}")
    if audited and found:
        record(request.user, "data.listed", f"Read {len(found)} row(s) of {request.get_full_path()}")
    return {"items": found, "next": following}
