"""Adds to and removes from a JSON file's text, and leaves its layout and its comments alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

Keys = Sequence[str | int]

COMMENT, BOM = "a comment", "a byte order mark"
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/|\A\ufeff', re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


def parse(text: str) -> Any:
    """Raises ValueError."""
    return json.loads(_without_comments(text))


def object_in(file: Path) -> dict[str, Any]:
    """Empty if the file is missing, or holds no JSON object."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(found := parse(file.read_bytes().decode()), dict):
            return found
    return {}


def beyond_json(text: str) -> set[str]:
    """What the text has that JSON does not allow: `COMMENT`, `BOM`, both or neither."""
    found = (each[0] for each in _STRING_OR_COMMENT.finditer(text) if not each[1])
    return {BOM if each == "\ufeff" else COMMENT for each in found}


def append(text: str, keys: Keys, value: Any, name: str | None = None) -> str:
    """Adds `value` to the list at `keys`, or with a `name` to the object there."""
    bare = _without_comments(text)
    opening = _locate(bare, keys)
    members = list(_members(bare, opening))
    unit = found[1] if (found := re.search(r"\n([ \t]+)\S", bare)) else "  "
    newline = ("\r\n" if "\r\n" in text else "\n") + unit * len(keys)
    item = ("" if name is None else f"{json.dumps(name)}: ") + json.dumps(value, indent=unit)
    added = f"\n{item}".replace("\n", newline + unit)
    if members:
        return f"{text[: members[-1].end]},{added}{text[members[-1].end :]}"
    return f"{text[: opening + 1]}{added}{newline}{text[opening + 1 :]}"


def remove(text: str, keys: Keys) -> str:
    """Undoes `append`."""
    bare = _without_comments(text)
    opening = _locate(bare, keys[:-1])
    members = list(_members(bare, opening))
    at = max(index for index, each in enumerate(members) if each.key == keys[-1])
    start, end = members[at - 1].end if at else opening + 1, members[at].end
    if at == 0 and len(members) > 1:
        end = bare.index(",", end) + 1
    elif at == 0 and (closing := re.compile(r"\r?\n[ \t]*").match(text, end)):
        end = closing.end()
    # A comment beside the member may be about its neighbour.
    beside = text[start : members[at].start], text[members[at].end : end]
    kept = (each for part in beside for each in _STRING_OR_COMMENT.finditer(part))
    return text[:start] + "".join(f" {each[0]}\n" for each in kept) + text[end:]


def _without_comments(text: str) -> str:
    """Spaces take their place, so that every position stays the same."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)


def _locate(bare: str, keys: Keys) -> int:
    position = _skip(bare, 0)
    for key in keys:
        position = {each.key: each.value_start for each in _members(bare, position)}[key]
    return position


def _members(bare: str, opening: int) -> Iterator[_Member]:
    start, count = _skip(bare, opening + 1), 0
    while bare[start] not in "]}":
        key, after_key = (
            _DECODER.raw_decode(bare, start) if bare[opening] == "{" else (count, start)
        )
        value_start = _skip(bare, after_key)
        _, end = _DECODER.raw_decode(bare, value_start)
        yield _Member(key, start, value_start, end)
        start, count = _skip(bare, end), count + 1


def _skip(bare: str, position: int) -> int:
    found = _BETWEEN.match(bare, position)
    return found.end() if found else position
