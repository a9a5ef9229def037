"""Texts that a tree keeps: prompts, which vouch for values, and results, which are evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .store import Facts

# Older texts are dropped past this, so a person is asked about a value that only they named.
MAX_CHARACTERS = 1_000_000


@dataclass(slots=True)
class TextLog:
    """Each text is a numbered fact, `[tick, text, ...]`, so adding one rewrites no other."""

    # Only letters, like the rest of a key, which every database then puts in the same order.
    name: str = "said"
    # The most texts that are kept, if their number is limited too.
    most: int | None = None
    # The number of the oldest text that is kept, and of the next to come.
    first: int = 0
    end: int = 0
    characters: int = 0
    # For each index of the texts, how many of them it covers.
    indexed: dict[str, int] = field(default_factory=dict)

    def add(self, facts: Facts, tick: int, text: str, *more: Any) -> None:
        facts[self._key(self.end)] = [tick, text, *more]
        self.end, self.characters = self.end + 1, self.characters + len(text)
        while self.characters > MAX_CHARACTERS or self.end - self.first > (self.most or self.end):
            self.characters -= len(facts.get(self._key(self.first))[1])
            facts[self._key(self.first)] = None
            self.first += 1

    def take_unindexed(self, facts: Facts, kind: str) -> Iterator[tuple[int, int, str]]:
        """The number, tick and text of each entry that has not been indexed for `kind`."""
        numbers = range(max(self.first, self.indexed.get(kind, 0)), self.end)
        prompts = facts.get_many(list(map(self._key, numbers)))
        for number, (tick, text) in zip(numbers, prompts, strict=True):
            yield number, tick, text
        self.indexed[kind] = self.end

    def that_may_hold(self, facts: Facts, text: str, first: int, last: int) -> Iterable[Any]:
        """Each entry, between these numbers, that may hold `text`."""
        first = max(first, self.first)
        if first == last:
            return [facts.get(self._key(first))]
        return facts.search(self._key(first), self._key(last), text) if first < last else ()

    def _key(self, number: int) -> str:
        return f"{self.name}{number:012}"
