"""Reads a server's reply to a call for the guard: how the attempt ended, and the data in it."""

from __future__ import annotations

from typing import Any

from .._base.attempt import Attempt
from .._base.binding import Shaped
from .._base.media import Media, from_base64
from .._base.policy import Tool
from .._output.jsonable import distinct
from .messages import (
    INTERNAL_ERROR,
    PARSE_ERROR,
    BadAnswer,
    Message,
    from_json,
    has_lookalike,
    member,
)

# These codes mean a failure inside the server, a lost connection, a timeout and an unreadable
# answer. After any of them the tool may have run, and another attempt may succeed.
_MAY_PASS = (INTERNAL_ERROR, -32000, -32001, PARSE_ERROR)
_CHECKED = frozenset(
    {"resultType", "task", "tools", "content", "structuredContent", "isError", "_meta"}
)


def failed_attempt(error: Message) -> Attempt:
    detail = f"MCP error {error['code']}: {error['message'][:100_000]}"
    return Attempt("passing" if error["code"] in _MAY_PASS else "permanent", error, detail)


def require_final(result: Message) -> None:
    """Raises `BadAnswer` for a result, such as a task, whose output would come later, unguarded."""
    if has_lookalike(result, _CHECKED):
        raise BadAnswer("a member of the server's result differs from MCP's only in letter case")
    if result.get("resultType", "complete") != "complete" or member(result, "task", "taskId"):
        raise BadAnswer("the server answered with a task or the like, and not with a result")


def read_tool_result(tool: Tool, result: Message) -> Shaped:
    """Its data is the structured result, else the JSON or text in `content`. Raises `BadAnswer`."""
    require_final(result)
    content, structured = result.get("content", []), result.get("structuredContent")
    if type(content) is not list or not all(map(_is_block, content)):
        raise BadAnswer("the server sent a result whose `content` is malformed")
    failed = bool(result.get("isError"))
    if structured is not None and not failed and not _only_wraps_text(tool, structured, content):
        return Shaped(result, _with_media(structured, content))
    parts = [_data_in(block) for block in content]
    return Shaped(result, parts[0] if len(parts) == 1 else parts or structured, failed)


def container_in(text: str) -> Any:
    """The JSON object or array that `text` consists of, or else None."""
    if text[:64].lstrip()[:1] not in ("{", "["):
        return None
    try:
        return from_json(text)
    except (ValueError, RecursionError):
        return None


def _is_block(block: Any) -> bool:
    kind = member(block, "type")
    return type(kind) is str and (kind != "text" or type(block.get("text")) is str)


def _only_wraps_text(tool: Tool, structured: Any, content: list[Message]) -> bool:
    """Whether the structured result only repeats the text, as the SDKs do for a returned string."""
    if type(structured) is not dict or len(structured) != 1 or len(content) != 1:
        return False
    [(key, value)] = structured.items()
    if type(value) is not str or value != content[0].get("text"):
        return False
    return key == "result" or (bool(tool.result.vouches) and container_in(value) is not None)


def _data_in(block: Message) -> Any:
    if block["type"] == "text":
        container = container_in(block["text"])
        return block["text"] if container is None else container
    resource = block.get("resource")
    if type(resource) is dict and type(resource.get("blob")) is str:
        return {**block, "resource": {**resource, "blob": media_in(block)}}
    return media_in(block) or block


def media_in(block: Message) -> Media | str | None:
    """A content block's media, or a line if that cannot be decoded. None if it has none."""
    text = _base64_in(block)
    holder = block["resource"] if type(block.get("resource")) is dict else block
    return None if text is None else from_base64(text, holder.get("mimeType"))


def _base64_in(block: Message) -> str | None:
    is_resource = type(block.get("resource")) is dict
    text = block["resource"].get("blob") if is_resource else block.get("data")
    return text if type(text) is str and block.get("type") != "text" else None


def _with_media(structured: Any, content: list[Message]) -> Any:
    """A structured result, with the media of `content` where it repeats that, or else beside it."""
    media = {text: media_in(block) for block in content if (text := _base64_in(block))}
    if not media:
        return structured
    unplaced = dict(media)

    def place(value: Any) -> Any:
        if type(value) is dict:
            return {key: place(item) for key, item in value.items()}
        if type(value) is str and value in media:
            return unplaced.pop(value, "[the same media again]")
        return list(map(place, value)) if type(value) is list else value

    try:
        placed = place(structured)
    except RecursionError:
        raise BadAnswer("the server's structured result is nested too deeply") from None
    if not unplaced:
        return placed
    fields = placed.items() if type(placed) is dict else [("result", placed)]
    return distinct([*fields, ("media", list(unplaced.values()))])
