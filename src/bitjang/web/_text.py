"""Values and times, as a person reads them."""

from __future__ import annotations

import json
import re
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from markupsafe import Markup, escape

from .._audit.timeline import Step
from .._base.approval import Approval, Evidence
from .._base.printable import printable
from .._base.words import counted

# An excerpt holds only so much of a long value.
_MARKED = 300
# What a line break adds to a text's length, since it can push the rest out of sight.
_LINE = 60


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def length(value: Any) -> int:
    text = as_text(value)
    return len(text) + _LINE * text.count("\n")


def spelt(value: Any) -> Markup:
    """The whole value as HTML. A hidden character is spelt out, unlike text that spells one."""
    text = as_text(value)
    if printable(text, lines=True) == text:
        return escape(text)
    hidden = {char for char in set(text) if printable(char, lines=True) != char}
    span = Markup('<span class="unseen" title="Hidden characters">{}</span>')
    return Markup().join(
        span.format(printable("".join(chars))) if is_hidden else "".join(chars)
        for is_hidden, chars in groupby(text, hidden.__contains__)
    )


def marked(evidence: Evidence) -> Markup:
    """The excerpt, with the value marked. The model may have respelt an address or a link."""
    excerpt, value = evidence.excerpt or "", evidence.value
    whole = value if isinstance(value, str) else json.dumps(value)
    # An account may be written with spaces, or without.
    squeezed = " ?".join(map(re.escape, whole.replace(" ", "")[:_MARKED]))
    bare = whole.partition("://")[2].rstrip("/")
    for pattern in filter(None, (re.escape(whole[:_MARKED]), re.escape(bare[:_MARKED]), squeezed)):
        parts = re.split(f"({pattern})", excerpt, flags=re.IGNORECASE)
        if len(parts) > 1:
            return Markup().join(
                Markup("<mark>{}</mark>").format(spelt(part)) if index % 2 else spelt(part)
                for index, part in enumerate(parts)
            )
    return spelt(excerpt)


def title(name: str) -> str:
    """`send_email` as "Send email"."""
    words = name.replace("_", " ").strip(" ") or name
    return words[:1].upper() + words[1:]


def span_of(seconds: float) -> str:
    for unit, size in (("day", 86_400), ("hour", 3_600), ("minute", 60)):
        if round(seconds / size, 1) >= 1:
            return counted(round(seconds / size), unit)
    return "less than a minute"


def ago(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    return f"{span_of(-ahead)} ago" if ahead <= -60 else "just now"


def left(moment: datetime) -> str:
    return span_of((moment - datetime.now(UTC)).total_seconds())


def why(request: Approval) -> str:
    """The request's question, without the names that its heading already gives."""
    _, found, reasons = request.question.partition(", given that ")
    if not found:
        return request.question
    return f"The agent needs approval because {reasons.removesuffix('?')}."


def call_in(step: Step) -> tuple[str, str, str]:
    """A step's tool, arguments and measures. One that is no call has only the second."""
    call = re.fullmatch(r"([\w.-]+)\((.*)\)(?:  \[([^\]]*)\])?", step.text)
    return (title(call[1]), call[2], call[3] or "") if call else ("", step.text, "")
