"""Finds the text that a mail program, a chat or a Markdown renderer would turn into a link.

A link can carry data out, so each link in outgoing text needs vouching like any other URL.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from .._base.words import word_set
from .boundaries import UNSPACED_SCRIPT, without_particles
from .normal_forms import keys

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

_ONLY_FILES = word_set(
    "js ts cs go rb kt gz xz db jsx tsx txt csv tsv pdf doc docx xls xlsx ppt pptx json yml yaml "
    "toml xml htm html css png jpg jpeg gif svg log ini cfg conf sql cpp java php exe tar"
)
# These are top-level domains too, but far more often end the name of a file or a field.
_MOSTLY_FILES = word_set("md py sh rs pl pm ps so tf mk ml cc id zip mov name email")
# A name with one of these endings is a site, however it is capitalised.
_ALWAYS_SITES = word_set(
    "com org net edu gov biz info app dev xyz top site online shop store tech cloud club live link "
    "click blog news pro icu vip work space website fun example co io ai"
)
# With no scheme, subdomain or path, these name a product and carry nothing out.
_PRODUCTS = word_set("asp.net ado.net vb.net ml.net json.net akka.net socket.io fast.ai")

# Before a search, letters of scripts written without spaces are replaced with this one. The
# patterns then exclude one character, which compiles far faster than all those ranges.
_PROSE = "\u3400"
_LETTER = rf"(?!https?:|ftp:)[^\W_{_PROSE}]"
_LABEL = rf"{_LETTER}(?:{_LETTER}|[_-]++(?={_LETTER}))*+"
# This matches the start of a link, either `marked` by a scheme or `www.`, or a bare dotted name.
_START = re.compile(
    r"(?P<marked>(?:https?|ftp):(?=[\w/\\\[%])|(?<![a-z0-9])[a-z][a-z0-9]{0,30}+(?<!http)(?<!https)://"
    r"|(?<![a-z0-9])(?:javascript:(?=\S)|data:[a-z]++/|mailto:(?=[^\s?]{0,320}+\?))"
    r"|(?<=[(\"'=<])[/\\]{2}(?=\w)|(?<=\]: )//(?=\w)|(?<![a-z0-9@])www\.(?=\w))"
    # Words and addresses are matched too, so that the search never starts again inside one.
    rf"|{_LABEL}(?:\.{_LABEL})*+(?P<address>(?:\+[\w.-]{{1,64}}+)?@{_LABEL}(?:\.{_LABEL})*+)?",
    re.IGNORECASE,
)
_ENDS = r"\s<>\"`\u2018-\u201f\u3001\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1f"
# This matches the rest of a link. It takes brackets only in pairs, and an ideographic full stop
# only inside a host.
_REST = re.compile(
    r"(?:(?<=:)[/\\]*+[^\s/?#<>]{0,256}@)?"
    rf"(?:[^{_ENDS}()\[\]|\u3002]|\u3002(?=[a-z])"
    rf"|\([^{_ENDS}()]*+\)|\[[^{_ENDS}\[\]]*+\](?!\())*+"
)
_PATH_FOLLOWS = re.compile(r"(?::[0-9]{1,5})?(?:/|\?\w)")
_IPV4 = re.compile(r"\.".join([r"(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"] * 4))
_ESCAPE = re.compile(r"&#?\w{1,32};|\\[.:/]|[\xad\u200b-\u200d\u2060\ufeff]")
# A word in a script without spaces is part of a host only if one of these endings follows.
_NATIVE_ENDINGS = ("한국", "中国", "中國", "台灣", "香港", "コム", "ไทย")
_ENDING_FOLLOWS = re.compile(
    r"\.(?:(?:co\.|or\.)?(?:kr|jp|cn|tw|th|com|net|org)(?![a-z0-9@+_-]|\.[a-z0-9])"
    rf"|(?:{'|'.join(_NATIVE_ENDINGS)})/)"
)


def links(value: Any) -> list[str]:
    """The `url` key of every link in the JSON `value`. A link that does not parse is kept as is."""
    found: dict[str, None] = {}
    for text in strings(value):
        # The text may be shown as it is, or rendered as HTML or Markdown, which undoes escapes.
        for variant in dict.fromkeys([text.replace("&amp;", "&"), _ESCAPE.sub(_unescape, text)]):
            for link in dict.fromkeys(links_as_written(variant)):
                link = _trim(without_particles(link))
                if link.lower() not in _PRODUCTS:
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


def links_as_written(text: str) -> Iterator[str]:
    """Each link as it is written, without the punctuation of the sentence around it."""
    position = 0
    searched = text if text.isascii() else UNSPACED_SCRIPT.sub(_hide_prose, text)
    while found := _START.search(searched, position):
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


def _hide_prose(word: re.Match[str]) -> str:
    """Masks a word in a script without spaces, unless it is part of a host's name."""
    text, (start, end) = word.string, word.span()
    is_ending = word[0] in _NATIVE_ENDINGS and text[start - 1 : end + 1] == f".{word[0]}/"
    return word[0] if is_ending or _ENDING_FOLLOWS.match(text, end) else _PROSE * (end - start)


def _is_site(name: re.Match[str]) -> bool:
    """Whether a dotted name with no scheme is a site, and not a file or two sentences."""
    host, dot, ending = name[0].rpartition(".")
    if not dot:
        return False
    if re.search(r"[._-]www\.", name[0], re.IGNORECASE) or _IPV4.fullmatch(name[0]):
        return True
    # A call, as in df.info(). With a subdomain it could carry data out, so it is still a site.
    if "." not in host and name.string.startswith("(", name.end()):
        return False
    lower = ending.lower()
    if lower in _ONLY_FILES:
        return False
    if _PATH_FOLLOWS.match(name.string, name.end()):
        return len(ending) > 1 and ending[0].isalpha()
    if lower in _MOSTLY_FILES:
        # Leaking data through a host takes a subdomain, as in data.site.sh. It is a file after all
        # if a folder comes before it, or if the middle part is a language, as in README.ko.md.
        in_folder = name.string[name.start() - 1 : name.start()] == "/"
        return "." in host and host[-3:-2] != "." and not in_folder
    # This may be a missing space after a full stop, as in "done.It works" or "3.in".
    if "." not in host and (ending.istitle() or (host.isdigit() and len(host) < 3)):
        return lower in _ALWAYS_SITES
    return lower in _ALWAYS_SITES or lower.startswith("xn--") or _suffixes().is_public(lower)


@cache
def _suffixes() -> PublicSuffixList:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False, accept_encoded_idn=False)


def _trim(link: str) -> str:
    return link.rstrip(".,;:!?'*~\u2026\xab\xbb\u0964\uff1a\uff1b\u200e\u200f\u202c")


def _unescape(escape: re.Match[str]) -> str:
    return html.unescape(escape[0]) if escape[0][0] == "&" else escape[0][1:]
