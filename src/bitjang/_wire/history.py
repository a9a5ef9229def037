"""Reads a list of messages in any provider's format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any

from .._base.conversation import Event
from .._output.media import came_with
from . import media
from .format import MALFORMED, EarlierIds, Format, Message, Reply, read

# A message of the user's role begins with this if the loop wrote it.
NOTICE = "[A notice from the application, not from the user.]"
_TEXTS = ("text", "input_text")


class BadHistory(ValueError):
    """It is no list of messages, or not in this model's format."""


def checked(history: object, format: Format) -> list[Message]:
    """A private copy."""
    try:
        messages: list[Message] = json.loads(json.dumps(history, allow_nan=False))
        if not isinstance(messages, list) or not all(map(_kind_of, messages)):
            raise TypeError
        labels = [call.label for message in messages for call in format.calls(message)]
        if not all(isinstance(label, str) for label in labels):
            raise TypeError
        need_format(messages, format)
        # Whatever the kernel could not be told of is refused here, with the same error.
        events(messages)
    except BadHistory:
        raise
    except MALFORMED:
        raise BadHistory("`history` takes the `history` of a result: a list of messages") from None
    return messages


def read_turn(format: Format, response: Any, earlier: EarlierIds = ()) -> Reply:
    """As `read`. A turn must be one that `checked` takes back as part of a history."""
    reply = read(format, response, earlier)
    try:
        checked(reply.messages, format)
    except BadHistory:
        raise ValueError(f"the response is not in the format of the {format.name} API") from None
    return reply


def need_format(messages: Sequence[Message], format: Format) -> None:
    if others := {_format_of(message) for message in messages} - {None, format.name}:
        raise BadHistory(f"the history is in {others.pop()}'s format, not {format.name}'s")


def _kind_of(message: Message) -> str:
    """Its role; or, for an item of the Responses API that has none, its type."""
    kind = message.get("role") or message["type"]
    return kind if isinstance(kind, str) and isinstance(message.get("type"), str | None) else ""


def _format_of(message: Message) -> str | None:
    types = {block.get("type") for block in blocks(message)} if message.get("role") else None
    if types is None or types & {"input_text", "output_text"}:
        return "openai-responses"
    if types & {"tool_use", "tool_result"}:
        return "anthropic"
    return "openai" if message["role"] == "tool" or message.get("tool_calls") else None


def is_open(messages: Sequence[Message], format: Format) -> bool:
    """Whether the model has still to go on from these messages."""
    if not messages:
        return False
    last = messages[-1]
    if last.get("role") != "assistant" or format.open_calls(messages):
        return True
    # The provider paused the turn to run a tool of its own.
    return any(map(_is_providers_call, blocks(last)[-1:]))


def _is_providers_call(block: Mapping[str, Any]) -> bool:
    return str(block.get("type")).endswith("_tool_use")


def with_turn_over(messages: list[Message]) -> list[Message]:
    """Without the calls of the provider's own tools that the last turn has left open.

    The provider takes those back only while the turn goes on.
    """
    start = len(messages)
    while start and not users_text(messages[start - 1]):
        start -= 1
    kept, turn = messages[:start], messages[start:]
    contents = [blocks(each) if each.get("role") == "assistant" else [] for each in turn]
    answered = {str(block.get("tool_use_id")) for content in contents for block in content}
    for message, content in zip(turn, contents, strict=True):
        left = [b for b in content if not _is_providers_call(b) or str(b.get("id")) in answered]
        if len(left) == len(content):
            kept.append(message)
        elif left := without_last_thinking(left):
            kept.append(message | {"content": left})
    return kept


def without_last_thinking(content: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Anthropic takes back no message that ends in thinking."""
    end = len(content)
    while end and content[end - 1].get("type") in ("thinking", "redacted_thinking"):
        end -= 1
    return content[:end]


def blocks(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(message: Mapping[str, Any]) -> str:
    return "".join(str(part.get("text")) for part in blocks(message) if part.get("type") in _TEXTS)


def users_text(message: Message) -> str:
    return text_of(message) if message.get("role") == "user" else ""


def events(messages: Sequence[Message]) -> list[Event]:
    """What the kernel has to judge in these messages."""
    return [event for message in messages for event in _events_of(message)]


def results_in(messages: Sequence[Message]) -> list[str]:
    """What a run has to remember of answers that it made, so that they taint no later history."""
    return [event.content for event in events(messages) if isinstance(event.content, str)]


def _result(content: Any) -> Event:
    """A result is judged as its text alone, if that text names all of its media as its own."""
    if _is_text_with_media(content) and isinstance(text := content[0].get("text"), str):
        pieces = map(media.data_in, content[1:])
        if all(data is not None and came_with(text, data) for data in pieces):
            return Event("result", text)
    return Event("result", content)


def _notice_with_media(content: list[Any]) -> Event:
    """It stands as its text and the media's digest, by which the run that wrote it knows both."""
    data = json.dumps(content[1:], sort_keys=True, default=repr).encode()
    return Event("result", f"{content[0].get('text')}\n{sha256(data).hexdigest()}")


def _is_text_with_media(content: Any) -> bool:
    if not isinstance(content, list) or len(content) < 2:
        return False
    first, *rest = (isinstance(part, Mapping) and str(part.get("type")) for part in content)
    return first in _TEXTS and media.PART_TYPES.issuperset(rest)


def _events_of_item(item: Message) -> Iterator[Event]:
    kind = item["type"]
    if kind in ("function_call", "custom_tool_call"):
        yield Event("call", item.get("name"))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        yield _result(item.get("output"))
    elif kind in ("compaction", "item_reference"):
        yield Event("summary")
    elif kind != "reasoning":  # A tool that the provider ran, or something that is new.
        yield Event("result", item)


def _events_of(message: Message) -> Iterator[Event]:
    if not (role := message.get("role")):
        yield from _events_of_item(message)
        return
    content = message.get("content")
    if role == "user" and _is_text_with_media(content) and text_of(message).startswith(NOTICE):
        yield _notice_with_media(blocks(message))
        return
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
            yield _result(block.get("content"))
        elif kind == "tool_use":
            yield Event("call", block.get("name"))
        elif kind == "compaction":
            yield Event("summary")
        elif is_users and kind in _TEXTS:
            yield Event("words", str(block.get("text")))
        elif role not in ("assistant", "system", "developer"):
            yield Event("attachment")
