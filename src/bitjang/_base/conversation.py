"""A conversation in no provider's format. Each entry point translates its own into these."""

from __future__ import annotations

import re
from typing import Any, Literal, NamedTuple

from .values import Invalid, parse

_CLOSING_TAG = "</tool_output>"
# The quote is escaped where a framework has folded a result into a message, as JSON.
_SOURCE = re.compile(r'<tool_output source=\\*"([^"\\]+)')


class Event(NamedTuple):
    """One part of a history. The model's own text is left out. `kind` is one of:

    words       Text in the user's role. `content` is the text.
    attachment  Anything else in that role, such as a file; or a message from another agent.
    call        The model called a tool. `content` is the tool's name.
    result      What a tool gave, also one that the provider ran. `content` is as it stands there.
    summary     Something that stands for messages which cannot be seen, and may hold results.
    """

    kind: Literal["words", "attachment", "call", "result", "summary"]
    content: Any = None


class TurnEnd(NamedTuple):
    """How a model's turn ended. `whole` is None if the model's class gives no mark at all."""

    whole: bool | None
    # The provider's own word for it, if the turn is not whole.
    word: str = ""


WHOLE = TurnEnd(True)
UNMARKED = TurnEnd(None)


def quotes_a_result(text: str) -> bool:
    """Whether it holds text that Bitjang wrapped, as a tool's result or by `add_untrusted`."""
    return _CLOSING_TAG in text


def without_results(text: str) -> str:
    """`text` without all that lies between its first opening tag and its last closing one."""
    before, closing, after = text.rpartition(_CLOSING_TAG)
    if not closing:
        return text
    own, opening, _ = before.partition("<tool_output")
    return f"{own}\n{after}" if opening else after


def tools_quoted_in(result: Any) -> list[str]:
    return _SOURCE.findall(str(result))


def is_whole_json(args: Any) -> bool:
    return args != "" and _parsed(args) is not None


def same_arguments(one: Any, other: Any) -> bool:
    return _parsed(one) == _parsed(other)


def _parsed(args: Any) -> dict[str, Any] | None:
    try:
        return parse(args)
    except Invalid:
        return None
