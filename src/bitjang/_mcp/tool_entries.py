"""A server's tool as the client sees it. Clients reject a whole list for one bad entry."""

from __future__ import annotations

from typing import Any

from jsonschema_rs import validator_for

from .._arguments.describe import narrow_schema
from .._base.binding import Binding
from .._upstream.messages import Message, member
from .listing import well_typed


def entry_for(binding: Binding, listed: Message, output_schema: Any) -> Message:
    tool = binding.tool
    shown = well_typed(listed)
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
