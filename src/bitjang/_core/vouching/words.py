"""Where a value ends in prose, in languages that attach words to it too."""

from __future__ import annotations

import re
import unicodedata

# Scripts that write their words straight onto a foreign name: Hebrew, Arabic, Thai, Lao, Burmese,
# Khmer, Japanese, Chinese and Korean.
ATTACHING = r"\u05d0-\u06ff\u0e00-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3"

# Korean particles, titles and the copula, of which up to three follow a noun.
_PARTICLES = (
    "(?:에게|한테|께서|께|에서|에다|에|으로|로|서|부터|까지|보다|처럼|하고|이랑|랑|와|과|을|를|이|가"
    "|은|는|의|도|만|님|씨|앞|입니다|이고|이며|이나|이다|이야|예요|이에요|인데|라는|라고|요){1,3}"
)
_PARTICLES_NEXT = re.compile(rf"{_PARTICLES}(?!\w)")
_PARTICLES_LAST = re.compile(rf"{_PARTICLES}\Z")
_LONGEST_PARTICLES = 9
_ATTACHED = re.compile(f"[{ATTACHING}]")
_SEAM = re.compile(f"(?<=[0-9A-Za-z])(?=[{ATTACHING}])|(?<=[{ATTACHING}])(?=[0-9A-Za-z])")
# Japanese and Chinese have no spaces, so a name is known by the grammar on each side of it.
_GRAMMAR_BEFORE = re.compile("[はがをにへとのもで给給和与與跟向对對把到]")
_GRAMMAR_AFTER = re.compile("さん|さま|くん|ちゃん|[はがをにへとのもで様氏的和与與]")
# Punctuation that makes one value of two words: ORD-12-B, kim.lee, a/b, O'Brien.
_JOINERS = "-./\\@+~=&%"


def spaced(text: str) -> str:
    """`text` with a space wherever Latin letters or digits meet a script that attaches."""
    return text if text.isascii() else _SEAM.sub(" ", text)


def without_particles(word: str) -> str:
    particles = _PARTICLES_LAST.search(word, max(len(word) - _LONGEST_PARTICLES, 1))
    return word[: particles.start()] if particles else word


def stands_alone(value: str, text: str, *, never_after: str = "") -> bool:
    """Whether `value` is in `text` as a whole, and not as a part of a longer value."""
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        before, after = text[max(start - 4, 0) : start], text[end : end + _LONGEST_PARTICLES + 1]
        if _starts(before, value[0], never_after) and _ends(value[-1], after):
            return True
        # Overlapping matches are skipped, which keeps the search linear.
        start = text.find(value, end)
    return False


def _in_word(char: str) -> bool:
    return bool(char) and (char == "_" or unicodedata.category(char)[0] in "LMN")


def _starts(before: str, first: str, never_after: str) -> bool:
    last = before[-1:]
    if not _in_word(last):
        if last and last in never_after:
            return False
        if last == "'":
            return not (before[-2:-1].isascii() and _in_word(before[-2:-1]))
        return not _in_word(before.rstrip(_JOINERS)[-1:])
    return bool(_GRAMMAR_BEFORE.match(last)) or (
        bool(_ATTACHED.match(last)) and not _ATTACHED.match(first)
    )


def _ends(last: str, after: str) -> bool:
    if not _in_word(after[:1]):
        return not _in_word(after.lstrip(_JOINERS)[:1])
    if _PARTICLES_NEXT.match(after) or _GRAMMAR_AFTER.match(after):
        return True
    # Korean after a foreign name, unless it is a part of a file's name: plan최종.md
    return (
        bool(_ATTACHED.match(after))
        and not _ATTACHED.match(last)
        and not re.match(r"\w+\.\w", after)
    )
