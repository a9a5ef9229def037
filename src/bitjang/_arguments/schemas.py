"""What a tool's JSON Schema says of the fields inside its arguments."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.policy import Argument
from .describe import DEEPEST, DEFINITIONS, follow


def unknown_fields(
    root: Mapping[str, Any], listed: Mapping[str, Argument], declared: Any = None
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """The keys of each listed field that its type lacks, and would drop; and those that it has."""
    declared = root.get("properties", {}) if declared is None else declared
    for name, argument in listed.items():
        objects = list(_objects(declared.get(name), root, 0)) if argument.fields else []
        if objects and all(
            "properties" in each and not each.get("additionalProperties") for each in objects
        ):
            inner = {key: item for each in objects for key, item in each["properties"].items()}
            fields = argument.fields or {}
            yield from (((name, "fields", key), list(inner)) for key in fields if key not in inner)
            for keys, offered in unknown_fields(root, fields, inner):
                yield (name, "fields", *keys), offered


def _objects(schema: Any, root: Mapping[str, Any], depth: int) -> Iterator[dict[str, Any]]:
    schema = follow(schema, root)
    if schema.get("type") == "object":
        yield schema
    elif depth < DEEPEST:
        for each in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
            if each:
                yield from _objects(each, root, depth + 1)


def password_names(schema: Mapping[str, Any]) -> Iterator[str]:
    """The properties that a schema marks as secret, as pydantic does a `SecretStr`."""
    for name, each in schema.get("properties", {}).items():
        if '"format": "password"' in json.dumps(each):
            yield name
    for key in DEFINITIONS:
        for each in schema.get(key, {}).values():
            yield from password_names(each)
