"""Values and times, as a person reads them."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from .._audit.timeline import Step
from .._base.approval import Approval, Evidence
from .._base.printable import printable
from .._base.words import counted

# An excerpt holds only so much of a long value.
_MARKED = 300
# What a line break adds to a text's length, since it can push the rest out of sight.
_LINE = 60
# A longer request is decided on a page of its own, so that it cannot bury the others.
_LONGEST_IN_A_LIST = 6_000
# Without a limit, the marks could make a page thirty times the size of its text.
_MOST_MARKS = 1_000
_MOST_NAMED = 3
_UNITS = ("day", 86_400), ("hour", 3_600), ("minute", 60)
# Greek, Cyrillic or Armenian letters beside a Latin one, which hardly any honest word has.
_OTHER = r"[\u0370-\u058f]"
_MIXED = re.compile(f"(?<=[A-Za-z]){_OTHER}+|(?<!{_OTHER}){_OTHER}++(?=[A-Za-z])")
_SPANS = {
    "h": Markup('<span class="unseen" title="Hidden characters">{}</span>'),
    "f": Markup('<span class="foreign" title="May only look like other characters">{}</span>'),
}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def is_long(request: Approval) -> bool:
    # Indenting is slow, so a large request is told by its compact form.
    if len(json.dumps(dict(request.args), ensure_ascii=False)) > _LONGEST_IN_A_LIST:
        return True
    parts = [name + as_text(value) for name, value in request.args.items()]
    text = "\n".join([*parts, request.question, *(each.excerpt or "" for each in request.evidence)])
    return len(text) + _LINE * text.count("\n") > _LONGEST_IN_A_LIST


class Row(NamedTuple):
    name: str
    heading: str
    value: Any
    doubted: bool


def rows(request: Approval) -> list[Row]:
    """Each argument, the doubted ones first. No two have the same heading."""
    distinct = len(set(map(title, request.args))) == len(request.args)
    # A doubted value may be a field, such as `guest.mail`.
    doubted = {each.argument for each in request.evidence}
    doubted |= {each.partition(".")[0] for each in doubted}
    every = [
        Row(name, title(name) if distinct else name, value, name in doubted)
        for name, value in request.args.items()
    ]
    return sorted(every, key=lambda row: not row.doubted)


def spelt(value: Any, doubted: bool = False) -> Markup:
    """The whole value as HTML. A hidden character is spelt out, unlike text that spells one.

    Letters that may pass for others are marked too: in a `doubted` value all that are not ASCII.
    """
    text = as_text(value)
    hidden = {char: shown for char in set(text) if (shown := printable(char, lines=True)) != char}
    foreign = _foreign(text) if doubted else _mixed(text)
    if not (hidden or foreign):
        return escape(text)
    # One letter for each character's kind, since a pattern that listed them would be slow.
    kinds = dict.fromkeys(text, "-") | dict.fromkeys(hidden, "h") | dict.fromkeys(foreign, "f")
    parts, end = [], 0
    for run in islice(re.finditer("h+|f+", text.translate(str.maketrans(kinds))), _MOST_MARKS):
        start = run.start()
        parts += [text[end:start], _SPANS[run[0][0]].format(text[start : run.end()])]
        end = run.end()
    return Markup(Markup().join([*parts, text[end:]]).translate(str.maketrans(hidden)))


def _foreign(text: str) -> list[str]:
    """The visible characters outside ASCII, in a text that has ASCII letters or digits too."""
    if text.isascii() or not re.search("[A-Za-z0-9]", text):
        return []
    return [char for char in dict.fromkeys(text) if not char.isascii() and printable(char) == char]


def _mixed(text: str) -> list[str]:
    """Those of them that stand in a word of two alphabets."""
    letters = set() if text.isascii() else set("".join(_MIXED.findall(text)))
    return [char for char in letters if printable(char) == char]


def foreign_names(value: Any) -> str:
    """Such as "Cyrillic small letter a"."""
    chars = _foreign(as_text(value))
    names = [unicodedata.name(char, ascii(char)).capitalize() for char in chars[:_MOST_NAMED]]
    return ", ".join(names) + ", and more" * (len(chars) > _MOST_NAMED)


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


def exactly(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds % each[1] == 0), ("second", 1))
    return counted(math.ceil(seconds / size), unit)


def _roughly(seconds: float) -> str:
    for unit, size in _UNITS:
        if round(seconds / size, 1) >= 1:
            return counted(round(seconds / size), unit)
    return "less than a minute"


def ago(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    return f"{_roughly(-ahead)} ago" if ahead <= -60 else "just now"


def left(moment: datetime) -> str:
    return _roughly((moment - datetime.now(UTC)).total_seconds())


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
