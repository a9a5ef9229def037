"""Turns what a tool returned into plain JSON values. Workers import this: standard library only."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import math
import os
import re
import zlib
from collections import UserList, deque
from collections.abc import ItemsView, Iterable, Mapping, Set, ValuesView
from typing import Any

MAX_DEPTH = 200

_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Valid UTF-8 that holds one of these is not text. Tabs, line breaks, bells and escapes may be.
_BINARY = re.compile(r"[\x00-\x06\x10-\x19\x1c-\x1f]")
# Python refuses to print an integer that is much longer.
_MAX_INTEGER_BITS = 14_000
# Values that print as themselves, by module, so that none of these has to be imported.
_PRINTED = frozenset({"decimal", "fractions", "ipaddress", "uuid"})
_LISTS = (list, tuple, deque, range, UserList, ValuesView, ItemsView)


class NotJson(Exception):
    """The value cannot be represented. The message names the part, and never quotes it."""


def jsonable(value: Any) -> Any:
    """A copy of `value` that any JSON library writes and reads back unchanged."""
    try:
        return _convert(value, set())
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


def _convert(value: Any, parents: set[int]) -> Any:
    if value is None or value is True or value is False:
        return value
    if isinstance(value, enum.Enum):
        return _convert(value.value, parents)
    if isinstance(value, str):
        text = str.__str__(value)
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
    if isinstance(value, int):
        return _integer(int(value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None

    if id(value) in parents:
        raise NotJson("the result contains itself")
    if len(parents) >= MAX_DEPTH:
        raise NotJson(f"the result is nested more than {MAX_DEPTH} levels deep")
    parents.add(id(value))
    result: Any
    if (fields := _fields(value)) is not None:
        result = distinct([(_key(key), _convert(item, parents)) for key, item in fields])
    elif isinstance(value, _LISTS):
        result = [_convert(item, parents) for item in value]
    elif isinstance(value, Set):
        # A set's own order changes from one process to the next.
        result = sorted([_convert(item, parents) for item in value], key=_order)
    else:
        result = _convert(_simpler(value), parents)
    parents.remove(id(value))
    return result


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of whatever becomes a JSON object."""
    kind = type(value)
    if kind is list:
        return None
    if kind is dict or isinstance(value, Mapping):
        return value.items()  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(kind):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(kind, "_asdict"):
        return zip(value._fields, value, strict=True)
    if kind.__module__ == "sqlite3" and kind.__name__ == "Row":
        return zip(value.keys(), value, strict=True)
    return None


def _simpler(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _text_or_description(bytes(value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta | complex) or kind.__module__ in _PRINTED:
        return str(value)
    if hasattr(kind, "model_dump"):
        try:
            return value.model_dump(mode="json")
        except ValueError:
            # pydantic's own JSON has no form for binary bytes or a lone surrogate.
            return value.model_dump()
    if hasattr(kind, "tolist"):
        return value.tolist()
    remedy = "a list" if hasattr(kind, "__next__") else "a dict, a dataclass or a pydantic model"
    raise NotJson(f"a value of type {kind.__name__} has no JSON form; return {remedy} instead")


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
    name = _convert(key, set())
    if name is None:
        return "null"
    return str(name).lower() if isinstance(name, bool) else str(name)


def _order(item: Any) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, int | float) else (True, repr(item))
