"""Finds what a mail program, a chat or a Markdown renderer would make a link of."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from typing import Any

from .kinds import keys
from .words import ATTACHING, without_particles

_LETTER = rf"(?!https?:|ftp:)[^\W_{ATTACHING}]"
_LABEL = rf"{_LETTER}(?:{_LETTER}|[_-]++(?={_LETTER}))*+"
_START = re.compile(
    r"(?P<marked>(?:https?|ftp):(?=[\w/\\\[%])|(?<![a-z0-9])[a-z][a-z0-9]{0,30}+(?<!http)(?<!https)://"
    r"|(?<![a-z0-9])(?:javascript:(?=\S)|data:[a-z]++/|mailto:(?=[^\s?]{0,320}+\?))"
    r"|(?<=[(\"'=<])[/\\]{2}(?=\w)|(?<=\]: )//(?=\w)|(?<![a-z0-9@])www\.(?=\w))"
    # Words and addresses are matched too, so that the search never starts again inside one.
    rf"|{_LABEL}(?:\.{_LABEL})*+(?P<address>(?:\+[\w.-]{{1,64}}+)?@{_LABEL}(?:\.{_LABEL})*+)?",
    re.IGNORECASE,
)
_ENDS = r"\s<>\"`\u2018-\u201f\u3001\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1f"
# A bracket belongs to a link only as one of a pair, and an ideographic full stop only in its host.
_REST = re.compile(
    r"(?:(?<=:)[/\\]*+[^\s/?#<>]{0,256}@)?"
    rf"(?:[^{_ENDS}()\[\]|\u3002]|\u3002(?=[a-z])"
    rf"|\([^{_ENDS}()]*+\)|\[[^{_ENDS}\[\]]*+\](?!\())*+"
)
_PATH_FOLLOWS = re.compile(r"(?::[0-9]{1,5})?(?:/|\?\w)|:[0-9]{2,5}\b")
_IPV4 = re.compile(r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}")
_ESCAPE = re.compile(r"&#?\w{1,32};|\\[.:/]|[\xad\u200b-\u200d\u2060\ufeff]")

# A bare name is a link by its ending: two letters or one of these, unless files end so too.
_DOMAINS = re.compile(
    "[a-z]{2}|com|org|net|edu|gov|biz|info|app|dev|xyz|top|site|online|shop|store|tech|cloud|club"
    "|live|link|click|blog|news|pro|icu|vip|work|space|website|fun|example|xn--.+"
)
_ALSO_FILES = re.compile("md|py|sh|rs|pl|pm|ps|so|tf|mk|ml|cc|id")
_ONLY_FILES = re.compile(
    "js|ts|cs|go|rb|kt|gz|xz|db|[jt]sx|txt|csv|tsv|pdf|docx?|xlsx?|pptx?|json|ya?ml|toml|xml|html?"
    "|css|png|jpe?g|gif|svg|log|ini|cfg|conf|sql|cpp|java|php|exe|tar"
)


def links(value: Any) -> list[str]:
    """The `url` key of every link in the JSON `value`. One that is unreadable is its own key."""
    found: dict[str, None] = {}
    for text in strings(value):
        # It may be shown as it is, or as HTML or Markdown.
        for reading in dict.fromkeys([text.replace("&amp;", "&"), _ESCAPE.sub(_unescape, text)]):
            for link in spelt_links(reading):
                link = _trim(without_particles(link))
                found[(keys("url", link) or [link])[0]] = None
    return list(found)


def strings(value: Any) -> Iterator[str]:
    """Every string and number in the JSON `value`, keys included."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from strings(item)
    elif value is not None:
        yield str(value)


def spelt_links(text: str) -> Iterator[str]:
    """Each link as it is written, without the punctuation of the sentence around it."""
    position = 0
    while found := _START.search(text, position):
        start, position = found.span()
        if not found["marked"] and (found["address"] or not _is_site(found)):
            continue
        rest = _REST.match(text, position)
        position = rest.end() if rest else position
        link = _trim(text[start:position])
        if text[start - 1 : start] == "_":
            link = link.rstrip("_")
        if not link.endswith("://"):
            yield f"https:{link}" if link[0] in "/\\" else link


def _is_site(name: re.Match[str]) -> bool:
    host, dot, ending = name[0].rpartition(".")
    if not dot:
        return False
    if re.search(r"[._-]www\.", name[0], re.IGNORECASE):
        return True
    lower = ending.lower()
    if follows := _PATH_FOLLOWS.match(name.string, name.end()):
        if _IPV4.fullmatch(name[0]):
            return True
        # With no slash it may be a file and its line: app.py:12
        if "/" in follows[0] or "?" in follows[0]:
            return len(ending) > 1 and ending[0].isalpha() and not _ONLY_FILES.fullmatch(lower)
    if _ALSO_FILES.fullmatch(lower) or _ONLY_FILES.fullmatch(lower):
        return False
    # A missing space after a full stop: "done.It works", "3.in".
    if len(ending) == 2 and (ending.istitle() or host.isdigit()):
        return False
    return bool(_DOMAINS.fullmatch(lower))


def _trim(link: str) -> str:
    return link.rstrip(".,;:!?'*~\u2026")


def _unescape(escape: re.Match[str]) -> str:
    return html.unescape(escape[0]) if escape[0][0] == "&" else escape[0][1:]
