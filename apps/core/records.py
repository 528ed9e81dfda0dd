"""Typed records: JSON columns that are read and written through a versioned schema.

A schema is any type that pydantic knows, such as one of the engine's frozen dataclasses or a list of them.
A new field with a default needs nothing more. Any other change needs an upgrade, which is applied as a row is
read, so stored rows are never rewritten. Version 1 is stored as plain JSON, and later ones with their number.
"""

import json
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from django.db import models
from django.db.models.fields.json import DataContains, KeyTransform
from pydantic import ConfigDict, TypeAdapter, ValidationError

from qaplatform import RELEASE

T = TypeVar("T")
Written = TypeVar("Written")
Read = TypeVar("Read")
Upgrade = Callable[[Any], Any]  # from one version's JSON to the next one's

if TYPE_CHECKING:
    from django.db.models import JSONField as _JSONField
    from typing_extensions import TypeForm
else:

    class _JSONField(models.JSONField, Generic[Written, Read]):
        """Django's own is generic only to a type checker."""


VERSION = "$version"
VALUE = "$value"  # holds a record that is not an object, and so has no room for its version
# An unknown key is refused, since dropping it could lose a finding. Errors are logged, so they quote no values.
_CONFIG = ConfigDict(extra="forbid", hide_input_in_errors=True, ser_json_inf_nan="constants")


class RecordError(Exception):
    """A value does not fit its column's schema. This is a fault of the installation, and never bad input."""


class _Column(_JSONField[Written, Read]):
    """Migrations see a plain JSONField."""

    def deconstruct(self) -> Any:
        name, _, args, options = super().deconstruct()
        return name, "django.db.models.JSONField", args, options

    def clone(self) -> Any:
        _, _, args, options = self.deconstruct()
        return models.JSONField(*args, **options)


class FreeFormField(_Column[Any, Any]):
    """A JSON column that has no schema, because its shape is up to whoever writes the row."""


class RecordField(_Column[Written, Read]):
    """A JSON column that holds a ``schema``. ``upgrades[0]`` turns version 1 into version 2, and so on.

    Lookups by key, such as ``summary__findings``, see the stored JSON, whatever its version.
    """

    def __init__(
        self: "RecordField[T, T]", schema: "TypeForm[T]", *, upgrades: Sequence[Upgrade] = (), **options: Any
    ) -> None:
        self.schema: Any = schema
        self.upgrades, self.version = upgrades, len(upgrades) + 1
        super().__init__(**options)

    @cached_property
    def adapter(self) -> TypeAdapter:
        return TypeAdapter(self.schema | None, config=_CONFIG)  # a bare dataclass would take no config

    def from_json(self, stored: Any) -> Any:
        """The record that a column's JSON stands for, of whichever version."""
        version = 1
        if isinstance(stored, dict) and isinstance(stored.get(VERSION), int):
            stored = dict(stored)
            version = stored.pop(VERSION)
            stored = stored.get(VALUE, stored)
        if version > self.version:
            raise RecordError(
                f"A later release wrote version {version} of {self}, and release {RELEASE} reads up to "
                f"version {self.version}. Upgrade the platform."
            )
        for upgrade in self.upgrades[version - 1 :]:
            stored = upgrade(stored)
        return self._checked(self.adapter.validate_python, stored)

    def to_json(self, record: Any) -> Any:
        """What the column stores. A record that could not be read again is refused now, while it can be mended."""
        record = self._checked(self.adapter.validate_python, record)
        stored = self.adapter.dump_python(record, mode="json", warnings=False)
        self._checked(self.adapter.validate_python, stored)
        if self.version == 1 or stored is None:
            return stored
        return {VERSION: self.version} | (stored if isinstance(stored, dict) else {VALUE: stored})

    def _checked(self, validate: Callable[[Any], Any], value: Any) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            raise RecordError(f"A value of {self} does not fit version {self.version}: {error}") from None

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        if value is None:
            return None
        if self.upgrades or VERSION in value:
            return self.from_json(json.loads(value))
        return self._checked(self.adapter.validate_json, value)

    def get_prep_value(self, value: Any) -> Any:
        return self.to_json(value)

    def value_from_object(self, obj: models.Model) -> Any:
        """The value as JSON, for the audit trail's record of a change."""
        return self.to_json(super().value_from_object(obj))

    def validate(self, value: Any, model_instance: models.Model | None) -> None:
        super().validate(self.to_json(value), model_instance)

    def get_transform(self, name: str) -> Any:
        """What a key holds is only part of a record, so it comes as plain JSON."""
        return partial(KeyTransform, name, output_field=models.JSONField())

    def deconstruct(self) -> Any:
        """Migrations never name the schema, so it can be renamed or moved."""
        name, path, args, options = super().deconstruct()
        if self.has_default():
            empty = self.adapter.dump_python(self.get_default(), mode="json", warnings=False)
            options["default"] = None if empty is None else type(empty)
        return name, path, args, options


@RecordField.register_lookup
class _Contains(DataContains):
    prepare_rhs = False  # it is given part of a record


def as_stored(column: str) -> models.Expression:
    """A column's JSON, untouched by its schema. Signed digests take this, so that no new field changes them."""
    return models.ExpressionWrapper(models.F(column), models.JSONField())


def this_release() -> str:
    return RELEASE


def release_field() -> "models.CharField[str, str]":
    """The release that made an analysis. Release 0.1.0 did not say, so older rows get its number."""
    return models.CharField(max_length=20, default=this_release, db_default="0.1.0", editable=False)
