"""Each view of the page as HTML. All but `message` wait for the store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from .._base.approval import Approval, memo_of
from .._base.printable import printable
from .._runtime.control import MAX_NOTE
from . import _text
from ._access import LATELY, Access, as_shown

T = TypeVar("T")
Query = Mapping[str, str]

_PER_PAGE = 20
# How many requests that are already on the screen an update may ask about.
_MOST_KEPT = 100


def _file(path: str) -> str:
    return files("bitjang").joinpath(path).read_text("utf-8")


STYLE = _file("_review/usage/page.css") + _file("web/_pages/page.css")
SCRIPT = _file("web/_pages/page.js")


def link(view: str, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"./{view}?{given}" if given else f"./{view}"


_templates = Environment(
    loader=PackageLoader("bitjang.web", "_pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_templates.filters |= {
    name: getattr(_text, name)
    for name in ("spelt", "marked", "title", "exactly", "ago", "left", "why", "call_in")
}
_templates.globals |= {
    "style": STYLE,
    "script": SCRIPT,
    "link": link,
    "as_shown": as_shown,
    "memo_of": memo_of,
    "is_long": _text.is_long,
    "rows": _text.rows,
    "foreign_names": _text.foreign_names,
    "max_note": MAX_NOTE,
    "per_page": _PER_PAGE,
    "most_kept": _MOST_KEPT,
    "lately": LATELY.total_seconds(),
}


class Paging(NamedTuple):
    number: int
    last: int
    total: int


def waiting(access: Access, query: Query) -> str:
    every, only = access.waiting({}), _narrower(access, query)
    ids, paging = _page(access.waiting(only) if only else every, query)
    kept = query.get("keep", "").split(",", _MOST_KEPT)[:_MOST_KEPT]
    requests = access.requests([*ids, *filter(None, kept)])
    return _render("waiting", access, len(every), requests=requests, paging=paging, only=only)


def decided(access: Access, query: Query) -> str:
    only = _narrower(access, query)
    ids, paging = _page(access.decided(only), query)
    return _render("decided", access, requests=access.requests(ids), paging=paging, only=only)


def remembered(access: Access, query: Query) -> str:
    entries, paging = _page(access.remembered(), query)
    revoked = "revoked" in query
    return _render("remembered", access, entries=entries, paging=paging, revoked=revoked, only={})


def request(access: Access, query: Query) -> str:
    return one(access, access.request(query.get("id", "")))


def one(access: Access, request: Approval | None, notice: str = "") -> str:
    return _render("request" if request else "message", access, request=request, notice=notice)


def timeline(access: Access, query: Query) -> str:
    request = access.request(query.get("id", ""))
    steps, cut = access.timeline(request)
    return _render("timeline", access, request=request, steps=steps, cut=cut)


def message(notice: str) -> str:
    return _templates.get_template("message.html").render(view="", access=None, notice=notice)


def _render(view: str, access: Access, count: int | None = None, **values: Any) -> str:
    count = len(access.waiting({})) if count is None else count
    template = _templates.get_template(f"{view}.html")
    return template.render(view=view, access=access, count=count, **values)


def _narrower(access: Access, query: Query) -> dict[str, str]:
    """The one label that the person has chosen to look at."""
    name = query.get("label", "")
    is_open = name in access.policy.labels and name not in access.where
    return {name: query.get("is", "")} if is_open else {}


def _page(items: Sequence[T], query: Query) -> tuple[Sequence[T], Paging]:
    last, asked = max(1, -(-len(items) // _PER_PAGE)), query.get("page", "")[:9]
    number = min(max(int(asked), 1), last) if asked.isdecimal() else 1
    return items[(number - 1) * _PER_PAGE : number * _PER_PAGE], Paging(number, last, len(items))
