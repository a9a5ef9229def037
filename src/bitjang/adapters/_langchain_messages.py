"""Reads and writes LangChain's messages."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import tool_call

from .._base.binding import Call
from .._base.conversation import UNMARKED, Event, TurnEnd, is_whole_json
from .._base.values import digest
from .._wire.ends import turn_end
from .._wire.format import accepted_arguments
from ._usage import Usage

# Where the providers' classes put the stop reason.
_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")


def name_of(message: BaseMessage) -> str:
    return message.id or digest(repr(message))


def prompt_of(messages: Sequence[BaseMessage]) -> list[Event]:
    """The user's messages at the end of the history."""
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


def end_of(message: AIMessage) -> TurnEnd:
    about = message.response_metadata
    # These two always give a reason, so a response without one broke off.
    must_say = about.get("model_provider") in ("anthropic", "openai")
    # OpenAI's Responses API gives a status instead.
    keys = (*_STOP_KEYS, "status") if must_say else _STOP_KEYS
    if reason := next(filter(None, map(about.get, keys)), None):
        # If several chunks of a stream give the reason, LangChain joins the copies.
        return turn_end(re.sub(r"^(.+?)\1+$", r"\1", str(reason)[:200]))
    return turn_end(None) if must_say else UNMARKED


def usage_of(message: AIMessage) -> Usage:
    usage: Any = message.usage_metadata or {}
    details, about = usage.get("input_token_details") or {}, message.response_metadata

    def total(*endings: str) -> int:
        # OpenAI's class puts a service tier before a name. Anthropic's splits writes by lifetime.
        return sum(count or 0 for name, count in details.items() if name.endswith(endings))

    raw = about.get("token_usage") or about.get("usage")
    return Usage(
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        total("cache_read"),
        max(total("cache_creation"), total("5m_input_tokens", "1h_input_tokens")),
        {"usage": raw, "service_tier": about.get("service_tier")} if raw else None,
    ).with_one_hour_writes(total("1h_input_tokens"))


def answered_in(messages: Sequence[BaseMessage]) -> set[str]:
    """The ids of the calls that these messages answer."""
    return {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}


def calls_of(
    message: AIMessage, after: Sequence[BaseMessage], streamed: Mapping[str | None, str]
) -> list[Call]:
    """Those still to be made. `streamed` has the text of their arguments, by their ids."""
    for each in message.invalid_tool_calls:
        each["id"] = each["id"] or os.urandom(16).hex()
    # Structured output is asked for as a tool, which LangChain has answered already.
    answered, broken = answered_in(after), _broken(streamed)
    sent: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [
        Call(each["name"] or "", broken.get(each["id"], each["args"]), each["id"])
        for each in sent
        if each["id"] not in answered
    ]


def keep_malformed_calls(message: AIMessage, streamed: Mapping[str | None, str]) -> None:
    """Rewrites each call whose JSON was broken, so that it reaches the guard and is refused there.

    LangChain would complete one that was streamed, and end the run at any other.
    """
    broken = _broken(streamed)
    for call in message.tool_calls:
        if call["id"] in broken:
            call["args"] = accepted_arguments(broken[call["id"]])
    for each in message.invalid_tool_calls:
        args = accepted_arguments(each["args"])
        message.tool_calls.append(tool_call(name=each["name"] or "", args=args, id=each["id"]))
    message.invalid_tool_calls = []


def _broken(streamed: Mapping[str | None, str]) -> dict[str | None, str]:
    return {id: text for id, text in streamed.items() if not is_whole_json(text)}


def with_notice(system: SystemMessage | None, notice: str) -> SystemMessage:
    if system is None:
        return SystemMessage(notice)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{notice}"})
    blocks = [*system.content, {"type": "text", "text": notice}]
    return system.model_copy(update={"content": blocks})
