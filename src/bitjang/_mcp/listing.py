"""What one server may add to a reply that several share. Clients reject it whole for one fault."""

from __future__ import annotations

from typing import Any

from .._upstream.messages import MAX_MESSAGE_BYTES, Message, member
from .content import size_of

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
# Some clients' JSON parsers stop at 128 levels.
_MAX_DEPTH = 100


class Share:
    """The room that one of `servers` has in a list."""

    def __init__(self, servers: int) -> None:
        self._left = MAX_MESSAGE_BYTES // servers

    def admits(self, entry: Message) -> bool:
        if not is_shallow(entry) or (size := size_of(entry) + 1) > self._left:
            return False
        self._left -= size
        return True


def is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        holders = (each for each in level if type(each) in (dict, list))
        level = [item for h in holders for item in (h.values() if type(h) is dict else h)]
        if not level:
            return True
    return False


def well_typed(entry: Message) -> Message:
    """A tool, resource or prompt, without the optional members that have the wrong type."""
    return {key: value for key, value in entry.items() if _is_well_typed(key, value)}


def _is_well_typed(key: str, value: Any) -> bool:
    match key:
        case "name" | "title" | "description" | "mimeType":
            return type(value) is str
        case "size":
            return type(value) is int
        case "_meta":
            return type(value) is dict
        case "execution":
            support = member(value, "taskSupport")
            return type(value) is dict and support in (None, "optional", "forbidden")
        case "icons":
            return type(value) is list and all(type(member(e, "src")) is str for e in value)
        case "arguments":
            return type(value) is list and all(type(member(e, "name")) is str for e in value)
        case "annotations":
            return (
                type(value) is dict
                and type(value.get("title", "")) is str
                and type(value.get("priority", 0)) in (int, float)
                and all(type(value.get(hint, False)) is bool for hint in _HINTS)
            )
    return True


def well_typed_settings(capability: str, settings: Message) -> Message:
    """The settings of one of a server's capabilities, without those that a client would reject."""

    def fits(key: str, value: Any) -> bool:
        if capability in ("experimental", "extensions"):
            return type(value) is dict
        return key not in ("listChanged", "subscribe") or type(value) is bool

    return {key: each for key, each in settings.items() if fits(key, each) and is_shallow(each)}
