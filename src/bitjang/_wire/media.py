"""Media in a tool's result, as each API takes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.media import Media, from_base64, to_base64

Part = dict[str, Any]
# A part for this type and Base64 text, or None if the API cannot take it.
Encoder = Callable[[str, str], Part | None]
# The `type` of every part that an encoder makes.
PART_TYPES = {"image", "document", "image_url", "file", "input_image", "input_file"}
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = "application/pdf"
# In characters of Base64. A larger image would make every later request of its conversation fail.
_LARGEST_ANTHROPIC_IMAGE, _LARGEST_OPENAI_IMAGE = 5 * 2**20, 20 * 2**20


def encode(text: str, media: Sequence[Media], encoder: Encoder) -> tuple[str, list[Part]]:
    """`text` with a line for each item that the API cannot take, and a part for each other one."""
    parts = []
    for item in media:
        if (part := encoder(item.type, to_base64(item))) is not None:
            parts.append(part)
        else:
            what = f"{item.type} of {len(item.data):,} bytes"
            text += f"\n[The result's {what} is not shown: this model's API cannot take it.]"
    return text, parts


def data_in(part: Part) -> bytes | None:
    """The bytes of a part, if it is exactly what an encoder makes of them."""
    holders = (part.get(key) for key in ("source", "image_url", "file"))
    holder = next((each for each in holders if isinstance(each, dict)), part)
    url = str(holder.get("url") or holder.get("image_url") or holder.get("file_data"))
    type, _, data = url.removeprefix("data:").partition(";base64,")
    type, data = str(holder.get("media_type", type)), str(holder.get("data", data))
    # An application may add a breakpoint for the cache, which shows the model nothing.
    shown = {key: value for key, value in part.items() if key != "cache_control"}
    if all(shown != encoder(type, data) for encoder in (for_anthropic, for_chat, for_responses)):
        return None
    return found.data if isinstance(found := from_base64(data, type), Media) else None


def for_anthropic(type: str, data: str) -> Part | None:
    source = {"type": "base64", "media_type": type, "data": data}
    if type in _IMAGES and len(data) <= _LARGEST_ANTHROPIC_IMAGE:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source} if type == _PDF else None


def for_chat(type: str, data: str) -> Part | None:
    """Audio is left out, since all but a few models refuse a history that holds any."""
    url = f"data:{type};base64,{data}"
    if type in _IMAGES and len(data) <= _LARGEST_OPENAI_IMAGE:
        return {"type": "image_url", "image_url": {"url": url}}
    file = {"filename": "result.pdf", "file_data": url}
    return {"type": "file", "file": file} if type == _PDF else None


def for_responses(type: str, data: str) -> Part | None:
    url = f"data:{type};base64,{data}"
    if type in _IMAGES and len(data) <= _LARGEST_OPENAI_IMAGE:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    file = {"type": "input_file", "filename": "result.pdf", "file_data": url}
    return file if type == _PDF else None
