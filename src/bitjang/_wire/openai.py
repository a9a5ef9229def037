"""OpenAI's Chat Completions API, which vLLM, Ollama and llama.cpp speak too."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import format
from .ends import turn_end
from .format import Answer, Message, Reply, Stop, TakenIds, ToolCall
from .history import text_of

name = "openai"
_STOPS: dict[str, Stop] = {"stop": "done", "tool_calls": "done", "content_filter": "refused"}
# What some servers need back, beside the text and the calls, to go on with their reasoning.
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")


def tools(schemas: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": schema["name"],
                "description": schema["description"],
                "parameters": schema["input_schema"],
            },
        }
        for schema in schemas
    ]


def body(system: str, history: Sequence[Message]) -> dict[str, Any]:
    return {"messages": [{"role": "system", "content": system}, *history]}


def read(response: Mapping[str, Any], taken: TakenIds) -> Reply:
    choice = response["choices"][0]
    said = choice["message"]
    text = text_of(said) or str(said.get("refusal") or "")
    message = {"role": "assistant", "content": text or None, **_reasoning(said)}
    found = []
    for sent in said.get("tool_calls") or ():
        named = sent.get("function") or {}
        call = format.tool_call(named.get("name"), named.get("arguments"), sent.get("id"), taken)
        found.append(call)
        arguments = json.dumps(format.accepted_arguments(call.args), ensure_ascii=False)
        function = {"name": format.accepted_name(call.tool), "arguments": arguments}
        message.setdefault("tool_calls", []).append(
            {"id": call.label, "type": "function", "function": function, **_reasoning(sent)}
        )
    reason = format.stop_word(choice.get("finish_reason"))
    stop = _STOPS.get(reason, "truncated")
    if said.get("refusal"):
        stop, reason = "refused", "refusal"
    runnable = bool(found and turn_end(reason).whole)
    usage = response.get("usage") or {}
    return Reply(
        message if text or found else None,
        text,
        found,
        None if runnable else stop,
        reason,
        runnable,
        format.token_count(usage.get("prompt_tokens")),
        format.token_count(usage.get("completion_tokens")),
    )


def _reasoning(part: Mapping[str, Any]) -> dict[str, Any]:
    return {key: part[key] for key in _REASONING if part.get(key)}


def calls(message: Message) -> list[ToolCall]:
    return [
        ToolCall(call["function"]["name"], call["function"]["arguments"], call["id"], call["id"])
        for call in message.get("tool_calls") or ()
    ]


def answers(calls: Sequence[ToolCall], answers: Sequence[Answer]) -> list[Message]:
    return [
        {"role": "tool", "tool_call_id": call.label, "content": answer.text}
        for call, answer in zip(calls, answers, strict=True)
    ]
