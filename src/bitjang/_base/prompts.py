"""The user's prompts, kept so that they can vouch for values later."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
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
    # For each index of the prompts, how many of them it covers.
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

    def that_may_hold(
        self, facts: Facts, text: str, first: int, last: int
    ) -> Iterable[tuple[int, str]]:
        """The tick and text of each prompt, between these numbers, that may hold `text`."""
        first = max(first, self.first)
        if first == last:
            return [facts.get(_key(first))]
        return facts.search(_key(first), _key(last), text) if first < last else ()


def _key(number: int) -> str:
    """Only letters and digits, which every database's collation puts in the same order."""
    return f"said{number:012}"
