"""The loop's history of messages. Adding to it costs what is added, however long it has become."""

from __future__ import annotations

import json
from collections.abc import Sequence
from hashlib import sha256

import orjson

from .._wire.format import Format, Message
from .._wire.history import checked, need_format


class History:
    """`saved` is how many of the messages the run's store holds already."""

    def __init__(self, format: Format, messages: Sequence[Message] = ()) -> None:
        self._format = format
        self.messages: list[Message] = []
        self.saved = 0
        self._json: list[bytes] = []
        # It gives what `digest(messages)` would, which is how format 1 named a turn.
        self._hash = sha256(b"[[")
        self.extend(messages)

    @classmethod
    def continuing(cls, format: Format, given: object, length: int, digest: str) -> History | None:
        """`given`, if it begins with the saved messages, which then need no check and no copy."""
        if not (isinstance(given, list) and 0 < length <= len(given)):
            return None
        try:
            history = cls(format, given[:length])
        except (TypeError, ValueError, RecursionError):
            return None
        if history.digest != digest:
            return None
        history.saved = length
        # The last saved message tells which provider's format they are in.
        history.extend(checked(given[length - 1 :], format)[1:])
        return history

    @classmethod
    def kept(cls, format: Format, messages: Sequence[Message]) -> History:
        """The saved messages, as they were read from the store."""
        need_format(messages, format)
        history = cls(format, messages)
        history.saved = len(messages)
        return history

    def extend(self, messages: Sequence[Message]) -> None:
        if messages:
            data = _joined(messages)
            self._hash.update(b"," * bool(self.messages))
            self._hash.update(memoryview(data)[1:-1])
            self._json.append(data)
            self.messages += messages

    @property
    def digest(self) -> str:
        whole = self._hash.copy()
        whole.update(b"]]")
        return whole.hexdigest()[:40]

    def __len__(self) -> int:
        return len(self.messages)

    def __contains__(self, call_id: object) -> bool:
        """Whether a call in it has this id. The search of its text rules out most ids at once."""
        text = orjson.dumps(call_id)
        if not any(text in part for part in self._json):
            return False
        calls = (call for message in self.messages for call in self._format.calls(message))
        return any(call.label == call_id for call in calls)


def _joined(messages: Sequence[Message]) -> bytes:
    """A JSON list, in which each message has the same text whatever stands beside it."""
    try:
        return orjson.dumps(messages, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # An integer past 64 bits, or half of a surrogate pair.
        if len(messages) == 1:
            return json.dumps(messages, sort_keys=True).encode()
        return b"[%b]" % b",".join(_joined([each])[1:-1] for each in messages)
