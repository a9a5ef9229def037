"""Reads and writes LangChain's messages."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import tool_call

from .._base.binding import Call
from .._base.conversation import Event
from .._base.values import digest
from .._wire.format import accepted_arguments


def name_of(message: BaseMessage) -> str:
    return message.id or digest(repr(message))


def prompt_of(messages: Sequence[BaseMessage]) -> list[Event]:
    said = (each for each in reversed(messages) if not isinstance(each, SystemMessage))
    return history_of([*takewhile(lambda each: isinstance(each, HumanMessage), said)][::-1])


def history_of(messages: Sequence[BaseMessage]) -> list[Event]:
    events: list[Event] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            events += Event("call", message.name), Event("result", message.content)
        elif "lc_source" in message.additional_kwargs:
            # Middleware puts a model's summary of the history into a message from the user.
            events.append(Event("summary"))
        elif isinstance(message, AIMessage):
            events += [Event("call", each["name"]) for each in message.tool_calls]
            hosted = [e for e in message.content_blocks if e["type"] == "server_tool_result"]
            events += [Event("result", each) for each in hosted]
        elif isinstance(message, HumanMessage):
            # A graph passes one agent's report to the next as a named message from the user.
            blocks: list[Any] = message.content_blocks
            events += [
                Event("words", e["text"])
                if e["type"] == "text" and not message.name
                else Event("attachment")
                for e in blocks
            ]
        elif not isinstance(message, SystemMessage):
            events.append(Event("attachment"))
    return events


def calls_of(message: AIMessage, after: Sequence[BaseMessage]) -> list[Call]:
    for each in message.invalid_tool_calls:
        each["id"] = each["id"] or os.urandom(16).hex()
    # Structured output is asked for as a tool, which LangChain has answered already.
    answered = {each.tool_call_id for each in after if isinstance(each, ToolMessage)}
    sent: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [Call(e["name"] or "", e["args"], e["id"]) for e in sent if e["id"] not in answered]


def keep_malformed_calls(message: AIMessage) -> None:
    """LangChain would leave them unanswered, and end the run."""
    for each in message.invalid_tool_calls:
        args = accepted_arguments(each["args"])
        message.tool_calls.append(tool_call(name=each["name"] or "", args=args, id=each["id"]))
    message.invalid_tool_calls = []


def with_notice(system: SystemMessage | None, notice: str) -> SystemMessage:
    if system is None:
        return SystemMessage(notice)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{notice}"})
    blocks = [*system.content, {"type": "text", "text": notice}]
    return system.model_copy(update={"content": blocks})
