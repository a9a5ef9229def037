"""Reduces a page to the text that a person would see."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from .._base.words import word_set
from .jsonable import NotJson

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

MAX_CHARACTERS = 10_000_000
# The parser's time grows with the square of the depth.
MAX_DEPTH = 2_000


_UNSEEN = word_set(
    "script style template noscript noembed noframes iframe object canvas audio video datalist"
    " desc metadata defs rp"
)
_BLOCKS = word_set(
    "address article aside blockquote br caption dd details dialog div dl dt fieldset figcaption"
    " figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre section"
    " summary table textarea title tr ul"
)

_MARKUP = re.compile(r"<(?:!|/?[A-Za-z][A-Za-z0-9-]*+[\s/>])")
# The parser copies each of these that is left open into every later block, so a small page could
# fill the memory. Under another name they are ordinary inline elements.
_FORMATTING = re.compile(
    r"(</?)(?=(?:b|big|code|em|font|i|s|small|strike|strong|tt|u)[\s/>])", re.IGNORECASE
)
_RENAMED = "x-"
_UP_TO_2000_TAGS = re.compile(
    r"(?:(?:<!--.*?(?:-->|\Z)|<script\b.*?(?:</script|\Z)|<)[^<]*+){1,2000}+",
    re.DOTALL | re.IGNORECASE,
)
_SPACE = re.compile(r"[ \t\r\n\f]+")
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_ZERO = r"(?:0*\.)?0+(?:[a-z]+|%)?"
_HIDING = re.compile(
    r"(?:^|;)(?:display:none|visibility:(?:hidden|collapse)|content-visibility:hidden"
    rf"|opacity:{_ZERO}|color:transparent|transform:scale\(0\)"
    r"|(?:left|right|top|text-indent|margin-left):-\d{4,}[a-z]+)(?:;|!|$)"
)
_NO_SIZE = re.compile(rf"(?:^|;)font-size:{_ZERO}(?:;|!|$)")
_OWN_SIZE = re.compile(r"(?:^|;)font-size:[1-9][0-9.]*(?:px|pt|rem)")
_NO_HEIGHT_OR_WIDTH = re.compile(rf"(?:^|;)(?:max-)?(?:height|width):{_ZERO}(?:;|!|$)")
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

    if len(page) > MAX_CHARACTERS:
        raise NotJson(f"the page is longer than {MAX_CHARACTERS} characters")
    page = _FORMATTING.sub(rf"\1{_RENAMED}", page)
    _check_depth(page)
    tree = LexborHTMLParser(page)
    hiding = {name for sheet in tree.css("style") for name in _hiding_selectors(sheet.text())}
    lines: list[list[str]] = [[]]
    # Each with whether it is inside <pre>, and whether its text has a size. None ends a block.
    waiting: list[tuple[LexborNode | None, bool, bool]] = [(tree.root, False, True)]
    while waiting:
        node, verbatim, sized = waiting.pop()
        if node is None:
            lines.append([])
        elif node.is_text_node:
            _append_text(lines[-1], (sized and node.text_content) or "", verbatim)
        elif node.is_element_node and not _is_hidden(node, hiding):
            if node.tag in _BLOCKS:
                lines.append([])
                waiting.append((None, False, False))
            elif node.tag in ("td", "th") and lines[-1]:
                lines[-1][-1] = lines[-1][-1].rstrip(" ") + "\t"
            verbatim = verbatim or node.tag == "pre"
            # Mail is often laid out in cells of size 0, whose content sets its own.
            if style := _compact_style(node.attributes.get("style")):
                sized = not _NO_SIZE.search(style) and (sized or bool(_OWN_SIZE.search(style)))
            waiting += [(child, verbatim, sized) for child in node.iter(include_text=True)][::-1]
    return "\n".join(filter(None, ("".join(line).rstrip() for line in lines)))


def _append_text(line: list[str], text: str, verbatim: bool) -> None:
    if not verbatim:
        text = _SPACE.sub(" ", text)
        if not line or line[-1][-1] in " \t":
            text = text.lstrip(" ")
    if text:
        line.append(text)


def _is_hidden(node: LexborNode, hiding: set[str]) -> bool:
    tag, attributes = (node.tag or "").removeprefix(_RENAMED), node.attributes
    if tag in _UNSEEN or "hidden" in attributes or (tag == "dialog" and "open" not in attributes):
        return True
    if _hides(_compact_style(attributes.get("style"))):
        return True
    # Pages hide their whole body until a script has loaded.
    if not hiding or tag in ("html", "body"):
        return False
    names = [f".{name}" for name in (attributes.get("class") or "").split()]
    names.append(f"#{attributes.get('id') or ''}")
    return tag in hiding or any(name in hiding or tag + name in hiding for name in names)


def _compact_style(style: str | None) -> str:
    return "".join(_CSS_COMMENT.sub("", style).lower().split()) if style else ""


def _hides(style: str) -> bool:
    return bool(
        _HIDING.search(style) or ("overflow:hidden" in style and _NO_HEIGHT_OR_WIDTH.search(style))
    )


def _hiding_selectors(sheet: str) -> set[str]:
    """The plain selectors whose rule hides. Rules under `@media` and the like are conditional."""
    found = set()
    depth, selectors = 0, ""
    for text, brace in re.findall(r"([^{}]*+)([{}]|\Z)", _CSS_COMMENT.sub("", sheet)):
        if brace == "{":
            depth, selectors = depth + 1, text.rpartition(";")[2] if depth == 0 else ""
        elif brace == "}":
            if depth == 1 and (_hides(style := _compact_style(text)) or _NO_SIZE.search(style)):
                found |= {selector.strip() for selector in selectors.split(",")}
            depth = max(depth - 1, 0)
    return {selector for selector in found if selector and _PLAIN_SELECTOR.fullmatch(selector)}


def _check_depth(page: str) -> None:
    """Refuses a page that is too deep, before the parser spends long on it.

    It parses a piece at a time, inside the elements that the pieces before it left open.
    """
    from selectolax.lexbor import LexborHTMLParser

    if page.count("<") <= MAX_DEPTH:
        return
    unclosed: list[str] = []
    for piece in _UP_TO_2000_TAGS.finditer(page):
        tree = LexborHTMLParser("".join([*reversed(unclosed), piece[0], "</style><x-end>"]))
        for end in tree.css("x-end")[-1:]:
            # Between the cells of a table, an element is moved to just before it.
            unclosed, node = [], end.parent if end.next is None else end.next
            while node is not None and node.is_element_node:
                unclosed.append(f"<{node.tag}>")
                node = node.parent
        if len(unclosed) > MAX_DEPTH:
            raise NotJson(f"the page is nested more than {MAX_DEPTH} elements deep")
