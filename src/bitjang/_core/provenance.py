"""Who vouches for a value, once a run has read something that may have misled it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from .._base.outcome import quoted
from .._base.policy import Argument, Policy, Tool
from .._base.values import digest
from .._rules.path import PathRule
from .._rules.url import UrlRule
from .state import Place, Tree

# Past these, a value is not remembered, so a person is asked.
MAX_VOUCHERS = 10_000
MAX_PROMPT_CHARACTERS = 1_000_000
_MAX_VOUCHERS_A_RESULT = 2_000
# The most values without a voucher that one question lists.
_MAX_LISTED = 20


class _Need(NamedTuple):
    """A value that needs a voucher. `key` is None if it cannot be normalised."""

    label: str
    argument: Argument
    kind: str
    key: str | None
    shown: Any


def remember_prompt(tree: Tree, text: str) -> None:
    prompts: list[Any] = [*(tree.facts.get("prompts") or ()), [tree.next_tick(), text]]
    size = sum(len(prompt) for _, prompt in prompts)
    while size > MAX_PROMPT_CHARACTERS:
        size -= len(prompts.pop(0)[1])
    tree.facts["prompts"] = prompts


def remember(tree: Tree, vouchers: Iterable[tuple[str, str]]) -> None:
    for kind, key in vouchers:
        if tree.common.vouchers >= MAX_VOUCHERS:
            return
        fact = _fact(kind, key)
        if tree.facts.get(fact) is None:
            tree.facts[fact] = tree.next_tick()
            tree.common.vouchers += 1


def remember_result(
    tree: Tree, place: Place, tool: Tool, data: Any, values: Mapping[str, Any]
) -> None:
    from .. import _vouching as vouching

    found = vouching.vouchers(tool.result, data, values, place.bind)
    remember(tree, islice(found, _MAX_VOUCHERS_A_RESULT))


def needed(tool: Tool, values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """What an approval of this call vouches for."""
    return [(need.kind, need.key) for need in _needs(tool, values) if need.key is not None]


def questions(
    tree: Tree, policy: Policy, place: Place, tool: Tool, values: Mapping[str, Any], as_of: float
) -> list[tuple[str, str]]:
    """Why a person must be asked, as (FILE:LINE, why), going by what was known at tick `as_of`."""
    node = tree.node(place)
    if node.tainted is None or node.tainted > as_of:
        return []
    if node.secret is None and tool.effect != "destroy":
        for argument in tool.args.values():
            if argument.vouched or argument.outgoing or argument.fields:
                break
        else:
            return []
    lacking = (
        need for need in _needs(tool, values) if not _vouched(tree, policy, place, need, as_of)
    )
    found = [
        (need.argument.where, f"{need.label}: nothing vouches for {quoted(need.shown)}")
        for need in islice(lacking, _MAX_LISTED + 1)
    ]
    if len(found) > _MAX_LISTED:
        found[-1] = (tool.where, "more values have no voucher")
    if tool.effect == "destroy":
        found.append((policy.source.cite("tools", tool.name, "effect"), f"{tool.name} destroys"))
    if node.secret is not None and node.secret <= as_of and _sends_outward(tool, values):
        found.append((tool.where, f"{tool.name} could carry out a secret that the run has read"))
    if found:
        sources = ", ".join(node.sources)
        found.append(("", f"the run has read untrusted text from {sources}"))
    return found


def _fact(kind: str, key: str) -> str:
    return f"vouch:{digest(kind, key)}"


def _vouched(tree: Tree, policy: Policy, place: Place, need: _Need, as_of: float) -> bool:
    from .. import _vouching as vouching

    kind, key, rule = need.kind, need.key, need.argument.rule
    if key is None:
        return False
    base = rule.base_for(place.bind) if isinstance(rule, PathRule) else None
    if vouching.is_known(policy.known, kind, key, base=policy.folder):
        return True
    spellings = set(vouching.spellings(kind, key, base=base))
    for value in _items(list(place.bind.values())):
        if not spellings.isdisjoint(vouching.keys(kind, value) or ()):
            return True
    ticks = (tree.facts.get(_fact(kind, spelling)) for spelling in spellings)
    if any(tick is not None and tick <= as_of for tick in ticks):
        return True
    return any(
        tick <= as_of and vouching.in_prompt(prompt, kind, key, base=base)
        for tick, prompt in tree.facts.get("prompts") or ()
    )


def _needs(tool: Tool, values: Mapping[str, Any]) -> Iterator[_Need]:
    # Only here, since its patterns take a while to compile and many policies never need them.
    from .. import _vouching as vouching

    for label, argument, value in _arguments(tool.args, values, ""):
        if argument.vouched is not None:
            for item in _items(value):
                keys = vouching.keys(argument.vouched, item)
                if keys is None:
                    yield _Need(label, argument, argument.vouched, None, item)
                for key in keys or ():
                    shown = key if len(keys or ()) > 1 else item
                    yield _Need(label, argument, argument.vouched, key, shown)
        if argument.outgoing:
            for link in vouching.links(value):
                yield _Need(label, argument, "url", link, link)


def _sends_outward(tool: Tool, values: Mapping[str, Any]) -> bool:
    return tool.external or any(
        argument.outgoing or argument.vouched == "url" or isinstance(argument.rule, UrlRule)
        for _, argument, value in _arguments(tool.args, values, "")
        if value is not None
    )


def _arguments(
    listed: Mapping[str, Argument], values: Mapping[str, Any], prefix: str
) -> Iterator[tuple[str, Argument, Any]]:
    """Each value that the model chose, at any depth, with its entry in the policy."""
    for name, argument in listed.items():
        if name in values and argument.fixed is None:
            yield prefix + name, argument, values[name]
            if argument.fields is not None:
                for item in _items(values[name]):
                    yield from _arguments(argument.fields, item, f"{prefix}{name}.")


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _items(item)
    elif value is not None:
        yield value
