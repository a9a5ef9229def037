"""Which of a call's values need a voucher, and whether a run has one for each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._base.policy import Argument, Policy, Tool
from .._base.prompts import PromptLog
from .._base.store import Facts
from .._base.values import digest
from . import in_prompt, is_known, keys, links, spellings
from .prompt import PROSE_KINDS, named

# For any other kind, an index of words tells which prompts can hold a value. No kind has this name.
_WORDS = "*"
_WORD = re.compile(r"[0-9A-Za-z]+")
_MOST_WORDS = 8


class _Entry(NamedTuple):
    """The tick and the number of the first prompt that holds something, and the last's number."""

    tick: int
    first: int
    last: int


class Need(NamedTuple):
    """A value that needs a voucher. `key` is its normal form, or None if it has none."""

    label: str
    argument: Argument
    kind: str
    key: str | None
    shown: Any


def needs(tool: Tool, values: Mapping[str, Any]) -> Iterator[Need]:
    for label, argument, value in tool.argument_values(values):
        if argument.vouched is not None:
            for item in _items(value):
                found = keys(argument.vouched, item)
                if found is None:
                    yield Need(label, argument, argument.vouched, None, item)
                for key in found or ():
                    shown = key if len(found or ()) > 1 else item
                    yield Need(label, argument, argument.vouched, key, shown)
        if argument.outgoing:
            for link in links(value):
                yield Need(label, argument, "url", link, link)


def voucher_fact(kind: str, key: str) -> str:
    """The fact that holds the tick at which a result or an approval vouched for this value."""
    return f"vouch:{digest(kind, key)}"


class Vouchers:
    """All that vouched for a value in one delegation tree, by tick `as_of`."""

    def __init__(
        self,
        policy: Policy,
        bind: Mapping[str, Any],
        facts: Facts,
        prompts: PromptLog,
        as_of: float,
    ) -> None:
        self._policy, self._bind, self._facts = policy, bind, facts
        self._prompts, self._as_of = prompts, as_of

    def cover(self, need: Need) -> bool:
        kind, key, rule = need.kind, need.key, need.argument.rule
        if key is None:
            return False
        if is_known(self._policy.known, kind, key, base=self._policy.folder):
            return True
        base = rule.base_for(self._bind) if rule is not None else None
        spelt = set(spellings(kind, key, base=base))
        bound = _items(list(self._bind.values()))
        if any(not spelt.isdisjoint(keys(kind, value) or ()) for value in bound):
            return True
        ticks = self._facts.get_many([voucher_fact(kind, each) for each in spelt])
        if any(tick is not None and tick <= self._as_of for tick in ticks):
            return True
        # Each prompt is read for these kinds only once.
        if kind in PROSE_KINDS:
            [entry] = self._look_up(kind, [key])
            return entry is not None and entry.tick <= self._as_of
        # However a path is written, its last part stands in the prompt.
        part = key.rpartition("/")[2] if kind == "path" else key
        first, last = 0, self._prompts.end - 1
        for entry in self._look_up(_WORDS, _WORD.findall(part)[:_MOST_WORDS]):
            if entry is None:
                return False
            first, last = max(first, entry.first), min(last, entry.last)
        return any(
            tick <= self._as_of and in_prompt(prompt, kind, key, base=base)
            for tick, prompt in self._prompts.that_may_hold(self._facts, part, first, last)
        )

    def _look_up(self, index: str, wanted: list[str]) -> list[_Entry | None]:
        """Brings an index of the prompts up to date, and finds each of `wanted` in it."""
        facts = self._facts
        found: dict[str, _Entry] = {}
        for number, tick, text in self._prompts.take_unindexed(facts, index):
            for each in set(_WORD.findall(text)) if index == _WORDS else named(index, text):
                found[each] = found.get(each, _Entry(tick, number, number))._replace(last=number)
        names = [_index_fact(index, each) for each in found]
        for name, new, old in zip(names, found.values(), facts.get_many(names), strict=True):
            facts[name] = [*(old or new)[:2], new.last]
        entries = facts.get_many([_index_fact(index, each) for each in wanted])
        return [
            _Entry(*each) if each and each[2] >= self._prompts.first else None for each in entries
        ]


def _index_fact(kind: str, key: str) -> str:
    return f"named:{digest(kind, key)}"


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _items(item)
    elif value is not None:
        yield value
