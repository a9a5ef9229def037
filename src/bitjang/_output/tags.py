"""Keeps anybody's text from spelling the tags that enclose a result."""

from __future__ import annotations

from .._base.patterns import compiled

BRACKETS = r"<\u02c2\u1438\u2039\u2329\u227a\u226e\u276c\u276e\u2770\u27e8\u29fc\u3008\ufe64\uff1c"

# The blocks that hold something which reads as a Latin letter: Greek, Cyrillic, full-width...
_LOOKALIKES = (
    r"\xc0-\u02af\u0370-\u058f\u13a0-\u13ff\u1d00-\u1dbf\u1e00-\u1fff\u2070-\u209f\u2100-\u218f"
    r"\u2460-\u24ff\u2c00-\u2cff\ua4d0-\ua7ff\uab30-\uabbf\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"
    r"\U0001d400-\U0001d7ff\U0001f100-\U0001f1ff"
)
# Spaces and punctuation that a model would read past inside a tag's name. A gap ends at a bracket,
# which keeps the search linear, and at a quote, so that no match spans two JSON strings.
_GAP = rf'(?:\\[nrt](?![Oo0]{{2}})|[^0-9A-Za-z">{BRACKETS}{_LOOKALIKES}])*+'
_NAME = "".join(f"{_GAP}[{letter}{_LOOKALIKES}]" for letter in ("Tt", "Oo0", "Oo0", "LlI1"))
# `<|` opens the role markers of many chat templates.
_OPENER = rf"[{BRACKETS}](?=[|\uff5c]\w|{_NAME})"


def defuse(text: str) -> str:
    """`text` with the bracket of whatever reads as `<tool...` or `</tool...` as a JSON escape.

    In JSON a bracket can only stand in a string, so the value is unchanged. Other brackets stay,
    and code and markup stay readable.
    """
    if text.isascii() and "<" not in text:
        return text
    return compiled(_OPENER).sub(lambda bracket: f"\\u{ord(bracket[0]):04x}", text)
