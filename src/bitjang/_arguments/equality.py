"""Gives equal arguments one spelling, so that they are one call to approvals, holds and loops.

A JSON number equals any other spelling of itself. A string equals only itself, unless its rule or
its schema says that it stands for a number, an instant, a time of day or a UUID. The result is
only ever hashed: the tool receives the values as they were checked or approved.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from .._base.binding import Binding
from .._base.numbers import canonical_number
from .._base.policy import Argument
from .schemas import alternatives, types_of

Schemas = list[Any]

# Every string that has a second spelling starts like this.
_MAY_BE_RESPELT = re.compile(r"[-+.0-9]|[A-Fa-f][0-9A-Fa-f]{7}-")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9]")
_INSTANT = re.compile(
    r"([0-9-]{10})[T ]([0-9]{2}:[0-9]{2}(?::[0-9]{2})?)(?:\.([0-9]+))?(Z|[-+][0-9]{2}:?[0-9]{2})?"
)


def canonical_arguments(binding: Binding, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns `values` itself if none of them can be spelt in another way."""
    if all(map(_has_one_spelling, values.values())):
        return values
    try:
        root = binding.signature.schema
    except Exception:
        # A tool's own type may have no schema. Its strings then equal only themselves.
        root = {}
    return _canonical_fields(values, binding.tool.args, [root], root)


def _has_one_spelling(value: Any) -> bool:
    if isinstance(value, str):
        return not _MAY_BE_RESPELT.match(value)
    return value is None or isinstance(value, int)


def _canonical(
    value: Any, argument: Argument | None, schemas: Schemas, root: Mapping[str, Any]
) -> Any:
    """`schemas` are all that may describe `value`. There are several inside a union."""
    if isinstance(value, dict):
        return _canonical_fields(value, (argument and argument.fields) or {}, schemas, root)
    if isinstance(value, list):
        arrays = _of_type("array", schemas, root)
        return [
            item
            if _has_one_spelling(item)
            else _canonical(item, argument, [_item_schema(each, index) for each in arrays], root)
            for index, item in enumerate(value)
        ]
    if argument and argument.rule:
        value = argument.rule.canonical(value)
    if isinstance(value, float):
        return canonical_number(value)
    if isinstance(value, str):
        readings = {_reader(alternatives(each, root))(value) for each in schemas}
        return readings.pop() if len(readings) == 1 else value
    return value


def _canonical_fields(
    value: Mapping[str, Any],
    listed: Mapping[str, Argument],
    schemas: Schemas,
    root: Mapping[str, Any],
) -> dict[str, Any]:
    objects = [each for each in _of_type("object", schemas, root) if _may_describe(each, value)]
    canonical = dict(value)
    for name, item in value.items():
        if not _has_one_spelling(item):
            inner = [_field_schema(each, name) for each in objects]
            canonical[name] = _canonical(item, listed.get(name), inner, root)
    return canonical


def _of_type(kind: str, schemas: Schemas, root: Mapping[str, Any]) -> list[dict[str, Any]]:
    # Without dropping repeats, a recursive union would double the list at each level.
    distinct = {id(schema): schema for schema in schemas}.values()
    options = (each for schema in distinct for each in alternatives(schema, root))
    return [each for each in options if {kind, "any"} & set(types_of(each))]


def _may_describe(schema: Mapping[str, Any], value: Mapping[str, Any]) -> bool:
    """False for a member of a union whose tag, such as `type: card`, the value does not have."""
    return all(
        field["const"] == value[name]
        for name, field in schema.get("properties", {}).items()
        if name in value and isinstance(field, Mapping) and "const" in field
    )


def _item_schema(array: Mapping[str, Any], index: int) -> Any:
    first = array.get("prefixItems", ())
    return first[index] if index < len(first) else array.get("items")


def _field_schema(schema: Mapping[str, Any], name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _reader(options: list[dict[str, Any]]) -> Callable[[str], Any]:
    """The function that gives a string's one spelling, under a schema with these alternatives."""
    types = {kind for each in options for kind in types_of(each)}
    formats = {each.get("format") for each in options if "string" in types_of(each)}
    if "any" in types:
        return str
    if formats == {"decimal"}:
        return canonical_number
    # This is how pydantic describes a Decimal.
    if "number" in types and formats == {None}:
        return _number_unless_padded
    if formats - {"date"} == {"date-time"}:
        return _instant
    if formats == {"time"}:
        return _time_of_day
    return str.lower if formats == {"uuid"} else str


def _number_unless_padded(text: str) -> Any:
    """Schemas also give ids as "a number or a string", and the id "007" is not the id 7."""
    return text if _LEADING_ZERO.match(text) else canonical_number(text)


def _instant(text: str) -> str:
    """In UTC, if it has an offset. The fraction stays text, since `datetime` keeps six digits."""
    parts = _INSTANT.fullmatch(text.upper())
    if parts is None:
        return text
    day, clock, fraction, offset = parts.groups("")
    try:
        moment = datetime.fromisoformat(f"{day}T{clock}{offset}")
        moment = moment.astimezone(UTC) if offset else moment
    except (ValueError, OverflowError):
        return text
    whole = moment.replace(tzinfo=None).isoformat()
    return f"{whole}.{fraction.rstrip('0') or 0}{'Z' if offset else ''}"


def _time_of_day(text: str) -> str:
    """Reads it on a fixed day. So, as in Python, 23:00-02:00 does not equal 01:00Z."""
    return _instant(f"2000-01-02T{text}")
