"""Finds the result in which a doubted value first stood, for the person who is asked about it."""

from __future__ import annotations

import json
import re

from .._base.approval import Evidence
from .._base.prompts import TextLog
from .._base.store import Facts
from .._base.ticket import Doubted
from .._base.values import digest
from .prompt import PROSE_KINDS, named

# The most of one text that is kept, and the characters that an excerpt has on each side.
_LONGEST_TEXT = 100_000
_CONTEXT = 120
_LONGEST_VALUE = 300
_TAGS = re.compile(r"\A<tool_output [^\n]*\n|\n</tool_output>.*", re.DOTALL)
_ESCAPES = {"\\n": "\n", "\\t": " ", "\\r": "", '\\"': '"', "\\\\": "\\"}
_ESCAPE = re.compile(r'\\[ntr"\\]')


def keep(facts: Facts, log: TextLog, tick: int, source: str, text: str, secret: bool) -> None:
    """Of a secret, only digests of its addresses, links and accounts are kept."""
    text = _ESCAPE.sub(lambda found: _ESCAPES[found[0]], _TAGS.sub("", text)[:_LONGEST_TEXT])
    if secret:
        text = " ".join(digest(kind, key) for kind in PROSE_KINDS for key in named(kind, text))
    if text:
        log.add(facts, tick, text, source, secret)


def origin_of(value: Doubted, facts: Facts, log: TextLog) -> Evidence:
    shown = value.shown if isinstance(value.shown, str) else json.dumps(value.shown)
    spellings = [shown, value.key or ""]
    if value.kind == "url":
        # The model may have added the scheme, and the normal form adds a slash.
        spellings += [each.partition("://")[2].rstrip("/") for each in spellings]
    spellings.append(digest(value.kind, value.key))
    # The store searches by case, which does not matter in an address.
    flags = re.IGNORECASE if value.kind in PROSE_KINDS else re.NOFLAG
    everything = list(log.that_may_hold(facts, "", 0, log.end - 1)) if flags else None
    found = [
        (tick, rank, text, tool, secret, needle)
        for rank, needle in enumerate(
            dict.fromkeys(each[:_LONGEST_VALUE] for each in spellings if each)
        )
        for tick, text, tool, secret in everything
        or log.that_may_hold(facts, needle, 0, log.end - 1)
        if _position(needle, text, flags) is not None
    ]
    if not found:
        return Evidence(value.argument, value.shown)
    _, _, text, tool, secret, needle = min(found, key=lambda each: each[:2])
    return Evidence(
        value.argument, value.shown, tool, None if secret else _excerpt(needle, text, flags)
    )


def _position(needle: str, text: str, flags: int) -> int | None:
    """A value inside a longer word or number is another value."""
    before = r"(?<![0-9A-Za-z])" if needle[0].isalnum() else ""
    after = r"(?![0-9A-Za-z])" if needle[-1].isalnum() and len(needle) < _LONGEST_VALUE else ""
    found = re.search(before + re.escape(needle) + after, text, flags)
    return found and found.start()


def _excerpt(needle: str, text: str, flags: int) -> str:
    at = _position(needle, text, flags) or 0
    start, end = max(at - _CONTEXT, 0), at + len(needle) + _CONTEXT
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
