"""An image, a document or other media in a tool's result."""

from __future__ import annotations

from binascii import a2b_base64, b2a_base64
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Media:
    """A tool returns it, alone or inside its result. `type` is a MIME type, such as `image/png`."""

    data: bytes = field(repr=False)
    type: str

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise TypeError(f"Media's data must be bytes, not {type(self.data).__name__}")
        if not isinstance(self.type, str):
            raise TypeError("Media's type must be a string, such as 'image/png'")
        # A copy, if the tool could otherwise change the bytes after they were checked.
        object.__setattr__(self, "data", bytes(self.data))


def to_base64(media: Media) -> str:
    return b2a_base64(media.data, newline=False).decode()


def from_base64(text: str, type: object) -> Media | str:
    """The media that `text` encodes, or else a line to stand in its place."""
    try:
        data = a2b_base64("".join(text.split()), strict_mode=True)
    except ValueError:
        return f"[{len(text)} characters of media that is not valid base64]"
    return Media(data, type if isinstance(type, str) else "")


def from_data_url(url: str) -> Media | str:
    """As `from_base64`. Any other URL stays as it is."""
    head, _, text = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        return url
    return from_base64(text, head.removeprefix("data:").removesuffix(";base64"))
