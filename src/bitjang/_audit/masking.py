"""Learns the secrets in one call's values, and hides them wherever they appear."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import orjson

from .shapes import Span, is_secret_name, secrets_in

MASK = "[masked]"
# How far into one text the search goes. Far less than this is ever stored.
SEARCHED = 1_000_000
# The members that can say what another is, as in `{"name": "password", "value": ...}`.
LABELS = {
    "value": ("name", "key", "field", "selector"),
    "Value": ("Name", "Key"),
    "text": ("field", "selector"),
}

# Any run this long out of a secret is hidden, which covers one that was shortened or re-quoted.
_PIECE = 8
# A secret shorter than this is hidden only where it stands as a word.
_SHORT = 4
# Past this many characters of secrets, in all their spellings, every text of the call is hidden.
_MOST_LEARNT = 200_000
_LABEL = re.compile(r"[A-Za-z_-]{1,16}")
_ELLIPSIS = re.compile(r"\.{3,}|…|\*{3,}")


class Masker:
    """Takes plain JSON values. Call `learn` on all of them before `hide` on any."""

    def __init__(self, names: frozenset[str]) -> None:
        self._names = names
        self.has_names = bool(names)
        self.secrets: set[str] = set()
        self._pieces: set[str] = set()
        self._room = _MOST_LEARNT
        self._sizes: set[int] = set()
        self._starts: set[str] = set()
        self._ends: set[str] = set()

    def is_secret(self, name: Any) -> bool:
        return isinstance(name, str) and (name in self._names or is_secret_name(name))

    def learn(self, value: Any, secret: bool = False, depth: int = 0) -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                self.learn(name)
                self.learn(item, secret or self._hides(value, name), depth + 1)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self.learn(item, secret or self._follows_name(value, index), depth + 1)
        elif isinstance(value, str):
            text = value[:SEARCHED]
            for start, end in secrets_in(text, self._names):
                self._add(text[start:end])
            if secret:
                self._add(text)
            if depth < 100 and text.lstrip().startswith(("{", "[")):
                with suppress(orjson.JSONDecodeError, RecursionError):
                    self.learn(orjson.loads(text), secret, depth + 1)
        elif secret and _can_be_secret(value):
            self._add(str(value))

    def hide(self, value: Any, secret: bool = False) -> Any:
        if secret and _can_be_secret(value):
            return MASK
        if isinstance(value, dict):
            return {
                self.hide_name(name): self.hide(item, self._hides(value, name))
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.hide(item, self._follows_name(value, i)) for i, item in enumerate(value)]
        if isinstance(value, str):
            return MASK if self._room < 0 else self._hide_text(value, 1)
        if _can_be_secret(value) and len(str(value)) >= _SHORT and str(value) in self.secrets:
            return MASK
        return value

    def hide_name(self, name: str) -> str:
        """Names are short and common, so only a whole, long secret in one counts."""
        hidden = self._hide_text(name, _PIECE)
        # The key `db_password` stays readable when the password is "password1".
        before, _, after = hidden.partition(MASK)
        lost = name.removeprefix(before).removesuffix(after).strip("_-")
        is_label = _LABEL.fullmatch(lost) and self.is_secret(lost) and not secrets_in(name)
        return name if is_label else hidden

    def _hides(self, members: dict[str, Any], name: str) -> bool:
        if name in LABELS and any(self.is_secret(members.get(label)) for label in LABELS[name]):
            return True
        return self.is_secret(name)

    def _follows_name(self, items: list[Any], index: int) -> bool:
        """As in `["--password", x]` and `["Authorization", x]`."""
        before = items[index - 1] if index else None
        return (
            isinstance(before, str)
            and (before.startswith("--") or (len(items) == 2 and _is_header(before)))
            and before.replace("-", "_").isidentifier()
            and self.is_secret(before.lstrip("-"))
        )

    def _add(self, secret: str) -> None:
        if secret in self.secrets or secret == MASK or not secret.strip():
            return
        self.secrets.add(secret)
        for form in _spellings(secret) if len(secret) <= self._room else [secret]:
            self._room -= len(form)
            if self._room < 0:
                return
            self._sizes.add(min(len(form), _PIECE))
            starts = range(max(1, len(form) - _PIECE + 1))
            self._pieces.update(form[start : start + _PIECE] for start in starts)
            for size in range(3, _PIECE):
                self._starts.add(form[:size])
                self._ends.add(form[-size:])

    def _hide_text(self, text: str, shortest: int) -> str:
        if not self.secrets:
            return text
        searched = text[:SEARCHED]
        spans = [*secrets_in(searched, self._names), *self._beside_ellipses(searched)]
        for start, end in self._pieces_in(searched):
            inside_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
            if end - start >= shortest and not (end - start < _SHORT and inside_word):
                spans.append((start, end))
        parts: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start > position or not parts:
                parts += text[position:start], MASK
            position = max(position, end)
        return "".join(parts) + text[position:]

    def _pieces_in(self, text: str) -> Iterator[Span]:
        if len(self._pieces) <= min(len(text), 200):
            for piece in self._pieces:
                start = -1
                while (start := text.find(piece, start + 1)) >= 0:
                    yield start, start + len(piece)
            return
        # With many pieces, one search for each would not be linear.
        for size in self._sizes:
            for start in range(len(text) - size + 1):
                if text[start : start + size] in self._pieces:
                    yield start, start + size

    def _beside_ellipses(self, text: str) -> Iterator[Span]:
        """The ends of a secret whose middle was left out, as in `hunt...er2`."""
        for found in _ELLIPSIS.finditer(text):
            left, right = found.span()
            for size in range(3, _PIECE):
                if size <= left and text[left - size : left] in self._starts:
                    yield left - size, right
                if text[right : right + size] in self._ends:
                    yield left, right + size


def _is_header(name: str) -> bool:
    return name[:1].isupper() or "-" in name or name in ("authorization", "cookie")


def _can_be_secret(value: Any) -> bool:
    return not (value is None or value == "" or isinstance(value, bool))


def _spellings(secret: str) -> set[str]:
    """The ways in which messages, URLs and JSON write a text."""
    forms = {secret, secret.strip(), secret.lower(), secret.upper()}
    if not (secret.isascii() and secret.replace("-", "_").isidentifier()):
        forms |= {quote(secret), quote(secret, safe=""), quote_plus(secret), unquote(secret)}
        forms |= {repr(secret)[1:-1], repr(secret + '"')[1:-2], repr(secret.encode())[2:-1]}
        escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
        forms |= escaped | {json.dumps(form)[1:-1] for form in escaped}
        forms |= {repr(repr(secret))[2:-2], repr(json.dumps(secret))[2:-2]}
    return forms
