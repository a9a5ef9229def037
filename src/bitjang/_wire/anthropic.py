"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import format
from .ends import turn_end
from .format import Answer, Message, Reply, Stop, TakenIds, ToolCall
from .history import blocks

name = "anthropic"
_STOPS: dict[str, Stop | None] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "tool_use": "done",  # If it holds no call after all.
    "pause_turn": None,
    "refusal": "refused",
    "schema_enforcement_failed": "refused",
}


def tools(schemas: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [dict(schema) for schema in schemas]


def body(system: str, history: Sequence[Message]) -> dict[str, Any]:
    return {"system": system, "messages": list(history)}


def read(response: Mapping[str, Any], taken: TakenIds) -> Reply:
    content, texts, found = [], [], []
    for block in response["content"]:
        if block["type"] == "tool_use":
            call = format.tool_call(block.get("name"), block.get("input"), block.get("id"), taken)
            found.append(call)
            block = {key: value for key, value in block.items() if value is not None} | {
                "id": call.label,
                "name": format.accepted_name(call.tool),
                "input": format.accepted_arguments(call.args),
            }
        elif block["type"] == "text":
            texts.append(block["text"])
            if not block["text"].strip():
                continue  # The API sends blank blocks, but does not take them.
            block = {key: block[key] for key in ("type", "text", "citations") if block.get(key)}
        content.append(block)
    reason = format.stop_word(response.get("stop_reason"))
    runnable = bool(found and turn_end(reason).whole)
    usage = response.get("usage") or {}
    sent = format.token_count(usage.get("input_tokens"))
    if sent is not None:
        for cached in ("cache_creation_input_tokens", "cache_read_input_tokens"):
            sent += format.token_count(usage.get(cached)) or 0
    return Reply(
        {"role": "assistant", "content": content} if content else None,
        "".join(texts),
        found,
        None if runnable else _STOPS.get(reason, "truncated"),
        reason,
        runnable,
        sent,
        format.token_count(usage.get("output_tokens")),
    )


def calls(message: Message) -> list[ToolCall]:
    return [
        ToolCall(block["name"], block["input"], block["id"], block["id"])
        for block in blocks(message)
        if block.get("type") == "tool_use"
    ]


def answers(calls: Sequence[ToolCall], answers: Sequence[Answer]) -> list[Message]:
    content = [
        {"type": "tool_result", "tool_use_id": call.label, "content": text, "is_error": is_error}
        for call, (text, is_error) in zip(calls, answers, strict=True)
    ]
    return [{"role": "user", "content": content}] if content else []
