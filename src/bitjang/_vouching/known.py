"""Matches a key against the policy's `known` list, whose entries may hold wildcards and $names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import product
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.rule import shown
from .._rules.hosts import admits, check_pattern
from .._rules.names import WHOLE_NAME, literals
from .normal_forms import BUILT_IN_KINDS, is_readable, keys, spellings

_WILDCARDS = {
    "email": "the only wildcards are *@domain and *@*.domain",
    "url": "the only wildcards are *. before the domain and /* at the end",
    "iban": "an iban has no wildcard",
}
# Some servers read these as a step out of a folder, though a URL parser does not.
_HIDDEN_TRAVERSAL = re.compile(r"%2f|%5c|%25|(?:\.|%2e){2};", re.IGNORECASE)
# A tool may put a custom value into a URL or a path, where these would lead somewhere else.
_LEADS_ELSEWHERE = re.compile(r"\.\.|[%?#]")
_QUERY = re.compile(r"[?#]")
# An unreadable entry like this is a slip: several words, or a bare domain meant as *@domain.
_SLIPS = {"email": re.compile(r"\s|\A@?[\w-]+(?:\.[\w-]+)+\Z"), "url": re.compile(r"\s")}
# An entry with $names loads if it is valid with one of these in their place.
_SAMPLES = ("a.example", "a@a.example", "8443")


class _Pattern(NamedTuple):
    """One parsed entry of `known`. It matches `key` exactly unless a flag is set.

    `below` also matches whatever is under that folder, URL or mail domain. `subdomain` requires a
    subdomain of the URL's host.
    """

    key: str
    below: bool = False
    subdomain: bool = False

    @property
    def exact(self) -> bool:
        return not (self.below or self.subdomain)


def check_known(kind: str, entry: str) -> None:
    """Raises ValueError, saying what to correct, if `entry` is not valid for its kind."""
    text = _wildcards(kind, entry).key
    tried = [text, *(WHOLE_NAME.sub(sample, text) for sample in _SAMPLES)]
    if not any(_pattern(kind, entry, each) for each in tried):
        raise ValueError(f"{shown(entry)} is not one plain {kind}")


def is_known(
    known: Mapping[str, tuple[str, ...]],
    kind: str,
    key: str,
    *,
    base: str | None = None,
    bind: Mapping[str, Any] = MappingProxyType({}),
) -> bool:
    names = spellings(kind, key, base=base)
    patterns = (each for entry in known.get(kind, ()) for each in _patterns(kind, entry, bind))
    return any(
        _matches(kind, pattern, name) and (pattern.exact or is_readable(kind, key))
        for pattern in patterns
        if pattern
        for name in names
    )


def _patterns(kind: str, entry: str, bind: Mapping[str, Any]) -> Iterator[_Pattern | None]:
    """What `entry` stands for in a run: one pattern for each choice of its names' values."""
    text = _wildcards(kind, entry).key
    names = dict.fromkeys(WHOLE_NAME.findall(text)) if "$" in text else {}
    if not names:
        yield _pattern(kind, entry, text)
    elif any(bind.get(name) is None for name in names):
        yield _as_written(kind, entry)
    else:
        for values in product(*(literals(bind, name) for name in names)):
            filled = _filled(kind, text, dict(zip(names, values, strict=True)))
            yield None if filled is None else _pattern(kind, entry, filled)


def _as_written(kind: str, entry: str) -> _Pattern | None:
    """The entry with `$` as a plain character, if it is a valid value so, as in a$b@c.example."""
    text, below, _ = _wildcards(kind, entry)
    pattern = _pattern(kind, entry, text)
    valid = is_readable(kind, text) if kind in BUILT_IN_KINDS else not below
    return pattern if valid else None


def _filled(kind: str, text: str, values: Mapping[str, str]) -> str | None:
    """`text` with its names replaced, or None if a value would change what the rest of it means."""
    filled, position = "", 0
    for name in WHOLE_NAME.finditer(text):
        filled += text[position : name.start()]
        value, position = values[name[1]], name.end()
        following = text[position : position + 1]
        if not _stays_in_place(kind, filled, value, following):
            return None
        filled += value.rstrip("/") if following == "/" else value
    return filled + text[position:]


def _stays_in_place(kind: str, before: str, value: str, following: str) -> bool:
    if not value or (kind in ("email", "url") and "*" in value):
        return False
    if not before and following in ("", "/"):
        return True
    if not {"", ".", ".."}.isdisjoint(value.split("/")):
        return False
    if kind == "url":
        in_host = "/" not in before.split("://", 1)[-1]
        return not re.search(r"[\s?#\\/@%]" if in_host else r"(?i)[\s?#\\]|%2e", value)
    return kind != "email" or not re.search(r'[\s@,<>()"]', value)


@lru_cache(maxsize=16_384)
def _wildcards(kind: str, entry: str) -> _Pattern:
    """The entry's wildcards, and as `key` the rest of it. Only the policy's own text has any."""
    if kind == "email" and entry.startswith("*@"):
        if _pattern_of_domain(WHOLE_NAME.sub("a.example", entry[2:])):
            return _Pattern(entry[2:], below=True)
        # This raises a more exact message, if it has one.
        check_pattern(entry[2:])
    text, below, subdomain = entry, False, False
    if kind not in ("email", "iban") and text.endswith("/*"):
        text, below = text[:-1], True
    if kind == "url":
        text, found = re.subn(r"^([A-Za-z]+://)?\*\.", r"\1", text)
        subdomain = bool(found)
    if "*" in text or (kind == "url" and below and _QUERY.search(text)):
        rule = _WILDCARDS.get(kind, "the only wildcard is /* at the end")
        raise ValueError(f"{shown(entry)}: {rule}")
    return _Pattern(text, below, subdomain)


@lru_cache(maxsize=16_384)
def _pattern(kind: str, entry: str, text: str) -> _Pattern | None:
    """The entry's wildcards around `text`, or None if that is not one value of its kind."""
    pattern = _wildcards(kind, entry)
    if kind == "email" and pattern.below:
        return _pattern_of_domain(text)
    named = keys(kind, text)
    # What its kind cannot read is matched exactly.
    if named is None and pattern.exact and not (kind in _SLIPS and _SLIPS[kind].search(text)):
        named = [text] if text else []
    if not named or len(named) > 1 or (pattern.below and kind == "url" and _QUERY.search(text)):
        return None
    key = named[0].rstrip("/") + "/" if pattern.below and kind == "path" else named[0]
    return pattern._replace(key=key)


def _pattern_of_domain(text: str) -> _Pattern | None:
    try:
        domain = check_pattern(text)
    except ValueError:
        return None
    return None if ":" in domain else _Pattern(domain, below=True)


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
    if kind not in BUILT_IN_KINDS:
        inside = key.startswith(pattern.key) and key != pattern.key
        return inside and not _LEADS_ELSEWHERE.search(key)
    # The entry `./*` matches every relative path.
    if pattern.key == "./":
        return not key.startswith(("/", "~"))
    if not key.startswith(pattern.key):
        return False
    if kind == "url" and pattern.key.count("/") > 3:
        return not _HIDDEN_TRAVERSAL.search(key[len(pattern.key) :].partition("?")[0])
    return True
