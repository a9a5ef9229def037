"""Rewrites the habits of JSON Schema's drafts 3 to 7, and of OpenAPI 3.0, as draft 2020-12."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_HOLDS_ONE = {
    *("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
_HOLDS_A_LIST = {"allOf", "anyOf", "oneOf", "prefixItems"}
_HOLDS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_NUMBERS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
# These restrict nothing, so one of another type is left out.
_NOTES = {"title": str, "description": str, "format": str, "examples": list, "deprecated": bool}
_TYPE_NAMES = {
    "str": "string",
    "file": "string",
    "int": "integer",
    "long": "integer",
    "bool": "boolean",
    "float": "number",
    "double": "number",
    "list": "array",
    "dict": "object",
    "none": "null",
}


def modernised(schema: Any) -> Any:
    """A copy that admits the same values. It equals `schema` if that has no older habit."""
    if not isinstance(schema, Mapping):
        return schema
    new = {
        key: value
        for key, value in schema.items()
        if (value is not None or key in ("const", "default"))
        and isinstance(value, _NOTES.get(key, object))
    }
    for rewrite in (_names, _types, _bounds, _tuples, _required, _dependencies, _patterns):
        rewrite(new)
    for key, value in new.items():
        if key in _HOLDS_ONE:
            new[key] = modernised(value)
        elif key in _HOLDS_A_LIST and isinstance(value, list):
            new[key] = [modernised(each) for each in value]
        elif key in _HOLDS_BY_NAME and (isinstance(value, Mapping) or value == []):
            new[key] = {name: modernised(each) for name, each in dict(value).items()}
    return _with_null(new)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _names(schema: dict[str, Any]) -> None:
    if isinstance(name := schema.get("$id"), str) and name.startswith("#"):
        del schema["$id"]
        if re.fullmatch(r"#[A-Za-z][\w.-]*", name):
            schema["$anchor"] = name[1:]
    if isinstance(target := schema.get("$ref"), str):
        schema["$ref"] = re.sub(r"/items(?=/\d+(?:/|$))", "/prefixItems", target)
    if "divisibleBy" in schema:
        schema["multipleOf"] = schema.pop("divisibleBy")
    if isinstance(schema.get("extends"), Mapping | list):
        schema["allOf"] = [*schema.get("allOf", ()), *_as_list(schema.pop("extends"))]
    if "disallow" in schema:
        schema["not"] = {"type": schema.pop("disallow")}


def _types(schema: dict[str, Any]) -> None:
    types = [
        _TYPE_NAMES.get(each.lower(), each.lower()) if isinstance(each, str) else each or "null"
        for each in _as_list(schema.get("type", []))
    ]
    if not types or "any" in types or "" in types:
        schema.pop("type", None)
    elif any(isinstance(each, Mapping) for each in types):
        del schema["type"]
        schema["anyOf"] = [{"type": each} if isinstance(each, str) else each for each in types]
    else:
        schema["type"] = [*dict.fromkeys(types)] if isinstance(schema["type"], list) else types[0]


def _bounds(schema: dict[str, Any]) -> None:
    for key in _NUMBERS & schema.keys():
        if isinstance(text := schema[key], str):
            with suppress(ValueError):
                schema[key] = int(text) if text.lstrip("-").isdigit() else float(text)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _tuples(schema: dict[str, Any]) -> None:
    if isinstance(schema.get("items"), list):
        if items := schema.pop("items"):
            schema["prefixItems"] = items
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")


def _required(schema: dict[str, Any]) -> None:
    """In draft 3, each property says for itself that it is required."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    names = _as_list(schema.get("required", []))
    if isinstance(properties := schema.get("properties"), Mapping):
        marked = (name for name, each in properties.items() if isinstance(each, Mapping))
        names = [*names, *(name for name in marked if properties[name].get("required") is True)]
    if names:
        schema["required"] = [*dict.fromkeys(names)]


def _dependencies(schema: dict[str, Any]) -> None:
    if isinstance(schema.get("dependencies"), Mapping):
        for name, needed in schema.pop("dependencies").items():
            is_names = isinstance(needed, str | list)
            key = "dependentRequired" if is_names else "dependentSchemas"
            schema[key] = {**schema.get(key, {}), name: _as_list(needed) if is_names else needed}


def _patterns(schema: dict[str, Any]) -> None:
    """A pattern in another language's syntax is left for the tool to check."""
    if "pattern" in schema and not _is_usable(schema["pattern"]):
        del schema["pattern"]
    patterns = schema.get("patternProperties")
    if isinstance(patterns, Mapping) and not all(map(_is_usable, patterns)):
        schema["patternProperties"] = {key: patterns[key] for key in filter(_is_usable, patterns)}
        schema.pop("additionalProperties", None)


def _is_usable(pattern: Any) -> bool:
    from jsonschema_rs import validator_for

    try:
        validator_for({"pattern": pattern}, offline=True)
    except ValueError:
        return False
    return True


def _with_null(schema: dict[str, Any]) -> dict[str, Any]:
    if True not in (schema.pop("nullable", None), schema.pop("x-nullable", None)):
        return schema
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const"}:
        notes = {key: schema.pop(key) for key in (*_NOTES, "default") if key in schema}
        return {**notes, "anyOf": [schema, {"type": "null"}]}
    if "type" in schema:
        schema["type"] = [*dict.fromkeys([*_as_list(schema["type"]), "null"])]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema
