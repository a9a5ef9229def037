"""From a tool's result to the text that the model reads."""

from __future__ import annotations

import re
from functools import lru_cache
from hashlib import sha256
from typing import Any

import orjson

from .cap import cap, serialise
from .html import visible
from .jsonable import PACKED, OnMedia, jsonable
from .sanitise import SUSPECT, sanitise
from .tags import BRACKETS, defuse

# Makes orjson refuse these types, so that only `jsonable` decides how they are written.
_ONLY_PLAIN = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_ESCAPED_CONTROL = re.compile(r"\\[ubf]")
_NOT_IN_SOURCE = re.compile(rf"[^\w .:/@-]|[{BRACKETS}]")
_PACKED = f'{{"{PACKED}":'.encode()
_SOURCE_BYTES = 80
_LONG_STRING = 1 << 17
_CLOSING = "\n</tool_output>"

_Json = bytes | bytearray


class Encoded:
    """A result that has a JSON form. `size` is that of the whole, in bytes."""

    __slots__ = ("_json", "_shown", "_shown_json", "size")

    def __init__(self, json: _Json, shown: Any, shown_json: _Json) -> None:
        self.size = len(json)
        self._json = json
        self._shown = shown
        self._shown_json = shown_json

    @property
    def digest(self) -> str:
        """The same in every process, and different if any part of the result is."""
        return sha256(self._json).hexdigest()[:32]

    @property
    def data(self) -> Any:
        """A fresh copy of the JSON value, neither sanitised nor cut."""
        return orjson.loads(self._json)

    @property
    def has_packed_media(self) -> bool:
        return _PACKED in self._json


def encode(value: Any, *, html: bool = False, on_media: OnMedia = repr) -> Encoded:
    """Raises `NotJson`. With `html`, the model is shown the visible text of any markup."""
    try:
        json = _dumps(value)
    except orjson.JSONEncodeError:
        value = jsonable(value, on_media)
        json = _dumps(value)
    if not html:
        return Encoded(json, value, json)
    shown = visible(jsonable(value))
    return Encoded(json, shown, orjson.dumps(shown))


def wrap(encoded: Encoded, source: str, limit: int, note: str = "") -> tuple[str, bool]:
    """The result between its tags, then `note`, and whether the result was cut.

    The text is at most `limit` bytes, which is 500 or more.
    """
    opening, tags_size = _opening(source)
    room = limit - tags_size
    if not note:
        body = _unchanged_if_safe(encoded._shown_json, room)
        if body is not None:
            return f"{opening}{body}{_CLOSING}", False

    note = f"\n{defuse(sanitise(note))}" if note else ""
    # If both are long, the note gets a third of the room and the result the rest.
    budget = room - min(len(note.encode()), room // 3)
    body, closing, truncated = _unchanged_if_safe(encoded._shown_json, budget), _CLOSING, False
    if body is None:
        partial = f"\nPartial result, truncated from {encoded.size} bytes."
        value, truncated = cap(encoded._shown, budget, spare=len(partial))
        body = serialise(value)
        closing += partial if truncated else ""
    note = _shorten(note, limit - len(f"{opening}{body}{closing}".encode()))
    return f"{opening}{body}{closing}{note}", truncated


def fit(encoded: Encoded, limit: int) -> tuple[Any, bool]:
    """The result as a sanitised JSON value of at most `limit` bytes, and whether it was cut."""
    if _unchanged_if_safe(encoded._shown_json, limit) is not None:
        return orjson.loads(encoded._shown_json), False
    return cap(encoded._shown, limit)


def _dumps(value: Any) -> _Json:
    if type(value) is dict:
        for item in value.values():
            if type(item) is str and len(item) > _LONG_STRING:
                return _dumps_in_pieces(value, bytearray())
    elif type(value) is str and len(value) > _LONG_STRING:
        return _dumps_in_pieces(value, bytearray())
    return orjson.dumps(value, option=_ONLY_PLAIN)


def _dumps_in_pieces(value: Any, json: bytearray, *, top: bool = True) -> bytearray:
    """What orjson would write, without the eight times a string's size that it reserves."""
    if type(value) is str:
        json += b'"'
        for start in range(0, len(value), _LONG_STRING):
            json += orjson.dumps(value[start : start + _LONG_STRING])[1:-1]
        json += b'"'
    elif top:
        for index, (key, item) in enumerate(value.items()):
            json += (b"," if index else b"{") + orjson.dumps({key: 0})[1:-2]
            _dumps_in_pieces(item, json, top=False)
        json += b"}"
    else:
        json += orjson.dumps(value, option=_ONLY_PLAIN)
    return json


def _unchanged_if_safe(json: _Json, budget: int) -> str | None:
    """`json` as text, if it fits and has nothing to sanitise.

    Most results pass. Sending them through `cap` would triple the time of a call that returns 1 KB.
    """
    if len(json) > budget:
        return None
    text = json.decode()
    if "\\" in text and _ESCAPED_CONTROL.search(text):
        return None
    if "\x7f" in text if text.isascii() else SUSPECT.search(text):
        return None
    safe = defuse(text)
    return safe if safe is text or len(safe.encode()) <= budget else None


@lru_cache(maxsize=4096)
def _opening(source: str) -> tuple[str, int]:
    """The opening tag, and the size of both tags."""
    name = _shorten(_NOT_IN_SOURCE.sub("_", sanitise(source[:_SOURCE_BYTES])), _SOURCE_BYTES)
    opening = f'<tool_output source="{name}">\n'
    return opening, len(opening.encode()) + len(_CLOSING)


def _shorten(text: str, size: int) -> str:
    """Keeps both ends, since a note says what happened first and what to do last."""
    data = text.encode()
    if len(data) <= size:
        return text
    half = (size - len(" [cut] ")) // 2
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{head} [cut] {tail}"
