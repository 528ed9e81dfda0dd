"""What a model is signed for, and what it is asked about."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, field_validator, model_serializer

from apps.machines.models import Machine, technique_choices


class Use(NamedTuple):
    """The circumstances in which a model would be used. What is not known stays None, which no scope lists."""

    machine: int | None = None
    technique: str | None = None
    energy: str | None = None
    site: str | None = None


class Scope(BaseModel):
    """What a model is commissioned for. Each kind uses some of these dimensions, and leaves the others empty."""

    model_config = ConfigDict(frozen=True)

    # In the order of Use's fields.
    machines: tuple[int, ...] = ()
    techniques: tuple[str, ...] = ()
    energies: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()

    @field_validator("sites", mode="before")
    @classmethod
    def _one_or_several(cls, sites: Any) -> Any:
        """Release 0.1.0 signed for one line of text, and what was signed is never rewritten."""
        return [sites] if isinstance(sites, str) else sites

    def __bool__(self) -> bool:
        return any(values for _, values in self)

    def __str__(self) -> str:
        machines = Machine.objects.filter(pk__in=self.machines)
        techniques = (technique_choices().get(key, key) for key in self.techniques)
        return ", ".join([*map(str, machines), *techniques, *self.energies, *self.sites])

    def covers(self, use: Use) -> bool:
        return bool(self) and all(
            value in values for (_, values), value in zip(self, use, strict=True) if values
        )

    def uses(self) -> Iterator[Use]:
        """Every combination of the scope's values."""
        return map(Use._make, product(*(values or [None] for _, values in self)))

    @model_serializer
    def _without_empty_dimensions(self) -> dict[str, list[Any]]:
        """Leave empty dimensions out, so that an unsigned model has the scope ``{}``, which queries look for."""
        return {name: list(values) for name, values in self if values}
