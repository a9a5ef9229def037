"""The loop's history of messages. Adding to it costs what is added, however long it has become."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

import orjson

from .._wire.format import MALFORMED, Format, Message
from .._wire.history import need_format, with_turn_over

_SCALARS = (str, int, float, type(None))


class History:
    """`saved` is how many of the messages the run's store holds already."""

    def __init__(self, format: Format, messages: Sequence[Message] = ()) -> None:
        self.format = format
        self._start(messages)

    def _start(self, messages: Sequence[Message]) -> None:
        # Copies that nobody else gets, so they stay as they were judged. The list only grows.
        self.messages: list[Message] = []
        # The caller's own of the first so many, which it gets back in place of new copies.
        self.callers: list[Message] = []
        self._call_ids: set[str] = set()
        # `size` is in bytes of JSON.
        self.saved = self.size = 0
        # The provider has paused the last turn, and goes on with it when it is asked again.
        self.paused = False
        # It gives what `digest(messages)` would, which is how format 1 named a turn.
        self._hash = sha256(b"[[")
        self.extend(messages)

    def begins(self, messages: list[Message]) -> bool:
        """Whether `messages` begin with those that were added here."""
        try:
            return self.messages == messages[: len(self)]
        except MALFORMED:
            return False

    def catch_up(self, messages: list[Message], digest: str) -> bool:
        """Takes up `messages`, which begin with its own. True if it has this digest then."""
        rest = messages[len(self) :]
        try:
            need_format(rest, self.format)
            self.extend(rest)
        except MALFORMED:
            return False
        return self.digest == digest

    def extend(self, messages: Sequence[Message]) -> None:
        if not messages:
            return
        data = _joined(messages := copy_of(list(messages)))
        self._call_ids |= {call.label for each in messages for call in self.format.calls(each)}
        self._hash.update(b"," * bool(self.messages))
        self._hash.update(memoryview(data)[1:-1])
        self.messages += messages
        self.size, self.paused = self.size + len(data), False

    def add_user_message(self, content: str | list[Any]) -> Message:
        """It ends the model's turn, though that may have been cut off while it was paused."""
        if (over := with_turn_over(self.messages)) != self.messages:
            self._start(over)
        self.extend([message := {"role": "user", "content": content}])
        return message

    def for_caller(self) -> Callable[[], list[Message]]:
        """What gives the messages as they are now, and copies them only then."""
        callers, messages, length = self.callers, self.messages, len(self)
        return lambda: [*callers, *copy_of(messages[len(callers) : length])]

    @property
    def digest(self) -> str:
        whole = self._hash.copy()
        whole.update(b"]]")
        return whole.hexdigest()[:40]

    def __len__(self) -> int:
        return len(self.messages)

    def __contains__(self, call_id: object) -> bool:
        return call_id in self._call_ids


def copy_of(value: Any) -> Any:
    """It shares the strings, so it takes little memory, and a comparison does not read them."""
    if not isinstance(value, dict | list):
        raise TypeError("a message holds only JSON's types")
    copy: Any = value.copy()
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if not isinstance(item, _SCALARS):
            copy[key] = copy_of(item)
    return copy


def _joined(messages: Sequence[Message]) -> bytes:
    """A JSON list, in which each message has the same text whatever stands beside it."""
    try:
        return orjson.dumps(messages, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # An integer past 64 bits, or half of a surrogate pair.
        if len(messages) == 1:
            return json.dumps(messages, sort_keys=True).encode()
        return b"[%b]" % b",".join(_joined([each])[1:-1] for each in messages)
