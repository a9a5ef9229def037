"""Which of a call's values need a voucher, and whether a run has one for each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._base.approval import Deciders, memo_scope
from .._base.business import CustomKind
from .._base.policy import Argument, Policy, Tool
from .._base.prompts import TextLog
from .._base.store import Facts, Shared
from .._base.values import digest
from . import in_prompt, in_quotes, is_known, is_readable, keys_or_text, links, spellings
from .prompt import PROSE_KINDS, named

_UNDECLARED = CustomKind(prompt=True)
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
                found = keys_or_text(argument.vouched, item)
                if found is None:
                    yield Need(label, argument, argument.vouched, None, item)
                for key in found or ():
                    shown = key if len(found or ()) > 1 else item
                    yield Need(label, argument, argument.vouched, key, shown)
        if argument.outgoing:
            for link in links(value):
                yield Need(label, argument, "url", link, link)


def fact_name(source: str, kind: str, key: str) -> str:
    """The fact that says when a result (`vouch`), a person or a page's link gave this value."""
    return f"{source}:{digest(kind, key)}"


def host_of(url: str) -> str:
    """The scheme, host and port of a URL's key. It is empty for text that is no URL."""
    return "/".join(url.split("/", 3)[:3]) if is_readable("url", url) else ""


@dataclass(frozen=True, kw_only=True)
class Vouchers:
    """All that vouches for a value in one delegation tree.

    A prompt or a result counts if it came by tick `as_of`, when the model chose the call. A person
    counts whenever they approved. All but prompts lapse at `since`, when the run was last rebound.
    """

    policy: Policy
    bind: Mapping[str, Any]
    facts: Facts
    shared: Shared
    prompts: TextLog
    trusts_prompts: bool
    since: int
    as_of: float
    # If the tool has `approvers`, only their approvals vouch.
    deciders: Deciders | None
    # The run's values for `remember.per`, or None where nothing is remembered.
    remembers_for: Mapping[str, str] | None

    def cover(self, need: Need) -> bool:
        kind, key, rule = need.kind, need.key, need.argument.rule
        if key is None:
            return False
        if is_known(self.policy.known, kind, key, base=self.policy.folder, bind=self.bind):
            return True
        base = rule.base_for(self.bind) if rule is not None else None
        spelt = spellings(kind, key, base=base)
        return (
            self._is_bound(kind, spelt)
            or self._was_given(kind, spelt)
            or (self.trusts_prompts and self._in_a_prompt(kind, key, base))
            or self._is_remembered(kind, key)
        )

    def _is_bound(self, kind: str, spelt: list[str]) -> bool:
        declared = self.policy.kinds.get(kind)
        bound = _items(
            [self.bind.get(name) for name in (declared.names if declared else self.bind)]
        )
        return any(key in spelt for value in bound for key in keys_or_text(kind, value) or ())

    def _was_given(self, kind: str, spelt: list[str]) -> bool:
        """By a result, or by an approval in this tree."""
        names = [fact_name(source, kind, key) for source in ("vouch", "approved") for key in spelt]
        found = self.facts.get_many(names)
        if any(tick and self.since < tick <= self.as_of for tick in found[: len(spelt)]):
            return True
        approvals = (each[1] for each in found[len(spelt) :] if each and each[0] > self.since)
        return any(self._counts(by, roles) for givers in approvals for by, roles in givers)

    def _is_remembered(self, kind: str, key: str) -> bool:
        remember, per = self.policy.remember, self.remembers_for
        if remember is None or per is None or kind not in remember.kinds:
            return False
        entries = self.shared.remembered([memo_scope(per, kind, key)], remember.within)
        return any(self._counts(each.by, each.roles) for each in entries)

    def _counts(self, by: str, roles: Sequence[str] | None) -> bool:
        return self.deciders is None or self.deciders.objection(by, roles) is None

    def _in_a_prompt(self, kind: str, key: str, base: str | None) -> bool:
        # Each prompt is read for these kinds only once.
        if kind in PROSE_KINDS and is_readable(kind, key):
            [entry] = self._look_up(kind, [key])
            return entry is not None and entry.tick <= self.as_of
        sources = self.policy.kinds.get(kind, _UNDECLARED)
        if not (sources.prompt or sources.quoted):
            return False
        # However a path is written, its last part stands in the prompt.
        part = key.rpartition("/")[2] if kind == "path" else key
        first, last = 0, self.prompts.end - 1
        for entry in self._look_up(_WORDS, _WORD.findall(part)[:_MOST_WORDS]):
            if entry is None:
                return False
            first, last = max(first, entry.first), min(last, entry.last)
        prompts = self.prompts.that_may_hold(self.facts, part, first, last)
        return any(
            (sources.prompt and in_prompt(prompt, kind, key, base=base))
            or (sources.quoted and in_quotes(prompt, key))
            for tick, prompt in prompts
            if tick <= self.as_of
        )

    def _look_up(self, index: str, wanted: list[str]) -> list[_Entry | None]:
        """Brings an index of the prompts up to date, and finds each of `wanted` in it."""
        facts = self.facts
        found: dict[str, _Entry] = {}
        for number, tick, text in self.prompts.take_unindexed(facts, index):
            for each in set(_WORD.findall(text)) if index == _WORDS else named(index, text):
                found[each] = found.get(each, _Entry(tick, number, number))._replace(last=number)
        names = [fact_name("named", index, each) for each in found]
        for name, new, old in zip(names, found.values(), facts.get_many(names), strict=True):
            facts[name] = [*(old or new)[:2], new.last]
        entries = facts.get_many([fact_name("named", index, each) for each in wanted])
        return [
            _Entry(*each) if each and each[2] >= self.prompts.first else None for each in entries
        ]


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _items(item)
    elif value is not None:
        yield value
