"""Turns a value into keys, its normal form. Values share a key only if a tool reads them alike."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from .._base.rule import Violation
from .._rules.email import recipients
from .._rules.url import normalise

_BARE_HOST = re.compile(r"[\w-]++(?:\.[\w-]++)++\.?(?::[0-9]+)?(?:[/?#]\S*)?")
_IBAN = re.compile(r"[A-Za-z]{2}[0-9]{2}[A-Za-z0-9]{11,30}")


def keys(kind: str, value: Any) -> list[str] | None:
    """The keys that must all be vouched for before `value` is used.

    The list is empty if the value names nothing. None means that it is not a valid value of its
    kind.
    """
    if value is None:
        return []
    if kind not in _NORMALISERS:
        return [_as_text(value)]
    if not isinstance(value, str):
        return None
    try:
        return _NORMALISERS[kind](value)
    except Violation:
        return None


def keys_or_text(kind: str, value: Any) -> list[str] | None:
    """As `keys`, but the key of a value that its kind cannot read is its exact text.

    None is left for a value, such as a number for a path, whose text would pass for a valid one.
    """
    found = keys(kind, value)
    if found is None and not is_readable(kind, text := _as_text(value)):
        return [text]
    return found


def is_readable(kind: str, key: str) -> bool:
    """Whether `key` is a normal form. If not, it is exact text, which no wildcard may match."""
    return keys(kind, key) is not None


def spellings(kind: str, key: str, *, base: str | None) -> list[str]:
    """The keys that mean the same as `key`. A path inside `base` also has a relative form."""
    if kind != "path" or base is None or not is_readable(kind, key):
        return [key]
    folder = base.rstrip("/") + "/"
    return [key, key.removeprefix(folder)] if key.startswith(folder) else [key]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def _url(value: str) -> list[str]:
    if not value:
        return []
    return [normalise(f"https://{value}" if _BARE_HOST.fullmatch(value) else value)]


def _path(value: str) -> list[str] | None:
    parts = [part for part in value.split("/") if part not in ("", ".")]
    # Where `..` leads depends on symlinks, which only the `path` rule can follow.
    if not value or ".." in parts or "\0" in value:
        return None
    # A tool may expand `~/a` but never `./~/a`, so the two keep different keys.
    start = "/" if value[0] == "/" else "./" if value[0] == "." and "~" in parts[:1] else ""
    return [start + "/".join(parts) or "."]


def _iban(value: str) -> list[str] | None:
    compact = value.replace(" ", "").replace("\xa0", "")
    if not compact:
        return []
    return [compact.upper()] if _IBAN.fullmatch(compact) else None


_NORMALISERS: dict[str, Callable[[str], list[str] | None]] = {
    "email": recipients,
    "url": _url,
    "path": _path,
    "iban": _iban,
}
BUILT_IN_KINDS = _NORMALISERS.keys()
