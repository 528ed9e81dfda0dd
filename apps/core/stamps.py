"""Stale forms. A form carries a stamp of the stored values that it showed, and is refused once they have changed."""

import hashlib
import json
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.http import HttpRequest
from django.utils.html import format_html

from ml_engine.errors import InputError

STAMP = "stamp"
OTHER_STATE = "*"  # in a stamp, beside the names of fields
STALE = "Nothing was saved, because this was changed after you opened the page. Check it, then try again."
FIELD_CHANGED = "This was changed meanwhile, and now shows the stored value."


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _input(digests: dict[str, str]) -> str:
    return format_html('<input type="hidden" name="{}" value="{}">', STAMP, urlencode(digests))


def _changed(request: HttpRequest, digests: dict[str, str]) -> set[str]:
    """The parts of the posted stamp that differ now. A script that sends none has been shown nothing."""
    if STAMP not in request.POST:
        return set()
    shown = dict(parse_qsl(request.POST[STAMP]))
    return {name for name in shown.keys() | digests.keys() if shown.get(name) != digests.get(name)}


def stamp(version: Any) -> str:
    """The hidden input for a form or button whose view calls ``refuse_if_changed``."""
    return _input({OTHER_STATE: _digest(version)})


def refuse_if_changed(request: HttpRequest, version: Any) -> None:
    """Raise InputError unless ``version`` is what the page gave to ``{% stamp %}``."""
    if _changed(request, {OTHER_STATE: _digest(version)}):
        raise InputError(STALE)


def _stored_values(form: forms.BaseForm) -> dict[str, Any]:
    """The initial values, but for suggestions: those given as callables, and a new row's defaults."""
    if isinstance(form, forms.BaseModelForm) and form.instance._state.adding:
        return {}
    values = {}
    for name, field in form.fields.items():
        initial = form.initial.get(name, field.initial)
        if not (field.widget.is_hidden or callable(initial) or initial in field.empty_values):
            values[name] = field.prepare_value(initial)
    return values


def guard(request: HttpRequest, form: forms.BaseForm, version: Any = None) -> None:
    """Give the form its ``stamp``, and an error if its initial values or ``version`` changed since it was shown.

    The refused form keeps what was typed, except in the changed fields, so sending it again undoes nothing.
    """
    stored = _stored_values(form)
    if form.is_multipart() and not stored and version is None:
        return  # stamped forms take turns, and uploads are long
    digests = {OTHER_STATE: _digest(version), **{name: _digest(value) for name, value in stored.items()}}
    form.stamp = _input(digests)  # type: ignore[attr-defined]
    if not form.is_bound or not (changed := _changed(request, digests)):
        return
    fields = [name for name in form.fields if name in changed]
    form.data = data = form.data.copy()  # type: ignore[attr-defined]
    for name in fields:
        value = stored.get(name, [])
        data.setlist(form.add_prefix(name), value if isinstance(value, list) else [value])
    form.add_error(None, STALE)
    for name in fields:
        form.add_error(name, FIELD_CHANGED)
