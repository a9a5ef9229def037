"""One response of a model, while it arrives."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil
from typing import Any

from .._base.tokens import Tokens, tokens_of
from .format import Format, as_mapping, sendable

_CHARACTERS_IN_A_TOKEN = 4


class Incoming:
    """`listener` gets each piece of the answer's text, in whichever thread reads the response."""

    def __init__(self, format: Format, listener: Callable[[str], None] | None) -> None:
        self.assembly, self._listener = format.assembly(), listener
        self.streams = listener is not None
        # How many events have come, and how many characters of text have been passed on.
        self.events = self._said = 0
        # Once the loop has stopped waiting, whatever still reads the stream has to leave it.
        self.abandoned = False

    def add(self, event: Any) -> None:
        self.events += 1
        self.say(self.assembly.add(as_mapping(event)))

    def say(self, text: str) -> None:
        if text and self._listener is not None and not self.abandoned:
            self._said += len(text)
            self._listener(sendable(text))

    def finish(self, text: str) -> None:
        """Passes on what is left of the whole `text`, since a server may not have streamed it."""
        self.say(text[self._said :])

    def billed(self, request: dict[str, Any]) -> Tokens:
        """For a stream that was not read to its end. What it has not reported is estimated."""
        told = tokens_of(self.assembly.head)
        sent = _text_length(request) // _CHARACTERS_IN_A_TOKEN if told.input is None else told.input
        written = max(told.output or 0, ceil(self._said / _CHARACTERS_IN_A_TOKEN))
        return told._replace(input=sent, output=written)


def _text_length(request: dict[str, Any]) -> int:
    """Media and encrypted reasoning are left out: their length says nothing of their tokens."""
    length = 0
    unread: list[Any] = [request]
    for each in unread:
        if isinstance(each, dict):
            unread += (value for key, value in each.items() if key != "encrypted_content")
        elif isinstance(each, list):
            unread += each
        elif isinstance(each, str) and not each.startswith("data:"):
            length += len(each)
    return length
