"""Learns the secrets in one call's values, and hides them wherever they appear."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import orjson

from .._output.secret_names import is_secret_name
from .._output.secret_search import MASK, PIECE, SecretSearch, Span, mask_spans, spellings
from .shapes import named_in, secrets_in, shapes_in

# How far into one text the search goes. Far less than this is ever stored.
_SEARCHED = 1_000_000
# For each key that holds a value, the keys that may name it: `{"name": "password", "value": x}`.
LABELS = {
    "value": ("name", "key", "field", "selector", "variable", "header"),
    "Value": ("Name", "Key"),
    "ParameterValue": ("ParameterKey",),
    "data": ("kind",),
    "stringData": ("kind",),
    "text": ("field", "selector"),
}

# A secret shorter than this is hidden only where it stands as a word.
_SHORT = 4
# Past this many characters of secrets, in all their spellings, every text of the call is hidden.
_MOST_LEARNT = 400_000
_LABEL = re.compile(r"[A-Za-z_-]{1,16}")


class Masker:
    """Takes plain JSON values. Call `learn` on all of them before `hide` on any.

    `names` are secret besides the usual ones. Under a `plain` name, no usual name makes a secret.
    """

    def __init__(self, names: frozenset[str], plain: frozenset[str] = frozenset()) -> None:
        self._names, self._plain = names, plain
        # What stands under a plain name. Another text may quote it beside a secret's name.
        self._facts: set[str] = set()
        self.has_names = bool(names)
        self.secrets: set[str] = set()
        self._search = SecretSearch()
        self._room = _MOST_LEARNT

    def is_secret(self, name: Any) -> bool:
        return isinstance(name, str) and (name in self._names or is_secret_name(name))

    def learn(self, value: Any, secret: bool = False, depth: int = 0, plain: bool = False) -> None:
        if isinstance(value, dict):
            for name in sorted(value, key=lambda name: name not in self._plain):
                self.learn(name)
                is_secret = secret or self._is_secret_member(value, name, plain)
                self.learn(value[name], is_secret, depth + 1, plain or name in self._plain)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                is_secret = secret or (not plain and self._follows_secret_name(value, index))
                self.learn(item, is_secret, depth + 1, plain)
        elif isinstance(value, str):
            text = value[:_SEARCHED]
            if plain and not secret:
                self._facts.add(text)
                self._facts.update(text[start:end] for start, end in named_in(text, self._names))
            for start, end in self._secrets_in(text):
                self._add(text[start:end])
            if secret:
                self._add(text)
            if depth < 100 and text.lstrip().startswith(("{", "[")):
                with suppress(orjson.JSONDecodeError, RecursionError):
                    self.learn(orjson.loads(text), secret, depth + 1, plain)
        elif secret and _can_be_secret(value):
            self._add(str(value))
        elif plain:
            self._facts.add(str(value))

    def hide(self, value: Any, secret: bool = False, plain: bool = False) -> Any:
        if secret and _can_be_secret(value):
            return MASK
        if isinstance(value, dict):
            return {
                self.hide_name(name): self.hide(
                    item, self._is_secret_member(value, name, plain), plain or name in self._plain
                )
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [
                self.hide(item, not plain and self._follows_secret_name(value, index), plain)
                for index, item in enumerate(value)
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

    def _secrets_in(self, text: str) -> list[Span]:
        named = named_in(text, self._names)
        return shapes_in(text) + [span for span in named if text[slice(*span)] not in self._facts]

    def _is_secret_member(self, members: dict[str, Any], name: str, plain: bool) -> bool:
        if plain or name in self._plain:
            return name in self._names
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
        spans = [*self._secrets_in(searched), *self._search.long_runs(searched)]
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
