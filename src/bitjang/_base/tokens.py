"""The tokens that a provider's response says were billed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Api = Literal["anthropic", "chat", "responses"]


class Tokens(NamedTuple):
    """A count is None where the server gave none. The cached tokens are parts of `input`."""

    input: int | None = None
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0


def api_of(response: Mapping[str, Any]) -> Api:
    usage = _part(response, "usage")
    if "content" in response:
        return "anthropic"
    if "prompt_tokens" in usage or "choices" in response:
        return "chat"
    return "responses" if "input_tokens_details" in usage or "output" in response else "anthropic"


def tokens_of(response: Mapping[str, Any]) -> Tokens:
    usage, api = _part(response, "usage"), api_of(response)
    if api == "anthropic":
        return _anthropic(usage)
    names = ("prompt", "completion") if api == "chat" else ("input", "output")
    sent, written = (_count(usage, f"{name}_tokens") for name in names)
    if sent is None or written is None:
        return Tokens(sent, written)
    details = _part(usage, f"{names[0]}_tokens_details")
    read = min(_count(details, "cached_tokens") or 0, sent)
    stored = min(_count(details, "cache_write_tokens") or 0, sent - read)
    # Gemini counts its thinking only in the total.
    return Tokens(sent, max(written, (_count(usage, "total_tokens") or 0) - sent), read, stored)


def _anthropic(usage: Mapping[str, Any]) -> Tokens:
    # A compaction is billed, but is left out of the top-level counts.
    steps = usage.get("iterations")
    parts = [usage]
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, Mapping) and step.get("type") == "compaction":
            parts.append(step)
    fresh, written, read, stored = (
        sum(_count(part, f"{name}_tokens") or 0 for part in parts)
        for name in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    output = None if _count(usage, "output_tokens") is None else written
    if _count(usage, "input_tokens") is None:
        return Tokens(None, output)
    return Tokens(fresh + read + stored, output, read, stored)


def _part(whole: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    part = whole.get(key)
    return part if isinstance(part, Mapping) else {}


def _count(usage: Mapping[str, Any], key: str) -> int | None:
    value = usage.get(key)
    return value if type(value) is int and 0 <= value < 2**40 else None
