"""Matches a key against the policy's `known` list, whose entries may hold wildcards."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .._base.rule import shown
from .._rules.hosts import admits, check_pattern
from .normal_forms import keys, spellings

_WILDCARDS = {
    "email": "the only wildcards are *@domain and *@*.domain",
    "url": "the only wildcards are *. before the domain and /* at the end",
    "path": "the only wildcard is /* at the end",
}
# Some servers read these as a step out of a folder, though a URL parser does not.
_HIDDEN_TRAVERSAL = re.compile(r"%2f|%5c|%25|(?:\.|%2e){2};", re.IGNORECASE)


class _Pattern(NamedTuple):
    """One parsed entry of `known`. It matches `key` exactly unless a flag is set.

    `below` also matches whatever is under that folder, URL or mail domain. `subdomain` requires a
    subdomain of the URL's host.
    """

    key: str
    below: bool = False
    subdomain: bool = False


def check_known(kind: str, entry: str) -> None:
    """Raises ValueError, saying what to correct, if `entry` is not valid for its kind."""
    _pattern(kind, entry)


def is_known(
    known: Mapping[str, tuple[str, ...]], kind: str, key: str, *, base: str | None = None
) -> bool:
    names = spellings(kind, key, base=base)
    patterns = (_pattern(kind, entry) for entry in known.get(kind, ()))
    return any(_matches(kind, pattern, name) for pattern in patterns for name in names)


@lru_cache(maxsize=16_384)
def _pattern(kind: str, entry: str) -> _Pattern:
    text, below, subdomain = entry, False, False
    if kind == "email" and text.startswith("*@"):
        domain = check_pattern(text[2:])
        if ":" not in domain:
            return _Pattern(domain, below=True)
    if kind in ("url", "path") and text.endswith("/*"):
        text, below = text[:-1], True
    if kind == "url":
        text, found = re.subn(r"^([A-Za-z]+://)?\*\.", r"\1", text)
        subdomain = bool(found)
    if "*" in text or (kind == "url" and below and re.search(r"[?#]", text)):
        rule = _WILDCARDS.get(kind, f"a value of the kind {kind} has no wildcard")
        raise ValueError(f"{shown(entry)}: {rule}")
    named = keys(kind, text)
    if not named or len(named) > 1:
        raise ValueError(f"{shown(entry)} is not one plain {kind}")
    key = named[0].rstrip("/") + "/" if below and kind == "path" else named[0]
    return _Pattern(key, below, subdomain)


def _matches(kind: str, pattern: _Pattern, key: str) -> bool:
    if pattern.subdomain:
        scheme, _, listed = pattern.key.partition("://")
        site = re.escape(listed.partition("/")[0])
        labels = re.match(rf"{re.escape(scheme)}://[a-z0-9_.-]+\.(?={site}/)", key)
        if not labels:
            return False
        key = f"{scheme}://{key[labels.end() :]}"
    if not pattern.below:
        return key == pattern.key
    if kind == "email":
        return admits([pattern.key], key.partition("@")[2], None, default=True)
    # The entry `./*` matches every relative path.
    if pattern.key == "./":
        return key[0] not in "/~"
    if not key.startswith(pattern.key):
        return False
    if kind == "url" and pattern.key.count("/") > 3:
        return not _HIDDEN_TRAVERSAL.search(key[len(pattern.key) :].partition("?")[0])
    return True
