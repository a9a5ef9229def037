"""Finds known secrets in text, in the spellings that programs give them. Every search is linear."""

from __future__ import annotations

import html
import json
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from itertools import compress, count
from urllib.parse import quote, quote_plus, unquote

MASK = "[masked]"
# Any this many characters in a row out of a secret are found, so a truncated one is found too.
PIECE = 8
# What a message puts in place of the part that it leaves out.
ELLIPSES = ("...", "…", "***")

Span = tuple[int, int]

_SHORTEST_END = 3
_ELLIPSIS = re.compile(r"\.\.\.+|…|\*\*\*+")
# With more short spellings than this, one search for each would not be linear.
_FEW = 200


def spellings(secret: str) -> set[str]:
    """The ways in which messages, URLs, reprs, JSON, HTML and Base64 write a text."""
    data = secret.encode(errors="replace")
    forms = {secret, secret.strip(), secret.lower(), secret.upper()}
    if not (secret.isascii() and secret.replace("-", "_").isidentifier()):
        forms |= {quote(data), quote(data, safe=""), quote_plus(data), unquote(secret)}
        forms |= {quote(quote(data, safe="")), quote(data, safe="!$&'()*+,;=:@/?")}
        forms |= {repr(secret)[1:-1], repr(secret + '"')[1:-2], repr(data)[2:-1]}
        forms.add(ascii(secret)[1:-1])
        escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
        forms |= escaped | {json.dumps(form)[1:-1] for form in escaped}
        forms |= {form.replace("/", "\\/") for form in escaped} | {html.escape(secret)}
        forms |= {repr(repr(secret))[2:-2], repr(json.dumps(secret))[2:-2]}
    # Base64 encodes three bytes at a time, so the spelling depends on how many bytes come before.
    # The characters at its edges depend on the neighbours too, and are left out.
    for before in range(3):
        start, end = (before * 8 + 5) // 6, (before + len(data)) * 8 // 6
        if end - start >= PIECE:
            padded = bytes(before) + data
            forms |= {each(padded)[start:end].decode() for each in (b64encode, urlsafe_b64encode)}
    return forms - {""}


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    parts: list[str] = []
    position = 0
    for start, end in _merged(sorted(spans)):
        parts += text[position:start], MASK
        position = end
    return "".join(parts) + text[position:]


class SecretSearch:
    """Says where the added spellings stand in a text. Its user decides which of them to mask."""

    def __init__(self) -> None:
        self._short: set[str] = set()
        self._pieces: set[str] = set()
        self._quads: set[int] = set()
        self._starts: set[str] = set()
        self._ends: set[str] = set()

    def add(self, spelling: str) -> None:
        if len(spelling) < PIECE:
            self._short.add(spelling)
        else:
            self._pieces.update(
                spelling[at : at + PIECE] for at in range(len(spelling) - PIECE + 1)
            )
            for skipped in range(4):
                self._quads.update(_quads(spelling[skipped:]))
        for size in range(_SHORTEST_END, PIECE):
            self._starts.add(spelling[:size])
            self._ends.add(spelling[-size:])

    def long_runs(self, text: str) -> Iterator[Span]:
        """Each stretch of `PIECE` or more characters that comes out of a spelling."""
        if not self._pieces or len(text) < PIECE:
            return iter(())
        # Wherever a piece stands, it covers one of the text's groups of four characters. Looking
        # those up takes no Python code for each, and leaves few places to check.
        candidates = compress(count(0, 4), map(self._quads.__contains__, _quads(text)))
        return _merged(
            (start, start + PIECE)
            for group in candidates
            for start in range(max(group - 3, 0), group + 1)
            if text[start : start + PIECE] in self._pieces
        )

    def short_spellings(self, text: str) -> Iterator[Span]:
        """Each spelling of less than `PIECE` characters, inside a word too."""
        if len(self._short) <= _FEW:
            for spelling in self._short:
                start = -1
                while (start := text.find(spelling, start + 1)) >= 0:
                    yield start, start + len(spelling)
            return
        for size in range(1, PIECE):
            for start in range(len(text) - size + 1):
                if text[start : start + size] in self._short:
                    yield start, start + size

    def beside_ellipses(self, text: str) -> Iterator[Span]:
        """The ends of a spelling whose middle was left out, as in `hunt...er2`, with the dots."""
        if not any(map(text.__contains__, ELLIPSES)):
            return
        for found in _ELLIPSIS.finditer(text):
            left, right = found.span()
            for size in range(_SHORTEST_END, PIECE):
                if size <= left and text[left - size : left] in self._starts:
                    yield left - size, right
                if text[right : right + size] in self._ends:
                    yield left, min(right + size, len(text))


def _quads(text: str) -> memoryview[int]:
    """A number for each group of four characters, made of the lowest byte of each."""
    data = text.encode() if text.isascii() else text.encode("utf-32-le", "surrogatepass")[::4]
    return memoryview(data)[: len(data) // 4 * 4].cast("I")


def _merged(ordered: Iterable[Span]) -> Iterator[Span]:
    """Joins the spans that touch or overlap."""
    first, last = 0, -1
    for start, end in ordered:
        if start > last:
            if last >= 0:
                yield first, last
            first = start
        last = max(last, end)
    if last >= 0:
        yield first, last
