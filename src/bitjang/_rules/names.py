"""`$names`: entries of a rule whose values the application gives for each run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import Any

from .._base.rule import Violation, shown

WHOLE_NAME = re.compile(r"\$([^\W\d]\w*)")
_MENTION = re.compile(r"\$\{?[^\W\d]")


def name_in(entry: str, unit: str = "entry") -> str | None:
    """The name if `entry` is `$name`, and None if it is literal. A mix raises ValueError."""
    if whole := WHOLE_NAME.fullmatch(entry):
        return whole[1]
    if _MENTION.search(entry):
        raise ValueError(f"in {shown(entry)}, a $name must be the whole {unit}, written as $name")
    return None


def literal(value: object) -> str | None:
    """One bound value as text. Only a string, an integer or a path stands for anything."""
    if isinstance(value, str):
        return value
    return str(value) if isinstance(value, int | PurePath) and not isinstance(value, bool) else None


def literals(bind: Mapping[str, Any], name: str) -> list[str]:
    """What `name` stands for in an allowlist: nothing, one entry, or a list of them."""
    value = bind.get(name)
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    values = value if isinstance(value, list | tuple) else [value]
    return [text for text in map(literal, values) if text is not None]


def unbound(name: str, key: str, kind: str) -> Violation:
    """The refusal for a name that is needed outside an allowlist."""
    return Violation(
        f"it cannot be checked, because ${name} has no usable value in this run",
        f"`{key}` reads ${name}: pass bind={{'{name}': ...}} with {kind}",
    )


def unbound_hint(names: Iterable[str], bind: Mapping[str, Any]) -> str:
    """An addition to a remedy, for when a forgotten `bind` is the likely cause."""
    missing = ", ".join(f"${name}" for name in sorted(names) if not literals(bind, name))
    return f", or bind {missing} for this run" if missing else ""


class Allowlist:
    """A rule's list of literal entries and `$names`.

    `written` normalises a literal entry, and `bound` a value that a run binds. Both raise
    ValueError for text that cannot be an entry.
    """

    def __init__(
        self,
        entries: Iterable[str],
        written: Callable[[str], str] = str,
        bound: Callable[[str], str] = str,
    ) -> None:
        named = [(entry, name_in(entry)) for entry in entries]
        self.names = tuple(name for _, name in named if name)
        self._fixed = [written(entry) for entry, name in named if not name]
        self._bound = bound

    def entries(self, bind: Mapping[str, Any]) -> list[str]:
        entries = self._fixed.copy()
        for name in self.names:
            for value in literals(bind, name):
                try:
                    entries.append(self._bound(value))
                except ValueError:
                    continue  # A bound value that cannot be an entry allows nothing.
        return entries
