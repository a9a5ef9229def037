"""Puts media into LangChain's tool messages, and from there to where a model takes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from .._base.conversation import quotes_a_result
from .._base.media import Media, to_base64
from .._base.outcome import Outcome
from .._wire.media import for_anthropic, for_chat
from ._media import MOVED


def content_of(outcome: Outcome) -> Any:
    if not outcome.media:
        return outcome.text
    return [_text(outcome.text), *map(_block, outcome.media)]


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _block(media: Media) -> dict[str, Any]:
    kind = media.type.partition("/")[0]
    block = {"type": kind, "base64": to_base64(media), "mime_type": media.type}
    if kind in ("image", "audio", "video"):
        return block
    return block | {"type": "file", "extras": {"filename": "result.pdf"}}


def for_request(messages: Sequence[BaseMessage], model: Any) -> list[Any]:
    """The messages of one request. The graph's state keeps them as they were, for any model."""
    sent: list[BaseMessage] = []
    for are_results, group in groupby(messages, lambda each: isinstance(each, ToolMessage)):
        same = list(group)
        sent += _with_placed_media(same, model) if are_results else same
    return sent


def _with_placed_media(results: list[BaseMessage], model: Any) -> Iterator[BaseMessage]:
    # Most APIs take only text in a tool's message, but all take media in the user's.
    in_place = _is_anthropic(model) or getattr(model, "use_responses_api", None)
    moved: list[Any] = []
    for message in results:
        if isinstance(message.content, str) or not quotes_a_result(message.text):
            yield message
            continue
        content: list[Any] = []
        blocks: list[Any] = message.content
        for block in blocks:
            if (type := _type_of(block)) and not _takes(model, type, block["base64"]):
                content.append(
                    _text(f"[The result's {type} is not shown: this model cannot take it.]")
                )
            else:
                (moved if type and not in_place else content).append(block)
        yield message.model_copy(update={"content": content})
    if moved:
        yield HumanMessage([_text(MOVED), *moved])


def _type_of(block: Any) -> str | None:
    return block.get("mime_type") if isinstance(block, dict) and "base64" in block else None


def _is_anthropic(model: Any) -> bool:
    return "anthropic" in str(getattr(model, "_llm_type", ""))


def _takes(model: Any, type: str, data: str) -> bool:
    """A model's `profile`, if it has one, says which kinds of media it reads."""
    kind = "pdf" if type == "application/pdf" else type.partition("/")[0]
    reads = (getattr(model, "profile", None) or {}).get(f"{kind}_inputs")
    if kind in ("audio", "video"):
        return bool(reads)
    encoder = for_anthropic if _is_anthropic(model) else for_chat
    return reads is not False and encoder(type, data) is not None
