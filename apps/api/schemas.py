"""What the API's parts share. These are plain pydantic models, which read rows several times faster than ninja's."""

from typing import Annotated, Any

from django.db.models import TextChoices
from pydantic import AliasPath, BaseModel, ConfigDict, Field

Id = Annotated[int, Field(ge=1, le=2**63 - 1)]


class Out(BaseModel):
    """The base of every response schema. It reads a row's attributes."""

    model_config = ConfigDict(from_attributes=True, json_schema_serialization_defaults_required=True)


class In(BaseModel):
    """The base of every request schema. A misspelt key is refused, not dropped."""

    model_config = ConfigDict(
        extra="forbid", str_strip_whitespace=True, str_max_length=4000, allow_inf_nan=False
    )


def at(path: str, **options: Any) -> Any:
    """A value that is read from another attribute, or a related row. Give ``default`` if that may be absent."""
    return Field(validation_alias=AliasPath(*path.split(".")), **options)


def one_of(choices: type[TextChoices]) -> Any:
    """A field that lists these choices inline, so that the API's schema names do not depend on Python's."""
    return Field(json_schema_extra={"enum": list(choices.values)})


class Problem(BaseModel):
    detail: str | list[dict[str, Any]] = Field(
        description="Why; or for each bad value, its `loc` and a `msg`."
    )


def answers(schema: Any, status: int = 200) -> dict[Any, Any]:
    """An operation's responses: its schema on success, and ``Problem`` for every error."""
    return {status: schema, frozenset({400, 401, 403, 404, 413, 422, 429}): Problem}


def file_answer(content_type: str) -> dict[str, Any]:
    """Keyword arguments for an operation that sends a file."""
    content = {content_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"response": answers(None), "openapi_extra": {"responses": {200: {"content": content}}}}
