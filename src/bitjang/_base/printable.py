"""Shows anybody's text to a person so that nothing in it is hidden or acts on a terminal."""

from __future__ import annotations

import re

# Python counts these as printable, yet they show nothing: fillers, selectors and placeholders.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    r"\U000e0100-\U000e01ef]"
)


def printable(text: str, *, lines: bool = False) -> str:
    """`text` with each control or invisible character spelt as an escape. `lines` keeps `\\n`."""
    if lines:
        return "\n".join(map(printable, text.split("\n")))
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(
        char if char.isprintable() and not _BLANK.match(char) else ascii(char)[1:-1]
        for char in text
    )
