"""Learns the secrets in one call's values, and hides them wherever they appear."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import orjson

from .._output.secret_names import is_secret_name
from .._output.secret_search import MASK, PIECE, SecretSearch, mask_spans, spellings
from .shapes import secrets_in

# How far into one text the search goes. Far less than this is ever stored.
_SEARCHED = 1_000_000
# For each key that holds a value, the keys that may name it: `{"name": "password", "value": x}`.
LABELS = {
    "value": ("name", "key", "field", "selector"),
    "Value": ("Name", "Key"),
    "text": ("field", "selector"),
}

# A secret shorter than this is hidden only where it stands as a word.
_SHORT = 4
# Past this many characters of secrets, in all their spellings, every text of the call is hidden.
_MOST_LEARNT = 400_000
_LABEL = re.compile(r"[A-Za-z_-]{1,16}")


class Masker:
    """Takes plain JSON values. Call `learn` on all of them before `hide` on any."""

    def __init__(self, names: frozenset[str]) -> None:
        self._names = names
        self.has_names = bool(names)
        self.secrets: set[str] = set()
        self._search = SecretSearch()
        self._room = _MOST_LEARNT

    def is_secret(self, name: Any) -> bool:
        return isinstance(name, str) and (name in self._names or is_secret_name(name))

    def learn(self, value: Any, secret: bool = False, depth: int = 0) -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                self.learn(name)
                self.learn(item, secret or self._is_secret_member(value, name), depth + 1)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self.learn(item, secret or self._follows_secret_name(value, index), depth + 1)
        elif isinstance(value, str):
            text = value[:_SEARCHED]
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
                self.hide_name(name): self.hide(item, self._is_secret_member(value, name))
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [
                self.hide(item, self._follows_secret_name(value, i)) for i, item in enumerate(value)
            ]
        if isinstance(value, str):
            return MASK if self._room < 0 else self._hide_text(value, 1)
        if _can_be_secret(value) and len(str(value)) >= _SHORT and str(value) in self.secrets:
            return MASK
        return value

    def hide_name(self, name: str) -> str:
        """Masks a key or a tool's name. Short secrets are ignored, since many names hold one."""
        hidden = self._hide_text(name, PIECE)
        # If only a word like "password" was masked, it gives nothing away and the name is kept.
        # So the key `db_password` stays readable when the password is "password1".
        before, _, after = hidden.partition(MASK)
        lost = name.removeprefix(before).removesuffix(after).strip("_-")
        is_label = _LABEL.fullmatch(lost) and self.is_secret(lost) and not secrets_in(name)
        return name if is_label else hidden

    def _is_secret_member(self, members: dict[str, Any], name: str) -> bool:
        if name in LABELS and any(self.is_secret(members.get(label)) for label in LABELS[name]):
            return True
        return self.is_secret(name)

    def _follows_secret_name(self, items: list[Any], index: int) -> bool:
        """Whether the item is the `x` of `["--password", x]` or `["Authorization", x]`."""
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
        for form in spellings(secret) if len(secret) <= self._room else [secret]:
            self._room -= len(form)
            if self._room < 0:
                return
            self._search.add(form)

    def _hide_text(self, text: str, shortest: int) -> str:
        if not self.secrets:
            return text
        searched = text[:_SEARCHED]
        spans = [*secrets_in(searched, self._names), *self._search.long_runs(searched)]
        spans += self._search.beside_ellipses(searched)
        for start, end in self._search.short_spellings(searched):
            inside_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
            if end - start >= shortest and not (end - start < _SHORT and inside_word):
                spans.append((start, end))
        return mask_spans(text, spans)


def _is_header(name: str) -> bool:
    return name[:1].isupper() or "-" in name or name in ("authorization", "cookie")


def _can_be_secret(value: Any) -> bool:
    return not (value is None or value == "" or isinstance(value, bool))
