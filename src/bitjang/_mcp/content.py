"""Sanitises and caps what a server sends, in a form that its client still accepts."""

from __future__ import annotations

import json
import re
from typing import Any

from .._base.media import to_base64
from .._base.policy import Tool
from .._output.cap import serialise
from .._output.media import MediaFilter
from .._output.render import encode, fit
from .._output.sanitise import sanitise
from .._upstream.messages import Message, member
from .._upstream.results import container_in, media_in

# This caps the base64 of all the images, sounds and blobs of one result. None is ever cut short.
MAX_MEDIA_BYTES = 7_000_000
_BASE64 = re.compile(r"[A-Za-z0-9+/=_\r\n-]*")
# This caps the rest of a block beside its text, such as its annotations and its URI.
_LABEL_BYTES = 4_000
_LEAST_TEXT = 100


def clean(value: Any, limit: int) -> Any:
    """A part of a message, sanitised and capped."""
    if _is_plain(value, limit):
        return value
    value = _sanitised(value)
    return value if size_of(value) <= limit else fit(encode(value), limit)[0]


def _sanitised(value: Any) -> Any:
    """Unlike `fit`, this keeps an integer of any size, and renames no member.

    A name with a hidden character in it could turn into one that was checked, so its member goes.
    """
    if isinstance(value, dict):
        return {name: _sanitised(each) for name, each in value.items() if sanitise(name) == name}
    if isinstance(value, list):
        return list(map(_sanitised, value))
    return sanitise(value) if isinstance(value, str) else value


def passes_unchanged(value: Any, limit: int) -> bool:
    """Whether all of it fits, with nothing to sanitise. Most results do."""
    return _is_plain(value, limit) or (size_of(value) <= limit and _sanitised(value) == value)


def _is_plain(value: Any, limit: int) -> bool:
    encoded = encode(value)
    return encoded.size <= limit and fit(encoded, limit) == (value, False)


def text_block(text: str) -> Message:
    return {"type": "text", "text": text}


def size_of(value: Any) -> int:
    return encode(value).size


def admit_media(tool: Tool, result: Message, *, failed: bool) -> bool:
    """Puts a line in place of each piece that the tool's `media` does not admit.

    It changes only `result` itself, and says whether it changed the structured result.
    """
    media_filter, content, lines = MediaFilter(tool, failed=failed), [], {}
    for block in result.get("content", []):
        if (media := media_in(block)) is None:
            content.append(block)
            continue
        admitted, line = (None, media) if isinstance(media, str) else media_filter.decide(media)
        is_resource = type(block.get("resource")) is dict
        holder, key = (block["resource"], "blob") if is_resource else (block, "data")
        lines[holder[key]] = line
        if admitted is None:
            content.append(text_block(line))
        else:
            checked = {**holder, key: to_base64(admitted), "mimeType": admitted.type}
            content.append({**block, "resource": checked} if is_resource else checked)
    result["content"] = content
    # Some servers repeat their media in the structured result, where a model would read it as text.
    structured = result.get("structuredContent")
    if not lines or (replaced := _replaced(structured, lines)) == structured:
        return False
    result["structuredContent"] = replaced
    return True


def _replaced(value: Any, lines: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: _replaced(each, lines) for name, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, lines) for each in value]
    return lines.get(value, value) if isinstance(value, str) and value else value


def fit_items(
    items: list[Any], limit: int, *, html: bool = False, media_room: int = MAX_MEDIA_BYTES
) -> tuple[list[Any], bool]:
    """Caps content blocks, a resource's contents or a prompt's messages. Says if it cut any."""
    media, cut = _take_media(items, media_room)
    whole, too_long = fit(encode(items), limit)
    if too_long or html:
        whole, too_long = _divide_room(items, limit, html)
    for index, item in enumerate(whole):
        if index in media and item is not None:
            key, data = media[index]
            _body(item)[key] = data
    return [item for item in whole if item is not None], cut or too_long


def _body(item: Any) -> Any:
    """The object that holds an item's text or bytes."""
    for key in ("content", "resource"):
        if type(member(item, key)) is dict:
            item = item[key]
    return item


def _take_media(items: list[Any], room: int) -> tuple[dict[int, tuple[str, str]], bool]:
    """Sets media aside, by the item's index, so that it is not counted or cut as text.

    Media that is too large, or is not base64, is replaced by a note. The second result says so.
    """
    kept, cut = {}, False
    for index, item in enumerate(items):
        body = _body(item)
        kind = member(body, "type")
        key = "blob" if kind is None else "data"
        if kind not in (None, "image", "audio") or type(data := member(body, key)) is not str:
            continue
        if len(data) <= room and _BASE64.fullmatch(data):
            kept[index], body[key] = (key, data), ""
            room -= len(data)
            continue
        cut = True
        note = f"[{len(data) * 3 // 4} bytes of binary data omitted]"
        for name in (key, "mimeType"):
            body.pop(name, None)
        body.update(text_block(note) if key == "data" else {"text": note})
    return kept, cut


def _divide_room(items: list[Any], limit: int, html: bool) -> tuple[list[Any], bool]:
    """Divides `limit` among items that do not all fit, and says whether anything was cut.

    Items are taken from the two ends in turn, for as long as each can keep some of its text. An
    item that is left out becomes None, so that the others keep their indexes.
    """
    fitted: list[Any] = [None] * len(items)
    texts: list[tuple[int, str, Message]] = []
    room, reserved, cut = limit - 2, 0, False
    for turn in range(len(items)):
        index = turn // 2 if turn % 2 == 0 else len(items) - 1 - turn // 2
        text = member(_body(items[index]), "text")
        if type(text) is str:
            _body(items[index])["text"] = ""
        label, label_was_cut = fit(encode(items[index]), _LABEL_BYTES)
        if label_was_cut and member(items[index], "type") == "text":
            label, label_was_cut, cut = text_block(""), False, True
        size = 0 if type(text) is not str else size_of(text)
        needs = size_of(label) + 1
        least = min(size, max(_LEAST_TEXT, limit // 8))
        if label_was_cut:
            cut = True
        elif needs + reserved + least > room:
            cut = True
            break
        else:
            fitted[index] = label
            room, reserved = room - needs, reserved + least
            if type(text) is str:
                texts.append((size, text, _body(label)))
    # Short texts are fitted first, so that the room they do not need goes to the long ones.
    texts.sort(key=lambda each: each[0])
    for done, (_, text, body) in enumerate(texts):
        body["text"], shortened = _fit_text(text, room // (len(texts) - done), html)
        room -= size_of(body["text"])
        cut |= shortened
    return fitted, cut


def _fit_text(text: str, limit: int, html: bool) -> tuple[str, bool]:
    """Caps a text, and says whether it was cut. If it was JSON, it is still JSON afterwards."""
    container = container_in(text)
    if container is None or not html:
        fitted, cut = fit(encode(text, html=html), limit)
        if container is None or not cut:
            return fitted, cut
    encoded, budget = encode(container, html=html), limit
    while True:
        value, cut = fit(encoded, budget)
        fitted = serialise(value)
        # Inside a string, its quotes are escaped and take more room.
        if (size := size_of(fitted)) <= limit or budget < _LEAST_TEXT // 2:
            return fitted, cut
        budget = min(budget * limit // size, budget * 19 // 20)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
