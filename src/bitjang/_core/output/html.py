"""Reduces a page to the text that a person would see."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING, Any

from .jsonable import NotJson

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

MAX_CHARACTERS = 10_000_000
# The parser's time grows with the square of the depth.
MAX_DEPTH = 2_000


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_UNSEEN = _names(
    "script style template noscript noembed noframes iframe object canvas audio video datalist"
    " desc metadata defs rp"
)
_BLOCKS = _names(
    "address article aside blockquote br caption dd details dialog div dl dt fieldset figcaption"
    " figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section"
    " summary table textarea title tr ul"
)
_NEVER_NESTED = _names(
    "area base br col embed hr img input link meta source track wbr dd dt li option p td th tr"
    " circle ellipse line path polygon polyline rect stop use"
)

_MARKUP = re.compile(r"<(?:!|/?[A-Za-z][A-Za-z0-9-]*+[\s/>])")
_TAG = re.compile(
    r"<!--.*?(?:-->|\Z)|<script\b.*?(?:</script|\Z)|<(/?)([a-z][^\s/<>]*+)", re.DOTALL
)
_SPACE = re.compile(r"[ \t\r\n\f]+")
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_ZERO = r"(?:0*\.)?0+(?:[a-z]+|%)?"
_HIDING = re.compile(
    r"(?:^|;)(?:display:none|visibility:(?:hidden|collapse)|content-visibility:hidden"
    rf"|(?:opacity|font-size):{_ZERO}|color:transparent|transform:scale\(0\)"
    r"|(?:left|right|top|text-indent|margin-left):-\d{4,}[a-z]+)(?:;|!|$)"
)
_FLAT = re.compile(rf"(?:^|;)(?:max-)?(?:height|width):{_ZERO}(?:;|!|$)")
# Selectors that name elements plainly; one with a state, such as `:hover`, hides only at times.
_PLAIN_SELECTOR = re.compile(r"([a-z][a-z0-9]*)?([.#][\w-]+)?")


def visible(value: Any) -> Any:
    """The JSON `value`, with each string that holds markup reduced to its visible text."""
    if isinstance(value, dict):
        return dict(zip(value, map(visible, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(visible, value))
    return visible_text(value) if isinstance(value, str) and _MARKUP.search(value) else value


def visible_text(page: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    _check_limits(page)
    tree = LexborHTMLParser(page)
    hiding = {name for sheet in tree.css("style") for name in _hiding_selectors(sheet.text())}
    lines: list[list[str]] = [[]]
    # Each with whether it is inside <pre>; None is the end of a block.
    waiting: list[tuple[LexborNode | None, bool]] = [(tree.root, False)]
    while waiting:
        node, verbatim = waiting.pop()
        if node is None:
            lines.append([])
        elif node.is_text_node:
            _add(lines[-1], node.text_content or "", verbatim)
        elif node.is_element_node and not _is_hidden(node, hiding):
            if node.tag in _BLOCKS:
                lines.append([])
                waiting.append((None, False))
            elif node.tag in ("td", "th") and lines[-1]:
                lines[-1][-1] = lines[-1][-1].rstrip(" ") + "\t"
            verbatim = verbatim or node.tag == "pre"
            waiting += [(child, verbatim) for child in node.iter(include_text=True)][::-1]
    return "\n".join(filter(None, ("".join(line).rstrip() for line in lines)))


def _add(line: list[str], text: str, verbatim: bool) -> None:
    if not verbatim:
        text = _SPACE.sub(" ", text)
        if not line or line[-1][-1] in " \t":
            text = text.lstrip(" ")
    if text:
        line.append(text)


def _is_hidden(node: LexborNode, hiding: set[str]) -> bool:
    tag, attributes = node.tag or "", node.attributes
    if tag in _UNSEEN or "hidden" in attributes or (tag == "dialog" and "open" not in attributes):
        return True
    if _hides(attributes.get("style") or ""):
        return True
    # Pages hide their whole body until a script has loaded.
    if not hiding or tag in ("html", "body"):
        return False
    names = [f".{name}" for name in (attributes.get("class") or "").split()]
    names.append(f"#{attributes.get('id') or ''}")
    return tag in hiding or any(name in hiding or tag + name in hiding for name in names)


def _hides(style: str) -> bool:
    if not style:
        return False
    style = "".join(_CSS_COMMENT.sub("", style).lower().split())
    return bool(_HIDING.search(style) or ("overflow:hidden" in style and _FLAT.search(style)))


def _hiding_selectors(sheet: str) -> set[str]:
    """The plain selectors whose rule hides. Rules under `@media` and the like are conditional."""
    found = set()
    depth, selectors = 0, ""
    for text, brace in re.findall(r"([^{}]*+)([{}]|\Z)", _CSS_COMMENT.sub("", sheet)):
        if brace == "{":
            depth, selectors = depth + 1, text.rpartition(";")[2] if depth == 0 else ""
        elif brace == "}":
            if depth == 1 and _hides(text):
                found |= {selector.strip() for selector in selectors.split(",")}
            depth = max(depth - 1, 0)
    return {selector for selector in found if selector and _PLAIN_SELECTOR.fullmatch(selector)}


def _check_limits(page: str) -> None:
    if len(page) > MAX_CHARACTERS:
        raise NotJson(f"the page is longer than {MAX_CHARACTERS} characters")
    if page.count("<") <= MAX_DEPTH:
        return
    unclosed: Counter[str] = Counter()
    depth = 0
    for tag in _TAG.finditer(page.lower()):
        closing, name = tag.groups()
        if not name or name in _NEVER_NESTED or (closing and not unclosed[name]):
            continue
        step = -1 if closing else 1
        unclosed[name] += step
        depth += step
        if depth > MAX_DEPTH:
            raise NotJson(f"the page is nested more than {MAX_DEPTH} elements deep")
