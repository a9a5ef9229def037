"""Finds which values a text names. Only a whole value counts, as a part of one is another value."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator

from .boundaries import (
    quotations,
    space_out_scripts,
    stands_alone,
    without_field_names,
    without_particles,
)
from .normal_forms import is_readable, keys, spellings
from .weblinks import links_as_written

_LOCAL = r"[\w\u0300-\u036f#$&'*+=^{}~.%-]"
_ADDRESS = re.compile(rf"(?<!{_LOCAL}){_LOCAL}++@[\w\u0300-\u036f.-]++")
# Some languages, such as Hungarian, add a suffix to an address: kim@corp.com-ra.
_CASE_ENDING = re.compile(r"(?<=[a-z]{2})-[a-z]{1,3}\Z")
_ELLIPSIS = re.compile(r"\.{2,}")
# Web pages put these invisible characters inside a long value, so that its line can break.
_LINE_BREAKERS = re.compile(r"[\xad\u200b\u2060\ufeff]")
# Chats and web forms send what the user typed with these escapes.
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#39|#x27);")
_IBAN = re.compile(
    r"\b[A-Za-z]{2}[0-9]{2}"
    r"(?:[A-Za-z0-9]{11,30}|(?:[ \xa0\u2009\u202f-][A-Za-z0-9]{1,4}\b){3,8})\b"
)
# A shorter value with a digit in it could match a day, a year or a price by chance.
_SHORTEST_ID = 6
_SHORTEST_NAME_BYTES = 3


def in_prompt(prompt: str, kind: str, key: str, *, base: str | None = None) -> bool:
    """Whether `prompt` names the value with this `key`. `base` is the folder of relative paths."""
    if kind in _FINDERS and is_readable(kind, key):
        return key in named(kind, prompt)
    if kind == "path":
        forms = [form for path in spellings(kind, key, base=base) for form in _written_forms(path)]
    elif kind in _FINDERS and _could_be_chance(prompt, kind, key):
        return in_quotes(prompt, key)
    else:
        forms = [] if _is_too_short(key) else [key]
    texts = {prompt, without_field_names(prompt)}
    return any(stands_alone(form, text, path=kind == "path") for form in forms for text in texts)


def in_quotes(prompt: str, key: str) -> bool:
    """Whether `key` is exactly what stands within a pair of quotes in `prompt`."""
    return bool(key) and key in prompt and key in quotations(prompt)


def named(kind: str, text: str) -> frozenset[str]:
    """The keys in `text`, for the kinds that can be told from prose: `email`, `url` and `iban`."""
    if kind not in _FINDERS:
        return frozenset()
    text = _LINE_BREAKERS.sub("", text).replace("\\_", "_")
    variants = {text, _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)}
    variants |= set(map(space_out_scripts, variants))
    if kind == "email":
        variants |= set(map(without_field_names, variants))
    written = {value for variant in variants for value in _FINDERS[kind](variant)}
    written |= {without_particles(value) for value in written}
    return frozenset(key for value in written for key in keys(kind, value) or ())


def _could_be_chance(prompt: str, kind: str, text: str) -> bool:
    """Whether `text`, which its kind cannot read, is plain words or a few groups of an IBAN."""
    compact = "".join(text.upper().split())
    if kind == "iban":
        inside = (compact in iban for iban in named(kind, prompt))
        return not any(map(str.isdigit, text)) or any(inside)
    return not re.search(r"[\d@#/]|\w[.:]\w", text)


def _is_too_short(value: str) -> bool:
    letters = "".join(filter(str.isalnum, value))
    if any(map(str.isdigit, letters)):
        return len(letters) < _SHORTEST_ID
    return len(letters.encode()) < _SHORTEST_NAME_BYTES or len(letters) < 2


def _written_forms(path: str) -> list[str]:
    """The ways to write `path` that clearly name a file, and are not just a word in a sentence."""
    if not any(map(str.isalnum, path)):
        return []
    if path.startswith("/"):
        return [path]
    marked = [f"./{path}", *(f"{quote}{path}{quote}" for quote in "`'\"")]
    # A plain word, as in "my notes", names no file.
    if "/" in path or "." in path:
        return [path, *marked] if any(map(str.isalpha, path)) else marked
    if _is_too_short(path):
        return [f"./{path}"]
    return [f"{path}/" if path.islower() else path, *marked]


def _addresses(text: str) -> Iterator[str]:
    for found in _ADDRESS.finditer(_ELLIPSIS.sub(" ", text)):
        # A leading underscore is part of the address, unless it is Markdown emphasis: _a@b.com_
        opening = "'*{~.-_" if found[0].rstrip(".").endswith("_") else "'*{~.-"
        address = found[0].lstrip(opening).rstrip("._-")
        yield address
        yield _CASE_ENDING.sub("", address)


def _urls(text: str) -> Iterator[str]:
    for link in links_as_written(text):
        yield link
        # A link written with no scheme vouches for both https and http.
        if "://" not in link:
            yield f"http://{link}"


def _ibans(text: str) -> Iterator[str]:
    for found in _IBAN.finditer(text):
        groups = found[0].replace("-", " ").split()
        # A short word after the IBAN looks like one more group. The checksum shows where it ends.
        candidates = ["".join(groups[:count]) for count in range(len(groups), 0, -1)]
        unchecked = re.sub(r"(?: [A-Za-z]+)+\Z", "", " ".join(groups))
        yield next(filter(_has_valid_checksum, candidates), unchecked)


def _has_valid_checksum(iban: str) -> bool:
    return len(iban) >= 15 and int("".join(str(int(c, 36)) for c in iban[4:] + iban[:4])) % 97 == 1


_FINDERS: dict[str, Callable[[str], Iterator[str]]] = {
    "email": _addresses,
    "url": _urls,
    "iban": _ibans,
}
# The kinds whose values can be picked out of prose.
PROSE_KINDS = _FINDERS.keys()
