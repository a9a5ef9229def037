"""The JSON Schema of a policy file, for editors. It knows the shape, not the cross-checks."""

from __future__ import annotations

from typing import Any

from .._base.shape import Shape
from .._rules import REGISTRY, rule_class
from . import sandbox, servers, shapes

_MODULES = (shapes.__name__, sandbox.__name__, servers.__name__)
_ANY = {"const": "any", "description": "Any value that the tool's own types accept."}


def every_shape() -> dict[str, type[Shape]]:
    """The shape of each part of a policy and of each rule, by its name in the schema."""
    parts = (each for each in Shape.__subclasses__() if each.__module__ in _MODULES)
    return {
        **{kind.title(): rule_class(kind).shape for kind in REGISTRY},
        **{shape.__name__: shape for shape in parts},
        "Argument": shapes.argument_shape(*REGISTRY),
    }


def json_schema() -> dict[str, Any]:
    parts = {name: _schema_of(shape) for name, shape in every_shape().items()}
    for kind in REGISTRY:
        parts["Argument"]["properties"][kind]["description"] = rule_class(kind).summary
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


def _schema_of(shape: type[Shape]) -> dict[str, Any]:
    schema = shape.model_json_schema()
    del schema["title"]
    for key, field in schema["properties"].items():
        field.pop("title", None)
        # Defaults are held in seconds and bytes, which is not how a policy writes them.
        field.pop("default", None)
        if key in shape.may_be_blank:
            field["type"] = [field["type"], "null"]
        for holder in (field, field.get("additionalProperties"), field.get("items")):
            choices = holder.get("anyOf", []) if isinstance(holder, dict) else []
            holder = next((each for each in choices if "part" in each), holder)
            if isinstance(holder, dict) and "part" in holder:
                holder["allOf"] = [{"$ref": f"#/definitions/{holder.pop('part')}"}]
    return schema
