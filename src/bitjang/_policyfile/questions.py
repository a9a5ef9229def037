"""Builds the keys that say when a person is asked, who may answer, and what is remembered."""

from __future__ import annotations

from typing import Any

from .._base import settings
from .._base.business import Approvers, CustomKind, Remember
from .._base.policy import Keys, Notify, Tool
from .._base.shape import Mistake
from . import shapes
from .arguments import need_extra
from .problems import Problems
from .reading import read
from .references import NAME, bound_name

BUILT_IN_KINDS = ("email", "url", "path", "iban")


def _names(written: list[str], keys: Keys, problems: Problems) -> tuple[str, ...]:
    names = []
    for index, each in enumerate(written):
        with problems.noting(*keys, index):
            names.append(bound_name(each))
    return tuple(dict.fromkeys(names))


def build_labels(written: list[str], problems: Problems) -> tuple[str, ...]:
    names = [name.removeprefix("$") for name in written]
    for index, name in enumerate(names):
        if not NAME.fullmatch(name):
            hint = "Write the name of a bound value, such as tenant."
            problems.add(("labels", index), "this cannot be a label", hint)
    return tuple(dict.fromkeys(names))


def build_kinds(written: dict[str, Any], problems: Problems) -> dict[str, CustomKind]:
    kinds = {}
    for word, data in written.items():
        keys = ("kinds", word)
        sources = read(shapes.Kind, data, keys, problems).sources
        try:
            if (kind := settings.kind(word)) in BUILT_IN_KINDS:
                raise Mistake(f"{kind} is built in", "Declare only kinds of your own.")
            names = [bound_name(each) for each in sources if each not in ("prompt", "quoted")]
        except Mistake as mistake:
            hint = "Under `from`, list prompt, quoted or $names."
            problems.add(
                keys, mistake.message, hint if "$" in mistake.message else mistake.suggestion
            )
        else:
            kinds[kind] = CustomKind("prompt" in sources, "quoted" in sources, tuple(names))
    return kinds


def build_remember(data: Any, problems: Problems) -> Remember | None:
    if data is None:
        return None
    shape = read(shapes.Remember, data, ("remember",), problems)
    per = _names(shape.per, ("remember", "per"), problems)
    return Remember(tuple(sorted(per)), shape.within, tuple(shape.kinds))


def build_notify(data: Any, problems: Problems) -> Notify | None:
    if data is None:
        return None
    shape = read(shapes.Notify, data, ("notify",), problems)
    need_extra("apprise", "notify", ("notify",), problems)
    if shape.page is not None and not shape.page.startswith(("https://", "http://", "${")):
        hint = "Write one such as https://ops.corp.example/approvals."
        problems.add(("notify", "page"), "expected an HTTP URL", hint)
    return Notify(tuple(shape.urls), shape.page)


def build_approvers(data: Any, keys: Keys, problems: Problems) -> Approvers | None:
    if data is None:
        return None
    shape = read(shapes.Approvers, data, keys, problems)
    if not (shape.roles or shape.but_not or problems.within(*keys)):
        problems.add(keys, "this would let anyone decide", "Add `roles`, `except` or both.")
    but_not = _names([shape.but_not] if shape.but_not else [], (*keys, "except"), problems)
    return Approvers(tuple(sorted(set(shape.roles))), next(iter(but_not), None))


def check_follow(tool: Tool, problems: Problems) -> None:
    for path, argument in tool.arguments():
        if not argument.follows:
            continue
        at = (*tool.keys_of(path), "follow")
        others = (each for other, each in tool.arguments() if other != path)
        if argument.vouched != "url":
            problems.add(at, "only a vouched URL can be followed", "Add vouched: url.")
        elif tool.effect == "destroy":
            problems.add(at, "a page must not choose what is destroyed", "Remove `follow`.")
        elif any(each.admits_free_text for each in others):
            problems.add(
                at,
                "another argument admits free text, which the site could echo as a link",
                "Remove `follow`, or give the other arguments `one_of`, `number` or `value`.",
            )
