"""Reads a server's reply to a call for the guard: how the attempt ended, and the data in it."""

from __future__ import annotations

from hashlib import blake2s
from typing import Any

from .._base.attempt import Attempt
from .._base.binding import Shaped
from .._base.policy import Tool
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
_CHECKED = frozenset({"resultType", "task", "tools", "content", "structuredContent", "isError"})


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
        return Shaped(result, structured)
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
    if type(block.get("resource")) is dict:
        return {**block, "resource": _without_bytes(block["resource"], "blob")}
    return _without_bytes(block, "data")


def _without_bytes(holder: Message, key: str) -> Message:
    encoded = holder.get(key)
    if type(encoded) is not str:
        return holder
    # The digest keeps two different pictures from looking like a loop.
    digest = blake2s(encoded.encode(errors="replace")).hexdigest()[:12]
    return {**holder, key: f"[{len(encoded) * 3 // 4} bytes of binary data, {digest}]"}
