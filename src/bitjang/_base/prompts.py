"""The user's prompts, kept so that they can vouch for values later."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from .store import Facts

# Older prompts are dropped past this, so a person is asked about a value that only they named.
MAX_CHARACTERS = 1_000_000


@dataclass(slots=True)
class PromptLog:
    """Each prompt is a numbered fact, `[tick, text]`, so adding one rewrites no other."""

    # The number of the oldest prompt that is kept, and of the next to come.
    first: int = 0
    end: int = 0
    characters: int = 0
    # For each kind of value that can be picked out of prose, how many prompts have been indexed.
    indexed: dict[str, int] = field(default_factory=dict)

    def add(self, facts: Facts, tick: int, text: str) -> None:
        facts[_key(self.end)] = [tick, text]
        self.end, self.characters = self.end + 1, self.characters + len(text)
        while self.characters > MAX_CHARACTERS:
            self.characters -= len(facts.get(_key(self.first))[1])
            facts[_key(self.first)] = None
            self.first += 1

    def take_unindexed(self, facts: Facts, kind: str) -> Iterator[tuple[int, int, str]]:
        """The number, tick and text of each prompt that has not been indexed for `kind`."""
        numbers = range(max(self.first, self.indexed.get(kind, 0)), self.end)
        prompts = facts.get_many(list(map(_key, numbers)))
        for number, (tick, text) in zip(numbers, prompts, strict=True):
            yield number, tick, text
        self.indexed[kind] = self.end

    def that_may_hold(self, facts: Facts, text: str) -> Iterator[tuple[int, str]]:
        """The tick and text of the latest prompt, then of each earlier one that holds `text`."""
        if self.end > self.first:
            yield facts.get(_key(self.end - 1))
        if self.end - 1 > self.first:
            yield from facts.search(_key(self.first), _key(self.end - 2), text)


def _key(number: int) -> str:
    """Only letters and digits, which every database's collation puts in the same order."""
    return f"said{number:012}"
