"""Form rendering, shared fields, and the page that shows one form."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any, TypeVar

from django import forms
from django.contrib import messages
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Model
from django.forms.renderers import TemplatesSetting
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from apps.core.stamps import guard
from ml_engine.errors import InputError

Form = TypeVar("Form", bound=forms.BaseForm)
Row = TypeVar("Row", bound=Model)
MAX_TEXT_CHARACTERS = 4000
PLAUSIBLE_DAYS = (MinValueValidator(date(1990, 1, 1)), MaxValueValidator(date(2200, 1, 1)))


class Renderer(TemplatesSetting):
    form_template_name = "core/form.html"
    field_template_name = "core/field.html"


class DateInput(forms.DateInput):
    input_type = "date"


class ProseField(forms.CharField):
    """A reason or a comment."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_length=MAX_TEXT_CHARACTERS, widget=forms.Textarea({"rows": 3}), **kwargs)


class ReasonForm(forms.Form):
    reason = ProseField()


class _FilesInput(forms.FileInput):
    allow_multiple_selected = True


class FilesField(forms.FileField):
    """A field that takes several files at once, and cleans to a list of them."""

    widget = _FilesInput

    def clean(self, data: Any, initial: Any = None) -> list[Any]:
        cleaned = [super(FilesField, self).clean(file, initial) for file in data or [None]]
        return [file for file in cleaned if file]


def posted(request: HttpRequest) -> dict[str, Any]:
    """Keyword arguments that bind a form on POST and leave it blank otherwise."""
    return {"data": request.POST, "files": request.FILES} if request.method == "POST" else {}


def form_page(
    request: HttpRequest,
    form: Form,
    save: Callable[[Form], Any],
    *,
    title: str,
    submit: str = "Save",
    template: str = "core/form_page.html",
    stamp: Any = None,
    **context: Any,
) -> HttpResponse:
    """Show the form, or save it and go to the URL or row that ``save`` returns.

    An InputError comes back as the form's error. The form is refused if its initial values have changed
    since it was shown, or ``stamp`` has: any plain values that state what else the person relied on.
    """
    guard(request, form, stamp)
    if form.is_valid():
        try:
            return redirect(save(form))
        except InputError as error:
            form.add_error(None, str(error))
    return render(request, template, {"form": form, "title": title, "submit": submit, **context})


def reason_page(
    request: HttpRequest, act: Callable[[str], Any], *, then: Any = None, label: str = "Reason", **page: Any
) -> HttpResponse:
    """A ``form_page`` that asks only for a reason. It calls ``act`` with that, and goes to ``then`` or the result."""

    def save(form: ReasonForm) -> Any:
        result = act(form.cleaned_data["reason"])
        return then or result

    form = ReasonForm(**posted(request))
    form.fields["reason"].label = label
    return form_page(request, form, save, **page)


def row_to_edit(model: type[Row], pk: int | None) -> Row | None:
    """The instance for a form that both adds and changes rows: None when the address has no ``pk``."""
    return None if pk is None else get_object_or_404(model, pk=pk)


@contextmanager
def showing_errors(request: HttpRequest) -> Iterator[None]:
    """Turn an InputError into a message on the next page. It suits a button that has no form."""
    try:
        yield
    except InputError as error:
        messages.error(request, str(error))
