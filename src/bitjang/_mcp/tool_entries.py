"""A server's tool as the client sees it. Clients reject a whole list for one bad entry."""

from __future__ import annotations

from typing import Any

from jsonschema_rs import validator_for

from .._arguments.describe import narrow_schema
from .._base.binding import Binding
from .._upstream.messages import Message, member

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


def entry_for(binding: Binding, listed: Message, output_schema: Any) -> Message:
    tool = binding.tool
    shown = {key: value for key, value in listed.items() if _is_well_typed(key, value)}
    shown["name"] = tool.name
    shown["inputSchema"] = narrow_schema(binding.signature.schema, tool.args, {})
    shown["inputSchema"]["type"] = "object"
    if output_schema is None:
        shown.pop("outputSchema", None)
    if tool.description:
        shown["description"] = tool.description
    if member(shown, "execution", "taskSupport") == "optional":
        shown["execution"] = {**listed["execution"], "taskSupport": "forbidden"}
    return shown


def usable_output_schema(schema: Any, stateless: bool) -> Any:
    """Before revision 2026-07-28, a structured result has to be an object."""
    if type(schema) is not dict or not (stateless or schema.get("type") == "object"):
        return None
    try:
        validator_for(schema, offline=True)
    except (ValueError, TypeError):
        return None
    return schema


def _is_well_typed(key: str, value: Any) -> bool:
    match key:
        case "title" | "description":
            return type(value) is str
        case "_meta":
            return type(value) is dict
        case "execution":
            support = member(value, "taskSupport")
            return type(value) is dict and support in (None, "optional", "forbidden")
        case "icons":
            return type(value) is list and all(type(member(e, "src")) is str for e in value)
        case "annotations":
            return (
                type(value) is dict
                and type(value.get("title", "")) is str
                and all(type(value.get(hint, False)) is bool for hint in _HINTS)
            )
    return True
