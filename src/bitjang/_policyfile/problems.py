"""Collects what is wrong with a policy, so that all of it is reported at once."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from .._base.errors import Problem
from .._base.policy import Keys, Source
from .._base.shape import Mistake, quoted

# Guessing a name is slow, so problems past this number get no suggestion.
_MOST_GUESSES = 100
_MOST_LISTED = 24


class Problems:
    """The problems found so far. Each is filed under the keys that lead to it in the policy."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.found: list[Problem] = []
        # Keys with nothing after the colon. They are treated as unfinished, and not as null.
        self.blank: set[Keys] = set()
        self._exact: set[Keys] = set()
        self._enclosing: set[Keys] = set()
        self._said: set[tuple[tuple[int, int], Keys, str]] = set()

    def add(self, keys: Keys, message: str, suggestion: str = "") -> None:
        """Keeps only the first problem of each key, since later ones usually follow from it."""
        if self.at(*keys):
            return
        self._exact.add(keys)
        self._enclosing.update(keys[:length] for length in range(len(keys) + 1))
        position = self.source.position(keys)
        # A mistake under an anchor is reported once, however many aliases repeat it.
        said = (position, keys[-1:] if position[0] else keys, message)
        if said not in self._said:
            self._said.add(said)
            self.found.append(self.source.problem(keys, message, suggestion))

    def add_mistake(self, keys: Keys, mistake: Mistake) -> None:
        self.add((*keys, *mistake.keys), mistake.message, mistake.suggestion)

    @contextmanager
    def noting(self, *keys: str | int) -> Iterator[None]:
        """A `Mistake` ends the block, and is filed under `keys`."""
        try:
            yield
        except Mistake as mistake:
            self.add_mistake(keys, mistake)

    def at(self, *keys: str | int) -> bool:
        return keys in self._exact

    def within(self, *keys: str | int) -> bool:
        """Whether anything is wrong at `keys` or below."""
        return keys in self._enclosing

    def unknown(self, keys: Keys, name: str, what: str, known: Collection[str]) -> None:
        hint = guess(name, known) if len(self.found) < _MOST_GUESSES else ""
        self.add(keys, f"unknown {what} {quoted(name)}", hint)


def guess(name: str, known: Collection[str]) -> str:
    """The nearest of `known` to `name`, or else all of them, as a suggestion."""
    from difflib import get_close_matches

    if "," in name or ":" in name:
        return "Put a space after each colon, and write a list as [a, b]."
    by_folded = {each.casefold(): each for each in known}
    if close := get_close_matches(name[:100].casefold(), by_folded, n=1):
        return f"Did you mean {quoted(by_folded[close[0]])}?"
    if not known:
        return "None is defined: define it, or remove this."
    more = ", ..." if len(known) > _MOST_LISTED else "."
    return f"Use one of: {', '.join(list(known)[:_MOST_LISTED])}{more}"
