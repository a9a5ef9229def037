"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._base.tokens import tokens_of
from . import format, media, schemas
from .ends import turn_end
from .format import Answer, Message, Reply, Stop, TakenIds, ToolCall
from .history import blocks, with_turn_over, without_last_thinking
from .streams import MessageAssembly

name, assembly = "anthropic", MessageAssembly
_NOT_IN_AN_ID = re.compile(r"[^a-zA-Z0-9_-]")
_STOPS: dict[str, Stop | None] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "tool_use": "done",  # If it holds no call after all.
    "pause_turn": None,
    "compaction": None,
    "refusal": "refused",
    "schema_enforcement_failed": "refused",
}


def tools(described: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {**tool, "input_schema": schemas.with_plain_names(schemas.flat(tool["input_schema"]))}
        for tool in described
    ]


def body(system: str, history: Sequence[Message]) -> dict[str, Any]:
    return {"system": system, "messages": list(history)}


def read(response: Mapping[str, Any], taken: TakenIds) -> Reply:
    content, texts, found = [], [], []
    for block in response["content"]:
        if block["type"] == "tool_use":
            call = _tool_call(block, taken)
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
    stop = None if runnable else _STOPS.get(reason, "truncated")
    content = without_last_thinking(content)
    messages = [{"role": "assistant", "content": content}] if content else []
    if stop is not None:
        messages = with_turn_over(messages)
    elif content and content[-1]["type"] == "text":
        content[-1]["text"] = content[-1]["text"].rstrip()  # A request may not end in a space.
    return Reply(messages, "".join(texts), found, stop, reason, runnable, tokens_of(response))


def _tool_call(block: Mapping[str, Any], taken: TakenIds) -> ToolCall:
    id = block.get("id")
    accepted = _NOT_IN_AN_ID.sub("_", id) if isinstance(id, str) else None
    call = format.tool_call(block.get("name"), block.get("input"), accepted, taken)
    return call._replace(id=id) if isinstance(id, str) and id else call


def calls(message: Message) -> list[ToolCall]:
    return [
        ToolCall(block["name"], block["input"], block["id"], block["id"])
        for block in blocks(message)
        if block.get("type") == "tool_use"
    ]


def open_calls(history: Sequence[Message]) -> list[ToolCall]:
    return calls(history[-1]) if history else []


def answers(calls: Sequence[ToolCall], answers: Sequence[Answer]) -> list[Message]:
    results = [
        {
            "type": "tool_result",
            "tool_use_id": call.label,
            "content": content(answer),
            "is_error": answer.is_error,
        }
        for call, answer in zip(calls, answers, strict=True)
    ]
    return [{"role": "user", "content": results}] if results else []


def content(answer: Answer) -> str | list[media.Part]:
    # The API takes only text in a result that is flagged as an error.
    encoder = (lambda *_: None) if answer.is_error else media.for_anthropic
    text, parts = media.encode(answer.text, answer.media, encoder)
    return [{"type": "text", "text": text}, *parts] if parts else text
