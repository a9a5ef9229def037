"""Keeps the secrets that an application gives its tools out of what models and people read.

The trail masks whatever might be a secret. A result must stay useful, so here a match is left alone
when it is only a common word, or the public part of a URL, that a secret happens to share.
"""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from .jsonable import distinct
from .secret_names import is_secret_name
from .secret_search import ELLIPSES, MASK, PIECE, SecretSearch, Span, mask_spans, spellings

# A match of this length is masked even if it reads as ordinary words.
_TOO_LONG_FOR_CHANCE = 16
# A number with fewer digits is more likely a count than the secret.
_FEWEST_DIGITS = 4
_UNLIKE_WORDS = re.compile(r"\d|[a-z][A-Z]")
# A word starts where no letter or digit comes before, unless that ends an escape such as `%3D`.
_WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})|(?![A-Za-z0-9])")
_WORD_END = re.compile(r"(?![A-Za-z0-9])|(?<![A-Za-z0-9])")
_BASIC_AUTH = re.compile(r"Basic ([A-Za-z0-9+/]{2,400}+=*)")
_URL = re.compile(r"[A-Za-z][\w+.:-]{0,40}://(?:(?:([^:/]*):)?(.*)@)?[^/?#]*(.*)", re.DOTALL)
_URL_PART = re.compile(r"(?:([^/?&#=;]*)=)?([^/?&#;]+)")
_PEM_LABEL = re.compile(r"-----[A-Z ]+-----\s*")


class Secrets:
    """The secrets of one run, each a JSON value. It is false if there are none."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._search = SecretSearch()
        self._texts: set[str] = set()
        self._spellings: set[str] = set()
        # Spellings of the parts of a secret that ordinary text shares, such as a URL's host.
        self._public: set[str] = set()
        for text in _texts(list(values)):
            public, private = _split_url(text.strip()) or (_PEM_LABEL.findall(text), [])
            self._texts.update(each for each in (text, *private) if each.strip())
            self._public.update(*map(spellings, public))
        self._spellings.update(*map(spellings, self._texts))
        for spelling in self._spellings:
            self._search.add(spelling)

    def __bool__(self) -> bool:
        return bool(self._texts)

    def mask(self, value: Any) -> Any:
        """The JSON `value` without the secrets. It is never changed, and copied only if needed."""
        if not self:
            return value
        if isinstance(value, str):
            return mask_spans(value, self._spans(value))
        # One search of all its texts together is much quicker than one for each.
        if not any(self._spans("\0".join(_texts(value, keys=True)))):
            return value
        mask_text = cache(self.mask)

        def copy(item: Any) -> Any:
            if isinstance(item, str):
                return mask_text(item)
            if isinstance(item, Mapping):
                return distinct((copy(key), copy(member)) for key, member in item.items())
            if isinstance(item, list | tuple):
                return list(map(copy, item))
            is_secret = len(text := _text(item)) >= _FEWEST_DIGITS and text in self._spellings
            return MASK if is_secret else item

        return copy(value)

    def _spans(self, text: str) -> Iterator[Span]:
        is_telling = cache(self._is_telling)
        for start, end in self._search.long_runs(text):
            was_cut = text.startswith(ELLIPSES, end) or text.endswith(ELLIPSES, 0, start)
            if is_telling(text[start:end], was_cut):
                yield start, end
        for start, end in self._search.short_spellings(text):
            found = text[start:end]
            could_be_chance = len(found) < 4 or found.isalpha() or found.isdigit()
            if not could_be_chance or _is_whole_word(text, start, end):
                yield start, end
        for start, end in self._search.beside_ellipses(text):
            if _is_whole_word(text, start, end) and not self._is_public(
                text[start:end].strip(".…*")
            ):
                yield start, end
        # A short password has no Base64 spelling that is long enough to search for.
        for header in _BASIC_AUTH.finditer(text):
            with suppress(ValueError):
                if not self._texts.isdisjoint(b64decode(header[1]).decode().split(":", 1)):
                    yield header.span(1)

    def _is_telling(self, run: str, was_cut: bool) -> bool:
        """Whether this stretch of a secret gives away more than ordinary text could hold."""
        if any(len(spelling) >= PIECE and spelling in run for spelling in self._spellings):
            return True
        unlikely = was_cut or len(run) >= _TOO_LONG_FOR_CHANCE or _UNLIKE_WORDS.search(run)
        return bool(unlikely) and not self._is_public(run)

    def _is_public(self, run: str) -> bool:
        return any(run in spelling for spelling in self._public)


def _is_whole_word(text: str, start: int, end: int) -> bool:
    return bool(_WORD_START.match(text, start) and _WORD_END.match(text, end))


def _split_url(text: str) -> tuple[list[str], list[str]] | None:
    """The public parts of a URL and its secret ones, or None if the text is no URL."""
    url = _URL.fullmatch(text)
    if not url:
        return None
    secret = [url.span(2)] if url[2] else []
    parts = list(_URL_PART.finditer(text, url.start(3)))
    for part in parts:
        looks_random = len(part[2]) >= 12 and _UNLIKE_WORDS.search(part[2])
        if looks_random or part[1] in ("key", "sig", "code") or is_secret_name(part[1] or ""):
            secret.append(part.span(2))
    if not secret and parts and len(parts[-1][2]) >= PIECE:
        secret.append(parts[-1].span(2))
    return mask_spans(text, secret).split(MASK), [text[start:end] for start, end in secret]


def _texts(value: Any, *, keys: bool = False) -> set[str]:
    """The text of every string and number inside `value`."""
    texts, waiting = set(), [value]
    while waiting:
        item = waiting.pop()
        if type(item) is str:
            texts.add(item)
        elif isinstance(item, dict):
            waiting += [*item, *item.values()] if keys else item.values()
        elif isinstance(item, list | tuple | set | frozenset):
            waiting += item
        elif not isinstance(item, int | float) and isinstance(item, Mapping):
            waiting.append(dict(item))
        else:
            texts.add(_text(item))
    return texts


def _text(item: Any) -> str:
    if item is None or isinstance(item, bool):
        return ""
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    # pydantic's SecretStr prints as asterisks.
    return _text(item.get_secret_value()) if hasattr(item, "get_secret_value") else str(item)
