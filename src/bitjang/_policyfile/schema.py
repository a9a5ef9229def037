"""The JSON Schema of a policy file, for editors. It knows the shape, not the cross-checks."""

from __future__ import annotations

from typing import Any

from . import shapes

_ANY = {"const": "any", "description": "Any value that the tool's own types accept."}


def json_schema() -> dict[str, Any]:
    parts = {shape.__name__: _schema_of(shape) for shape in shapes.Shape.__subclasses__()}
    parts["Argument"] = {"anyOf": [_ANY, parts["Argument"] | {"minProperties": 1}]}
    voucher = {"anyOf": [{"type": "string"}, parts["Voucher"]]}
    parts["Voucher"] = {"anyOf": [voucher, {"type": "array", "items": voucher}]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Bitjang policy",
        **parts.pop("Policy"),
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
        "definitions": parts,
    }


def _schema_of(shape: type[shapes.Shape]) -> dict[str, Any]:
    schema = shape.model_json_schema()
    del schema["title"]
    for key, field in schema["properties"].items():
        field.pop("title", None)
        # These are in seconds and bytes, not as a person writes them.
        field.pop("default", None)
        if key in shape.may_be_blank:
            field["type"] = [field["type"], "null"]
        for holder in (field, field.get("additionalProperties"), field.get("items")):
            if isinstance(holder, dict) and "part" in holder:
                holder["allOf"] = [{"$ref": f"#/definitions/{holder.pop('part')}"}]
    return schema
