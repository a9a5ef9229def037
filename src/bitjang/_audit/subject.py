"""Turns a call's values into the JSON members of its records: masked, bounded and valid."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from itertools import islice
from math import isfinite
from typing import Any, Final

import orjson
from orjson import dumps

from .._output.secret_names import is_secret_name
from .._output.secret_search import MASK
from .masking import LABELS, Masker
from .shapes import secrets_in

_ABSENT: Final[Any] = object()
# In `altered`: the arguments as a whole. A bound value is listed as `$name`.
EVERY_ARGUMENT: Final = "*"

LARGEST_VALUE = 8_000
_LARGEST_ARGS = 128_000
_KEPT_WHEN_CUT = 1_000
_LONGEST_NAME = 256
_DEEPEST = 64
_MOST_ITEMS = 100_000
# The characters that can be masked in about a millisecond, and how many a value counts for itself.
_QUICK_TO_MASK = 600
_ITEM_COST = 16
# Fields that hold only Bitjang's own words. Any other may quote a model or a tool, and is masked.
_OWN_FIELDS = frozenset(
    {"status", "ran", "verdict", "rule", "cause", "duration_ms", "result_bytes", "tainted"}
    | {"attempts", "timeouts", "truncated", "replayed", "secret", "decision", "child", "delegate"}
    | {"input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"}
    | {"cost", "id", "agent", "mode", "totals", "requirement", "given_back", "requires", "vouching"}
)
_NO_NAMES: frozenset[str] = frozenset()


class Subject:
    """What all the records of one call, or of one event, share.

    Making one is quick and never raises. Values that need masking are read only by the first write,
    which may run on another thread, so they must not change before it.
    """

    __slots__ = ("_masker", "_members", "_names", "_plain", "_record", "has_result")

    def __init__(
        self,
        head: dict[str, Any],
        args: Any = _ABSENT,
        bind: Mapping[str, Any] | None = None,
        secret_args: frozenset[str] = _NO_NAMES,
        plain_args: frozenset[str] = _NO_NAMES,
    ) -> None:
        self._names, self._plain = secret_args, plain_args
        self.has_result = False
        self._masker: Masker | None = None
        # The shared part of a record as JSON members, once it is masked or known to need no mask.
        self._members: bytes | None = None
        self._record = head if args is _ABSENT else {**head, "args": args}
        try:
            if bind:
                self._record = {**self._record, "bind": bind}
                bind = self._record["bind"] = dict(bind)
            if (
                # The masker must see plain arguments, to leave them alone in an error too.
                not plain_args
                and _is_plain_name(head.get("call_id"))
                and (head.get("effect") or _is_plain_name(head.get("tool")))
                and (args is _ABSENT or _plain_room(args, secret_args, LARGEST_VALUE) >= 0)
                and (not bind or _plain_room(bind, secret_args, LARGEST_VALUE) >= 0)
                and len(members := _members(self._record)) <= LARGEST_VALUE
            ):
                self._members = members
        except Exception:
            pass  # `_masked` can store any value.

    def masks_quickly(self, fields: dict[str, Any]) -> bool:
        """Whether `members(fields)` takes no more than about a millisecond."""
        if self._members is not None and _OWN_FIELDS.issuperset(fields):
            return True
        foreign = [value for name, value in fields.items() if name not in _OWN_FIELDS]
        shared = [self._record.get(name) for name in ("args", "bind", "call_id", "tool")]
        return _is_small(foreign + shared)

    def members(self, fields: dict[str, Any]) -> bytes:
        """The shared members and `fields`, each followed by a comma."""
        if self._members is None:
            masker = self._masker = Masker(self._names, self._plain)
            self._members = _members(_masked(self._record, masker))
        if _OWN_FIELDS.issuperset(fields):
            try:
                return self._members + dumps(fields)[1:-1] + b"," if fields else self._members
            except TypeError:
                pass
        masker = self._masker = self._masker or Masker(self._names, self._plain)
        stored = {name: _JsonCopier().copy(value) for name, value in fields.items()}
        foreign = [name for name in stored if name not in _OWN_FIELDS]
        known = len(masker.secrets)
        for name in foreign:
            masker.learn(stored[name])
        if len(masker.secrets) > known:
            # An error can show that an argument was a secret after all.
            shared = orjson.loads(b"{%b}" % self._members[:-1])
            self._members = _members(_masked(shared, masker))
        for name in foreign:
            value = masker.hide(stored[name])
            stored[name] = _shorten(value, LARGEST_VALUE) if isinstance(value, str) else _cut(value)
        return self._members + _members(stored)


def _members(record: dict[str, Any]) -> bytes:
    return dumps(record)[1:-1] + b"," if record else b""


def _is_plain_name(name: Any) -> bool:
    return name is None or (
        type(name) is str and len(name) <= _LONGEST_NAME and not secrets_in(name)
    )


@lru_cache(maxsize=4096)
def _is_plain_key(name: str) -> bool:
    return bool(name) and not secrets_in(name) and not is_secret_name(name)


def _plain_room(members: Any, names: frozenset[str], room: int, depth: int = 0) -> int:
    """What is left of `room` characters, if `members` is an object with nothing to mask or convert.

    It is negative otherwise. Most calls pass, and skipping `_masked` saves a quarter of their time.
    """
    if type(members) is not dict or len(members) > 64 or depth > 1:
        return -1
    if names and not names.isdisjoint(members):
        return -1
    for name, value in members.items():
        if name in LABELS:
            if not members.keys().isdisjoint(LABELS[name]):
                return -1
        elif type(name) is not str or len(name) > _LONGEST_NAME or not _is_plain_key(name):
            return -1
        for item in value if type(value) is list and len(value) <= 64 else (value,):
            kind = type(item)
            room -= len(item) + 3 if kind is str else 2
            if room < 0:
                return -1
            if kind is str:
                # `":` shows that the text may be JSON, which `Masker` looks into.
                if secrets_in(item, names) or '":' in item:
                    return -1
                # In a list, it may name the next item, as in `["--password", x]`.
                if item is not value and (item.lstrip("-") in names or is_secret_name(item)):
                    return -1
            elif kind is float:
                room = room if isfinite(item) else -1
            elif not (kind is int or kind is bool or item is None):
                room = _plain_room(item, names, room, depth + 1)
    return room


def _is_small(waiting: list[Any]) -> bool:
    """Whether these values hold little enough to mask on an event loop. It empties the list."""
    room = _QUICK_TO_MASK
    while waiting and room >= 0:
        value = waiting.pop()
        room -= _ITEM_COST
        if isinstance(value, str):
            room -= len(value)
        elif isinstance(value, Mapping | list | tuple):
            # Reading any other kind of container can run the application's code.
            if type(value) not in (dict, list, tuple) or len(value) > room:
                return False
            waiting += [*value, *value.values()] if isinstance(value, dict) else value
    return room >= 0


def _masked(record: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """The stored copy of a record's shared part."""
    stored = {
        name: _JsonCopier().copy(v) for name, v in record.items() if name not in ("args", "bind")
    }
    altered: list[str] = stored.pop("altered", [])
    # Only a tool in the policy has an `effect`. Any other name came from the model, and is masked.
    foreign = [name for name in ("call_id", "tool") if stored.get(name) is not None]
    if stored.get("effect") and "tool" in foreign:
        foreign.remove("tool")
    for name in foreign:
        stored[name] = _text(stored[name])
        masker.learn(stored[name])
    copies = {}
    for part in ("args", "bind"):
        if part in record:
            copier = _JsonCopier()
            value = copier.copy(record[part])
            # Arguments that are no object have no names, so any part may be one of `secret_args`.
            secret = not isinstance(value, dict) and masker.has_names
            masker.learn(value, secret)
            copies[part] = value, secret, copier.lossy

    for name in foreign:
        stored[name] = _shorten(masker.hide_name(stored[name]), _LONGEST_NAME)
    for part, (value, secret, lossy) in copies.items():
        hidden = masker.hide(value, secret)
        if isinstance(value, dict) and len(hidden) == len(value):
            kept = {_shorten(name, _LONGEST_NAME): _cut(item) for name, item in hidden.items()}
            if len(kept) == len(value) and len(dumps(kept)) <= _LARGEST_ARGS and None not in lossy:
                stored[part] = kept
                altered += [
                    name if part == "args" else f"${name}"
                    for (name, item), before in zip(kept.items(), value.items(), strict=True)
                    if (name, item) != before or name in lossy or item == MASK
                ]
                continue
        stored[part] = _cut(hidden)
        if lossy or stored[part] != value:
            altered.append(EVERY_ARGUMENT)
    if altered:
        stored["altered"] = list(dict.fromkeys(altered))
    return stored


def _text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def _cut(value: Any) -> Any:
    text = _text(value)
    data = text.encode()
    if len(data) <= LARGEST_VALUE:
        return value
    return {"head": text[:_KEPT_WHEN_CUT], "bytes": len(data), "sha256": sha256(data).hexdigest()}


def is_cut(stored: dict[str, Any]) -> bool:
    return stored.keys() == {"head", "bytes", "sha256"}


def _shorten(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    return f"{text[: size - 40]}… ({len(text)} characters)"


class _JsonCopier:
    """Copies any Python value as JSON of bounded depth and count."""

    def __init__(self) -> None:
        # The top-level names under which the copy is not faithful; None for the value itself.
        self.lossy: set[str | None] = set()
        self._left = _MOST_ITEMS

    def copy(self, value: Any, under: str | None = None, depth: int = 0) -> Any:
        self._left -= 1
        try:
            if value is None or isinstance(value, bool):
                return value
            if isinstance(value, str):
                return self._string(value, under)
            if isinstance(value, int) and -(2**63) <= value < 2**64:
                return int(value)
            if isinstance(value, float) and isfinite(value):
                return float(value)
            if isinstance(value, Mapping | list | tuple) and depth < _DEEPEST:
                return self._container(value, under, depth)
            self.lossy.add(under)
            if isinstance(value, int | float):
                return str(value)
        except Exception:
            self.lossy.add(under)
        # Not its repr, which can be huge or slow, and can hold secrets in any form.
        return f"<{type(value).__name__}>"

    def _container(self, value: Any, under: str | None, depth: int) -> Any:
        count = max(self._left, 0 if depth else _MOST_ITEMS)
        if len(value) > count:
            self.lossy.add(under)
        if not isinstance(value, Mapping):
            return [self.copy(item, under, depth + 1) for item in islice(value, count)]
        copy = {}
        for key, item in islice(value.items(), count):
            if not isinstance(key, str):
                self.lossy.add(under)
            name = _text(self.copy(key, under, _DEEPEST))
            copy[name] = self.copy(item, under if depth else name, depth + 1)
        return copy

    def _string(self, text: str, under: str | None) -> str:
        if type(text) is str and text.isascii():
            return text
        valid = str.encode(text, errors="backslashreplace").decode()
        if len(valid) != len(text):
            self.lossy.add(under)
        return valid
