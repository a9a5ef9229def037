"""Removes what acts on a terminal or hides text from a person, and keeps what a script needs."""

from __future__ import annotations

import re
from functools import cache

from .._base.patterns import SURROGATE, compiled

_RIGHT_TO_LEFT = r"[\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_IDEOGRAPHS = r"\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u1950-\u1aaf\ua980-\ua9ff"
_JAMO = r"\u1100-\u11ff\ua960-\ua97f\ud7b0-\ud7ff"

# Invisible characters that have a use, each with the visible neighbours that show it is in use.
# The second pattern is matched against the character before and the character after.
_USES = [
    (r"\u200c\u200d\u034f", r".?[^\x00-\x7f]"),  # joiners: emoji, Persian, Indic, Hebrew
    (r"\ufe00-\ufe0d", r"[^\x00-\x7f]"),  # standardised variants
    (r"\ufe0e\ufe0f", r"[^\x00-\x7f]|[0-9#*]"),  # emoji and keycaps
    (r"\U000e0100-\U000e01ef", f"[{_IDEOGRAPHS}]"),  # the spelling of Japanese names
    (r"\u180b-\u180f", r"[\u1800-\u18af]"),  # Mongolian
    (r"\u200b\u2060", f".?[{_UNSPACED}]"),  # word breaks in Thai, Khmer, Burmese
    (r"\u115f\u1160", f".?[{_JAMO}]"),  # incomplete Korean syllables
    (r"\xad", r"\w\w"),  # a soft hyphen
]
_DIRECTION_MARKS = "\u200e\u200f\u061c"
_SELECTOR = re.compile(r"[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_SOMETIMES_KEPT = "".join(characters for characters, _ in _USES) + _DIRECTION_MARKS
# No script needs more in a row, and a longer run can spell a message.
_LONGEST_RUN = 2

_NEVER_KEPT = (
    r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u17b4\u17b5\u202a-\u202e\u2061-\u206f\u3164\ud800-\udfff"
    r"\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    r"\U000e0000-\U000e00ff\U000e01f0-\U000e0fff"
)
# Only these three are drawn as flags, so the tags of any other would be hidden text.
_FLAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f")
    for region in ("gbeng", "gbsct", "gbwls")
)
_REMOVED = (
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]"  # colours and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b\x9c\n]*+(?:\x07|\x1b\\|\x9c)"  # titles, links, the clipboard
    r"|\x1b[ -/]*+[0-~]"
    f"|(\U0001f3f4(?:{_FLAGS}))|[{_NEVER_KEPT}]"
)
_BREAKS = re.compile(r"[\x0b\x0c\x85]")
_RUN = re.compile(f"[{_SOMETIMES_KEPT}]+")

# Text in which this finds nothing is left as it is.
SUSPECT = re.compile(f"[{_NEVER_KEPT}{_SOMETIMES_KEPT}]")


def sanitise(text: str) -> str:
    """`text` without terminal escapes, controls and characters that are there only to hide."""
    if not SUSPECT.search(text):
        return text
    text = SURROGATE.sub("\ufffd", _BREAKS.sub("\n", text))
    text = compiled(_REMOVED).sub(lambda found: found[1] or "", text)
    marks = _DIRECTION_MARKS if compiled(_RIGHT_TO_LEFT).search(text) else ""
    return _RUN.sub(lambda run: _needed(run, marks), text)


def _needed(run: re.Match[str], marks: str) -> str:
    """Keeps the invisible characters of `run` that the script around them needs."""
    text, (start, end) = run.string, run.span()
    neighbours = (text[start - 1] if start else " ") + text[end : end + 1]
    first, rest = text[start], run[0][1:] if end - start <= _LONGEST_RUN else ""
    # A selector belongs to the visible character just before it.
    return "".join(
        char
        for char in first + _SELECTOR.sub("", rest)
        if char in marks or any(use.match(char) and near.match(neighbours) for use, near in _uses())
    )


@cache
def _uses() -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    return [(re.compile(f"[{each}]"), re.compile(near, re.DOTALL)) for each, near in _USES]
