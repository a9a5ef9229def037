"""Keeps `structuredContent` valid against a tool's `outputSchema`, which clients enforce."""

from __future__ import annotations

from typing import Any

from jsonschema_rs import validator_for

from .._arguments.schemas import follow
from .._output.render import encode, fit
from .content import passes_unchanged

# This is returned when no value can be made that the client would accept.
NO_VALID_VALUE = object()
_MAX_DEPTH = 8
_MAX_REPAIRS = 8
_EMPTY: dict[str, Any] = {"array": [], "boolean": False, "integer": 0, "number": 0, "null": None}


def fit_structured(
    value: Any, schema: Any, limit: int, *, html: bool, masked: bool
) -> tuple[Any, bool]:
    """Gives the value sanitised and capped, or `NO_VALID_VALUE`, and whether it was cut.

    `masked` says that a secret may have been replaced in it, which can break the schema too.
    """
    if not (html or masked) and passes_unchanged(value, limit):
        return value, False
    fitted, cut = fit(encode(value, html=html), limit)
    if schema is None or (not (cut or masked) and fitted == value):
        return fitted, cut
    try:
        validator = validator_for(schema, offline=True)
        return (fitted, cut) if validator.is_valid(fitted) else (_repaired(fitted, validator), True)
    except ValueError:
        return NO_VALID_VALUE, cut


def _repaired(value: Any, validator: Any) -> Any:
    """Cutting leaves notes of omission and shortened rows. This removes those that are invalid."""
    _drop_notes(value)
    for _ in range(_MAX_REPAIRS):
        paths = [error.instance_path for error in validator.iter_errors(value)]
        if not paths:
            return value
        rows = [row for path in paths if (row := _innermost_row(value, path))]
        if not rows:
            break
        unique = {(id(items), index): (items, index) for items, index in rows}
        for items, index in sorted(unique.values(), key=lambda row: -row[1]):
            del items[index]
    return NO_VALID_VALUE


def _drop_notes(value: Any) -> None:
    if isinstance(value, dict):
        value.pop("...", None)
        for item in value.values():
            _drop_notes(item)
    elif isinstance(value, list):
        value[:] = [item for item in value if not _is_note(item)]
        for item in value:
            _drop_notes(item)


def _is_note(item: Any) -> bool:
    return isinstance(item, str) and item.startswith("[... ") and item.endswith(" omitted ...]")


def _innermost_row(value: Any, path: list[Any]) -> tuple[list[Any], int] | None:
    row = None
    for step in path:
        if isinstance(value, list):
            row = value, int(step)
        value = value[int(step) if isinstance(value, list) else str(step)]
    return row


def dry_run_value(stated: Any, schema: Any, note: str) -> Any:
    """The `stated` result of a dry run if it fits, else a stand-in, else `NO_VALID_VALUE`."""
    try:
        validator = validator_for(schema, offline=True)
        choices = [] if stated is None else [stated, {"result": stated}]
        choices.append(_stand_in(schema, schema, note, 0))
    except (ValueError, TypeError, LookupError, AttributeError):
        return NO_VALID_VALUE
    return next((choice for choice in choices if validator.is_valid(choice)), NO_VALID_VALUE)


def _stand_in(schema: Any, root: Any, note: str, depth: int) -> Any:
    """The least that the schema requires. Its strings say that nothing was run."""
    schema = follow(schema, root)
    if depth > _MAX_DEPTH:
        return None
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _stand_in(choices[0], root, note, depth + 1)
    kind = schema.get("type", "string")
    kind = kind if isinstance(kind, str) else kind[0]
    if kind == "object":
        fields = schema.get("properties", {})
        required = schema.get("required", ())
        return {name: _stand_in(fields.get(name), root, note, depth + 1) for name in required}
    return _EMPTY.get(kind, note)
