"""Decides which of a result's media the model sees, and describes each piece in one line."""

from __future__ import annotations

import re
from hashlib import sha256

from .._base.media import Media
from .._base.policy import Tool

# No provider takes more in one request.
MOST_PIECES = 100
_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9][a-z0-9.+-]{0,99}")
_ALIASES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/wave": "audio/wav"}
_ATTACHED = "attached"


class MediaFilter:
    """Goes through the media of one result, in order. A result that `failed` shows none."""

    def __init__(self, tool: Tool, *, failed: bool = False) -> None:
        self._tool, self._failed, self._room = tool, failed, tool.max_media
        self.admitted: list[Media] = []

    def decide(self, media: Media) -> tuple[Media | None, str]:
        """What the model may see of this piece, if anything, and the line that describes it."""
        named = media.type.partition(";")[0].strip().lower()
        type = _ALIASES.get(named, named) if _TYPE.fullmatch(named) else "unknown type"
        objection = self._objection(media.data, type)
        ending = f"not shown: {objection}" if objection else _ATTACHED
        line = f"[{type}, {_identity(media.data)}, {ending}]"
        if objection:
            return None, line
        self._room -= len(media.data)
        self.admitted.append(Media(media.data, type))
        return self.admitted[-1], line

    def describe(self, media: Media) -> str:
        return self.decide(media)[1]

    def _objection(self, data: bytes, type: str) -> str:
        listed = map(_plain_name, self._tool.result.media)
        if not {_plain_name(type), f"{type.partition('/')[0]}/*"}.intersection(listed):
            return "the policy does not admit this type"
        if self._failed:
            return "the call failed"
        if len(data) > self._room or len(self.admitted) == MOST_PIECES:
            return "the result has too much media"
        return "" if _is_of_type(data, type) else "its bytes are not recognised as this type"


def came_with(text: str, data: bytes) -> bool:
    """Whether an outcome's `text` names these bytes as its own media.

    So a history's media is trusted exactly as far as the text beside it is.
    """
    return f", {_identity(data)}, {_ATTACHED}]" in text


def _identity(data: bytes) -> str:
    """The digest also keeps two different pictures from looking like a loop."""
    return f"{len(data)} bytes, sha256 {sha256(data).hexdigest()[:16]}"


def _plain_name(type: str) -> str:
    return _ALIASES.get(type, type).replace("/x-", "/")


def _is_of_type(data: bytes, type: str) -> bool:
    import filetype  # Only a policy that admits media pays for loading it.

    kinds = [kind for kind in filetype.types if _plain_name(kind.mime) == _plain_name(type)]
    try:
        return filetype.match(data, kinds) is not None
    except IndexError:  # Some of its matchers read past the end of a few bytes.
        return False
