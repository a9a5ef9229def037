"""OpenAI's Responses API. Its history is a flat list of items, and most of them have no role."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._base.tokens import tokens_of
from . import format, media, schemas
from .ends import turn_end
from .format import Answer, Message, Reply, Stop, TakenIds, ToolCall
from .history import blocks
from .streams import ResponseAssembly

name, assembly = "openai-responses", ResponseAssembly
_STOPS: dict[str, Stop] = {"completed": "done", "content_filter": "refused", "refusal": "refused"}
# The SDK's helpers and the API add these to a response, but a request may not hold them.
_NOT_TAKEN_BACK = ("parsed", "parsed_arguments", "created_by")


def tools(described: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "name": tool["name"],
            "description": tool["description"],
            "parameters": schemas.with_items(schemas.flat(tool["input_schema"])),
            "strict": False,  # A strict schema can have no optional parameter.
        }
        for tool in described
    ]


def body(system: str, history: Sequence[Message]) -> dict[str, Any]:
    return {"instructions": system, "input": list(history)}


def read(response: Mapping[str, Any], taken: TakenIds) -> Reply:
    items, texts, found = [], [], []
    reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    whole, lost_reasoning = turn_end(response.get("status")).whole, False
    for item in map(_for_a_request, response["output"]):
        finished = item.get("status", "completed") == "completed"
        if item["type"] == "function_call":
            sent = item.get("name"), item.get("arguments"), item.get("call_id")
            found.append(call := format.tool_call(*sent, taken))
            item |= {
                "call_id": call.label,
                "name": format.accepted_name(call.tool),
                "arguments": format.accepted_json(call.args),
            }
            if whole and not finished:
                whole, reason = False, "incomplete"
        elif item["type"] == "message":
            parts = item["content"] = [_for_a_request(part) for part in blocks(item)]
            texts.append("".join(part.get("text") or part.get("refusal", "") for part in parts))
            if whole and any(part.get("refusal") for part in parts):
                whole, reason = False, "refusal"
            if not texts[-1]:
                continue
        elif item["type"] == "reasoning":
            # The provider has stored nothing, so it takes back only what the item itself holds.
            lost_reasoning = not (finished and (item.get("encrypted_content") or blocks(item)))
            if lost_reasoning:
                continue
        if lost_reasoning and item["type"] in ("message", "function_call"):
            item.pop("id", None)  # By its id, the API would miss the reasoning that led to it.
        items.append(item)
    while items and items[-1]["type"] == "reasoning":  # It is refused without what it led to.
        items.pop()
    word, runnable = format.stop_word(reason), bool(found and whole)
    stop = None if runnable else _STOPS.get(word, "truncated")
    return Reply(items, "".join(texts), found, stop, word, runnable, tokens_of(response))


def _for_a_request(part: Mapping[str, Any]) -> dict[str, Any]:
    return {k: value for k, value in part.items() if value is not None and k not in _NOT_TAKEN_BACK}


def calls(message: Message) -> list[ToolCall]:
    if message.get("type") != "function_call":
        return []
    id = message["call_id"]
    return [ToolCall(message["name"], message["arguments"], id, id)]


def open_calls(history: Sequence[Message]) -> list[ToolCall]:
    found: list[ToolCall] = []
    for item in reversed(history):
        is_output = str(item.get("type")).endswith("_output")
        if is_output or item.get("role", "assistant") != "assistant":
            break
        found += calls(item)
    return found[::-1]


def answers(calls: Sequence[ToolCall], answers: Sequence[Answer]) -> list[Message]:
    return [
        {"type": "function_call_output", "call_id": call.label, "output": content(answer)}
        for call, answer in zip(calls, answers, strict=True)
    ]


def content(answer: Answer) -> str | list[media.Part]:
    text, parts = media.encode(answer.text, answer.media, media.for_responses)
    return [{"type": "input_text", "text": text}, *parts] if parts else text
