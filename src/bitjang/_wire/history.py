"""Reads a list of messages in either provider's format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._base.conversation import Event
from .format import Format, Message


class BadHistory(ValueError):
    """It is no list of messages, or not in this model's format."""


def checked(history: object, format: Format) -> list[Message]:
    """A private copy."""
    try:
        messages: list[Message] = json.loads(json.dumps(history, allow_nan=False))
        if not isinstance(messages, list) or not all(each["role"] for each in messages):
            raise TypeError
        labels = [call.label for message in messages for call in format.calls(message)]
        if not all(isinstance(label, str) for label in labels):
            raise TypeError
        others = {_format_of(message) for message in messages} - {None, format.name}
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise BadHistory("`history` takes the `history` of a result: a list of messages") from None
    if others:
        raise BadHistory(f"the history is in {others.pop()}'s format, not {format.name}'s")
    return messages


def _format_of(message: Message) -> str | None:
    if any(block.get("type") in ("tool_use", "tool_result") for block in blocks(message)):
        return "anthropic"
    return "openai" if message["role"] == "tool" or message.get("tool_calls") else None


def blocks(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(message: Mapping[str, Any]) -> str:
    return "".join(str(part.get("text")) for part in blocks(message) if part.get("type") == "text")


def events(messages: Sequence[Message]) -> list[Event]:
    """What the kernel has to judge in these messages."""
    return [event for message in messages for event in _events_of(message)]


def _events_of(message: Message) -> Iterator[Event]:
    role = message["role"]
    if role in ("tool", "function"):
        yield from (Event("call", message.get("name")), Event("result", message.get("content")))
        return
    for call in message.get("tool_calls") or ():
        yield Event("call", call["function"]["name"])
    # A message with a name comes from another participant than the user.
    is_users = role == "user" and not message.get("name")
    for block in blocks(message):
        kind = str(block.get("type"))
        if kind.endswith("tool_result"):
            yield Event("result", block.get("content"))
        elif kind == "tool_use":
            yield Event("call", block.get("name"))
        elif kind == "compaction":
            yield Event("summary")
        elif is_users and kind == "text":
            yield Event("words", str(block.get("text")))
        elif role not in ("assistant", "system", "developer"):
            yield Event("attachment")
