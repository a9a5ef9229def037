"""Turns what a tool returned into plain JSON values. Workers import this: standard library only.

Keys become strings, and a repeated one is numbered. A set is sorted, a date is ISO 8601, and NaN or
an infinity is null. A `Decimal`, a `UUID` and an integer past 64 bits are strings. Bytes are their
text if they are UTF-8, and else one line that describes them.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import math
import os
import re
import zlib
from collections import UserList, deque
from collections.abc import Callable, ItemsView, Iterable, Mapping, Sequence, Set, ValuesView
from typing import Any

from .._base.media import Media, from_base64, to_base64
from .._base.patterns import SURROGATE
from .library_types import Pairs, reader_for

MAX_DEPTH = 200
# A worker sends media as an object with this one key. `jsonable` gives the key to nothing else.
PACKED = "bitjang/packed-media"
# Gives the JSON value that stands for a piece of media.
OnMedia = Callable[[Media], Any]

# Valid UTF-8 that holds one of these is not text. Tabs, line breaks, bells and escapes may be.
_BINARY = re.compile(r"[\x00-\x06\x10-\x19\x1c-\x1f]")
# Python refuses to print an integer that is much longer.
_MAX_INTEGER_BITS = 14_000
_LISTS = (list, tuple, deque, range, UserList, ValuesView, ItemsView)


class NotJson(Exception):
    """The value cannot be represented. The message names the part, and never quotes it."""


def _packed(media: Media) -> dict[str, list[str]]:
    return {PACKED: [to_base64(media), media.type]}


def unpacked(value: Any) -> Any:
    """A worker's result, with its media as the tool returned it."""
    match value:
        case dict() if len(value) == 1 and PACKED in value:
            match value[PACKED]:
                case [str(text), type]:
                    return from_base64(text, type)
        case dict():
            return {key: unpacked(item) for key, item in value.items()}
        case list():
            return [unpacked(item) for item in value]
    return value


def jsonable(value: Any, on_media: OnMedia = _packed) -> Any:
    """A copy of `value` that any JSON library writes and reads back unchanged."""
    try:
        return _convert(value, set(), on_media)
    except NotJson:
        raise
    except RecursionError:
        raise NotJson("the result is nested too deeply") from None
    except Exception as error:
        # Reading a value can run its own code: a property, a serialiser, an iterator.
        raise NotJson(f"reading the result raised {type(error).__name__}") from error


def distinct(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """An object of `pairs` in which a repeated key is numbered, so that no value is lost."""
    result: dict[str, Any] = {}
    repeats: dict[str, int] = {}
    for key, item in pairs:
        name = key
        while name in result:
            repeats[key] = repeats.get(key, 1) + 1
            name = f"{key} ({repeats[key]})"
        result[name] = item
    return result


def _convert(value: Any, parents: set[int], on_media: OnMedia) -> Any:
    if value is None or value is True or value is False:
        return value
    if isinstance(value, enum.Enum):
        return _convert(value.value, parents, on_media)
    if isinstance(value, str):
        text = str.__str__(value)
        return text if text.isascii() else SURROGATE.sub("\ufffd", text)
    if isinstance(value, int):
        return _integer(int(value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Media):
        return on_media(value)

    if id(value) in parents:
        raise NotJson("the result contains itself")
    if len(parents) >= MAX_DEPTH:
        raise NotJson(f"the result is nested more than {MAX_DEPTH} levels deep")
    parents.add(id(value))
    result: Any
    if (fields := _fields(value)) is not None:
        result = distinct([(_key(key), _convert(item, parents, on_media)) for key, item in fields])
    elif isinstance(value, _LISTS):
        result = [_convert(item, parents, on_media) for item in value]
    elif isinstance(value, Set):
        # A set's own order changes from one process to the next.
        result = sorted([_convert(item, parents, on_media) for item in value], key=_order)
    else:
        result = _convert(_simpler(value), parents, on_media)
    parents.remove(id(value))
    return result


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of whatever becomes a JSON object."""
    kind = type(value)
    if kind is list:
        return None
    if kind is Pairs:
        return value  # type: ignore[no-any-return]
    if kind is dict or isinstance(value, Mapping):
        return value.items()  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(kind):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(kind, "_asdict"):
        return zip(value._fields, value, strict=True)
    if hasattr(kind, "__attrs_attrs__"):
        return [(field.name, getattr(value, field.name)) for field in value.__attrs_attrs__]
    return None


def _simpler(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _text_or_description(bytes(value))
    if reader := reader_for(kind):
        return reader(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(kind, "model_dump"):
        return _dumped(value)
    if hasattr(kind, "tolist"):
        return value.tolist()
    if isinstance(value, Sequence):
        return list(value)
    remedy = "a list" if hasattr(kind, "__next__") else "a dict, a dataclass or a pydantic model"
    raise NotJson(f"a value of type {kind.__name__} has no JSON form; return {remedy} instead")


def _dumped(model: Any) -> Any:
    """A pydantic model as it writes itself, but for its media, which it would write as text."""
    media = {
        name: getattr(model, name)
        for name, field in getattr(type(model), "model_fields", {}).items()
        if not field.exclude and _holds_media(getattr(model, name, None))
    }
    if media and getattr(model, "__pydantic_root_model__", False):
        return model.root
    options = {"exclude": set(media)} if media else {}
    try:
        dumped = model.model_dump(mode="json", **options)
    except ValueError:
        # pydantic's own JSON has no form for binary bytes or a lone surrogate.
        dumped = model.model_dump(**options)
    return dumped | media if media else dumped


def _holds_media(value: Any) -> bool:
    if isinstance(value, str | int | float | Media):
        return isinstance(value, Media)
    if isinstance(value, list | tuple):
        return any(map(_holds_media, value))
    fields = vars(value).items() if hasattr(type(value), "model_fields") else _fields(value)
    return any(_holds_media(item) for _, item in fields or ())


def _integer(number: int) -> int | str:
    """Past 64 bits, JSON readers round or refuse a number, so its digits go as text."""
    if -(2**63) <= number < 2**64:
        return number
    if number.bit_length() <= _MAX_INTEGER_BITS:
        return str(number)
    return f"[an integer of {number.bit_length()} bits, ending in {abs(number) % 10**9:09}]"


def _text_or_description(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        pass
    else:
        if not _BINARY.search(text):
            return text
    # The checksum tells two results of one size apart, for the model and for loop detection.
    return f"[binary data, {len(data)} bytes, crc32 {zlib.crc32(data):08x}]"


def _key(key: Any) -> str:
    if isinstance(key, float):
        return repr(float(key))
    name = _convert(key, set(), repr)
    if name == PACKED:
        return f"{PACKED} (2)"
    if name is None:
        return "null"
    return str(name).lower() if isinstance(name, bool) else str(name)


def _order(item: Any) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, int | float) else (True, repr(item))
