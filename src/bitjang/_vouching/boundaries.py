"""Finds where a value starts and ends in prose, even in languages that put no space around it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

# These scripts join their words to a foreign name with no space: Hebrew, Arabic, those of India,
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean.
UNSPACED_SCRIPT = re.compile(
    r"[\u05d0-\u06ff\u0900-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3]+"
)

# Korean particles, titles and the copula, of which up to three follow a noun.
_PARTICLES = (
    "(?:에게|한테|께서|께|에서|에다|에|으로|로|서|부터|까지|보다|처럼|하고|이랑|랑|와|과|을|를|이|가"
    "|은|는|의|도|만|님|씨|앞|입니다|이고|이며|이나|이다|이야|예요|이에요|인데|라는|라고|요){1,3}"
)
_PARTICLES_NEXT = re.compile(rf"{_PARTICLES}(?!\w)")
_PARTICLES_LAST = re.compile(rf"{_PARTICLES}\Z")
_LONGEST_PARTICLES = 9
_LATIN = re.compile("-?[0-9A-Za-z]")
# Japanese and Chinese have no spaces, so a name is known by the grammar on each side of it.
_GRAMMAR_BEFORE = re.compile("[はがをにへとのもで给給和与與跟向对對把到]")
_GRAMMAR_AFTER = re.compile("さん|さま|くん|ちゃん|[はがをにへとのもで様氏的和与與]")
# Punctuation that makes one value of two words: ORD-12-B, kim.lee, a/b, O'Brien.
_JOINERS = "-./\\@+~=&%"
# These make a path part of a pattern or of a longer name, as in logs/*, a{1,2} or a(1).csv.
_PATTERN_FOLLOWS = re.compile(r"/[*?\[{<$]|\*+\.[A-Za-z0-9]|\{|\[\d|\(\d+\)\.\w")
# The name before a value, as in to=kim, --out=a.txt or &cc=lee. A value with a second = in it,
# such as a forwarder's address, is left whole.
_FIELD_NAME = re.compile(
    r"(?:(?<![\w.+=/\\@%-])-{0,2}|&)[^\W\d][\w.-]{0,40}+=(?![^\s&@,;=]{0,256}+=\w)"
)
# Opening and closing marks, as patterns.
_QUOTES = (
    ('"', '"'),
    ("'", "'"),
    ("`+", "`+"),
    ("\u201c", "\u201d"),
    ("\u2018", "\u2019"),
    ("\u201e", "[\u201c\u201d]"),
    ("\u201a", "\u2018"),
    ("\u2039", "\u203a"),
    *((chr(code), chr(code + 1)) for code in range(0x3008, 0x3012, 2)),
)
# French puts a space inside its guillemets, and German turns them around.
_GUILLEMETS = ("\xab[ \xa0\u202f]?", "[ \xa0\u202f]?\xbb")
_TURNED_GUILLEMETS = ("\xbb", "\xab")


def without_field_names(text: str) -> str:
    """Replaces each `name=` with a space, so that the value after it stands alone."""
    return _FIELD_NAME.sub(" ", text) if "=" in text else text


def quotations(text: str) -> Iterator[str]:
    """Each text within quotes. The text between two quotations is not one."""
    turned = "\xbb" in text.partition("\xab")[0]
    for opening, closing in (*_QUOTES, _TURNED_GUILLEMETS if turned else _GUILLEMETS):
        start = None
        for mark in re.finditer(f"{opening}|{closing}", text):
            before, after = text[mark.start() - 1 : mark.start()], text[mark.end() : mark.end() + 1]
            if start is not None and re.fullmatch(closing, mark[0]) and _is_edge(before, after):
                yield text[start : mark.start()]
                start = None
            elif re.fullmatch(opening, mark[0]) and _is_edge(after, before):
                start = mark.end()


def _is_edge(inside: str, outside: str) -> bool:
    """Whether a mark between these characters is a quotation's edge, and not an apostrophe."""
    return not inside.isspace() and (not _in_word(outside) or bool(UNSPACED_SCRIPT.match(outside)))


def space_out_scripts(text: str) -> str:
    """Adds a space wherever Latin letters or digits touch a script that uses no space there."""
    return text if text.isascii() else UNSPACED_SCRIPT.sub(_set_apart, text)


def _set_apart(word: re.Match[str]) -> str:
    text, (start, end) = word.string, word.span()
    before = " " if _LATIN.match(text[start - 1 : start]) else ""
    return before + word[0] + (" " if _LATIN.match(text, end) else "")


def without_particles(word: str) -> str:
    """Removes the Korean particles from the end of `word`."""
    particles = _PARTICLES_LAST.search(word, max(len(word) - _LONGEST_PARTICLES, 1))
    return word[: particles.start()] if particles else word


def stands_alone(value: str, text: str, *, path: bool = False) -> bool:
    """Whether `value` is in `text` as a whole, and not as a part of a longer value."""
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        before, after = text[max(start - 4, 0) : start], text[end : end + _LONGEST_PARTICLES + 1]
        whole = _is_start_boundary(before, value[0]) and _is_end_boundary(value[-1], after)
        if whole and not (path and _in_longer_path(before, value, after)):
            return True
        # Overlapping matches are skipped, which keeps the search linear.
        start = text.find(value, end)
    return False


def _in_word(char: str) -> bool:
    return bool(char) and (char == "_" or unicodedata.category(char)[0] in "LMN")


def _in_longer_path(before: str, path: str, after: str) -> bool:
    if before.endswith(tuple("/\\.~-")) or _PATTERN_FOLLOWS.match("/" * (path[-1] == "/") + after):
        return True
    if path[0] in "/." and before.endswith(tuple("*})>")):
        return not after.startswith("*")
    # One star is a wildcard, unless another closes it as emphasis.
    opens = before.endswith("*") and not before.endswith("**")
    return opens != (after.startswith("*") and not after.startswith("**"))


def _is_start_boundary(before: str, first: str) -> bool:
    last = before[-1:]
    if not _in_word(last):
        if last == "'":
            return not (before[-2:-1].isascii() and _in_word(before[-2:-1]))
        return not _in_word(before.rstrip(_JOINERS)[-1:])
    return bool(_GRAMMAR_BEFORE.match(last)) or (
        bool(UNSPACED_SCRIPT.match(last)) and not UNSPACED_SCRIPT.match(first)
    )


def _is_end_boundary(last: str, after: str) -> bool:
    if not _in_word(after[:1]):
        return not _in_word(after.lstrip(_JOINERS)[:1])
    if _PARTICLES_NEXT.match(after) or _GRAMMAR_AFTER.match(after):
        return True
    # Such a script ends a foreign name, unless it is part of a file's name, as in plan최종.md.
    return (
        bool(UNSPACED_SCRIPT.match(after))
        and not UNSPACED_SCRIPT.match(last)
        and not re.match(r"\w+\.\w", after)
    )
