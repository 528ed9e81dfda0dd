"""The pinned shape of every typed JSON column, so that no change to a schema strands stored rows.

``python -m tests.stored_shapes`` pins what is new. It never unpins: a renamed, removed, narrowed or newly
required field needs an upgrade on its column, which starts a new version.
"""

import json
from pathlib import Path

from django.apps import apps

from apps.core.records import RecordField

PINS = Path(__file__).parent
REQUIRED = " is required"


def columns():
    """Each with its app and its name there. A training run's options have a schema for each kind of model."""
    from apps.registry.kinds import KINDS

    for model in apps.get_models():
        for field in model._meta.local_fields:
            if isinstance(field, RecordField):
                yield model._meta.app_label, f"{model.__name__}.{field.name}", field
    for task, kind in KINDS.items():
        yield "registry", f"Run.options of {task}", RecordField(kind.options)


def shape(column):
    """What the column accepts, as lines such as ".findings[].code: string"."""
    schema = column.adapter.json_schema()

    def lines(node, path, within):
        if name := node.get("$ref", "").rpartition("/")[2]:
            if name not in within:
                yield from lines(schema["$defs"][name], path, {*within, name})
        elif choices := node.get("anyOf") or node.get("oneOf"):
            for choice in choices:
                yield from lines(choice, path, within)
        elif values := node.get("enum") or ("const" in node and [node["const"]]):
            yield from (f"{path}: {value!r}" for value in values)
        else:
            yield f"{path}: {node.get('type', 'anything')}"
            parts = {f".{key}": part for key, part in node.get("properties", {}).items()}
            parts |= {f"[{index}]": part for index, part in enumerate(node.get("prefixItems", ()))}
            parts |= {"[]": node.get("items"), ".*": node.get("additionalProperties")}
            parts["{key}"] = node.get("propertyNames")
            for step, part in parts.items():
                if isinstance(part, dict):
                    yield from lines(part, path + step, within)
            yield from (f"{path}.{key}{REQUIRED}" for key in node.get("required", ()))

    return set(lines(schema, "", set())) - {": null"}


def breaks(pinned, current):
    """What rows that were written under the pinned shape could no longer be read for."""
    lost = {line for line in pinned - current if not line.endswith(REQUIRED)}
    demanded = {
        line
        for line in current - pinned
        if line.endswith(REQUIRED) and f"{line.rpartition('.')[0]}: object" in pinned
    }
    return sorted(lost | demanded)


def pinned_and_current():
    """For each column: its file of pins, its key there, the pinned shape and today's."""
    for app, name, column in columns():
        path, key = PINS / f"{app}.json", f"{name}, version {column.version}"
        yield path, key, set(read(path).get(key, ())), shape(column)


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}
