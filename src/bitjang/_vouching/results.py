"""Finds the values that a tool's result vouches for, by the tool's `vouches` in the policy."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any
from urllib.parse import unquote

from .._base.policy import Result, Voucher
from .._base.values import json_in
from .._rules.names import literal, literals, name_in
from .normal_forms import keys, keys_or_text
from .prompt import PROSE_KINDS, named
from .weblinks import strings

# Only this many values of one result are read. Using a later one needs a person's approval.
MAX_VALUES = 10_000

_PIECE = re.compile(r"[^\W\d_]+|\d+")
_SCHEME_AND_WWW = re.compile(r"^\w+://(?:www\.)?")
# A shorter value could appear inside an argument by chance.
_SHORTEST_EMBEDDED = 4
# A longer field that its kind cannot read is prose, which must not use up a run's vouchers.
_LONGEST_EXACT = 256


def vouchers(
    result: Result, data: Any, args: Mapping[str, Any], bind: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Yields each (kind, key) that `data`, the JSON result of a call with `args`, vouches for."""
    if not result.vouches:
        return
    sent = _SentArguments(args)
    seen: set[tuple[str, str]] = set()
    parsed = json_in(data)
    for voucher in result.vouches:
        kind = voucher.kind
        found = _values_at(parsed, voucher.path, None)
        # Where the whole result vouches, JSON text is prose too.
        if parsed is not data and not voucher.path and kind in PROSE_KINDS:
            found = chain(found, ((None, key) for key in sorted(named(kind, data))))
        for parent, value in found:
            if not isinstance(value, str | int | float) or not _meets_conditions(
                voucher, parent, bind
            ):
                continue
            for key in _keys_in(kind, value):
                if (kind, key) in seen:
                    continue
                if len(seen) >= MAX_VALUES:
                    return
                seen.add((kind, key))
                if not sent.contains(kind, key):
                    yield kind, key


def _keys_in(kind: str, value: str | float) -> list[str]:
    """The keys of one field, which is a value of its kind, prose, or a value to match exactly."""
    if (whole := keys(kind, value)) is not None:
        return whole
    text = str(value)
    inside = sorted(named(kind, text))
    is_prose = len(text) > _LONGEST_EXACT or (inside and " " in text)
    return inside if is_prose else [*inside, *(keys_or_text(kind, value) or ())]


def _values_at(value: Any, path: tuple[str, ...], parent: Any) -> Iterator[tuple[Any, Any]]:
    """Yields (parent object, value) for each value at `path`. A missing value is `...`."""
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path, parent)
    elif not path:
        yield parent, value
    elif not isinstance(value, dict):
        yield parent, ...
    else:
        for item in value.values() if path[0] == "*" else [value.get(path[0], ...)]:
            yield from _values_at(item, path[1:], value)


def _meets_conditions(voucher: Voucher, parent: Any, bind: Mapping[str, Any]) -> bool:
    """Checks `when`. All items of a list must match, so one outsider in it is enough to fail."""
    for path, allowed in voucher.when:
        found = [value for _, value in _values_at(parent, path, None)]
        if not found or not all(any(_equals(v, entry, bind) for entry in allowed) for v in found):
            return False
    return True


def _equals(value: Any, entry: Any, bind: Mapping[str, Any]) -> bool:
    """Compares a value with a condition's entry, which may be a `$name`. True does not equal 1."""
    if isinstance(entry, str) and (name := name_in(entry)):
        return literal(value) in literals(bind, name)
    return bool(value == entry) and isinstance(value, bool) == isinstance(entry, bool)


class _SentArguments:
    """Detects a result that echoes the call's arguments, which the model chose.

    An echo must not vouch, or the model could make any value trusted by passing it to a tool.
    """

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._texts = list(strings(list(args.values())))
        pieces = [_pieces(text) for text in self._texts]
        self._joined = " ".join(map("".join, pieces))
        self._pieces = {piece.lstrip("0") for each in pieces for piece in each}
        self._keys: dict[str, set[str]] = {}

    def contains(self, kind: str, key: str) -> bool:
        if kind not in self._keys:
            self._keys[kind] = {
                key
                for text in self._texts
                for key in (*(keys(kind, text) or ()), *named(kind, text))
            }
        if key in self._keys[kind]:
            return True
        # The tool may have made a relative path absolute.
        if kind == "path" and any(tail in self._keys[kind] for tail in _relative_forms(key)):
            return True
        pieces = _pieces(_SCHEME_AND_WWW.sub("", key) if kind == "url" else key)
        joined = "".join(pieces)
        if len(joined) >= _SHORTEST_EMBEDDED and joined in self._joined:
            return True
        # The tool may have assembled the value from several arguments, or from the words of one.
        return all(piece.lstrip("0") in self._pieces for piece in pieces)


def _pieces(text: str) -> list[str]:
    """The words and numbers of `text`, without case, accents, escapes or what is invisible."""
    text = unicodedata.normalize("NFKD", unquote(text)).casefold()
    if not text.isascii():
        text = "".join(char for char in text if unicodedata.category(char) not in ("Mn", "Cf"))
    return _PIECE.findall(text)


def _relative_forms(path: str) -> Iterator[str]:
    """Yields each relative path that a tool could have expanded to `path`."""
    for slash in re.finditer("/", path[-4096:]):
        tail = slash.string[slash.end() :]
        yield from (tail, f"~/{tail}")
