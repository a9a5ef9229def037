"""Reads a list of messages in either provider's format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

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


def last_prompt(history: Sequence[Message]) -> str | None:
    texts = (text_of(message) for message in reversed(history) if message["role"] == "user")
    return next(filter(None, texts), None)


def quotes_outside_text(history: Sequence[Message]) -> bool:
    """Whether a user's message holds text that was wrapped, as by `add_untrusted`."""
    return any(each["role"] == "user" and "</tool_output>" in text_of(each) for each in history)


def results(history: Sequence[Message]) -> Iterator[Any]:
    """What each tool said, the tools that a provider runs itself included."""
    for message in history:
        if message["role"] in ("tool", "function"):
            yield message.get("content")
        for block in blocks(message):
            if str(block.get("type")).endswith("tool_result"):
                yield block.get("content")
