"""Reads what a tool's JSON Schema says of its arguments."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from .._base.policy import Argument

DEFINITIONS = ("$defs", "definitions")
# A type can be a list of itself, by reference, so each walk of a schema stops at this depth.
MAX_SCHEMA_DEPTH = 8
_MAX_NESTED_UNIONS = 3


def follow(schema: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    """`schema` with its local `$ref`, if it has one, written out."""
    if not isinstance(schema, Mapping):
        return {}
    for key in DEFINITIONS:
        target = root.get(key, {}).get(str(schema.get("$ref")).removeprefix(f"#/{key}/"))
        if isinstance(target, Mapping):
            return {**target, **{name: item for name, item in schema.items() if name != "$ref"}}
    return dict(schema)


def alternatives(schema: Any, root: Mapping[str, Any], depth: int = 0) -> list[dict[str, Any]]:
    """The members of a union, or else the schema itself, each with its `$ref` written out."""
    schema = follow(schema, root)
    choices = schema.get("anyOf") or schema.get("oneOf")
    if not choices or "type" in schema or depth >= _MAX_NESTED_UNIONS:
        return [schema]
    return [option for each in choices for option in alternatives(each, root, depth + 1)]


def types_of(schema: Mapping[str, Any]) -> list[str]:
    """The JSON types that it names, or "any" if it names none."""
    types = schema.get("type", "any")
    return [types] if isinstance(types, str) else list(types)


def unknown_fields(
    root: Mapping[str, Any], listed: Mapping[str, Argument], declared: Any = None
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Finds each field that the policy lists but the tool's type lacks, and so would drop.

    Yields its keys below `args`, with the names of the fields that the type does have.
    """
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
    elif depth < MAX_SCHEMA_DEPTH:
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
