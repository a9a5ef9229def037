"""A search reads every file in its folders, so each must be one that `read` admits."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from .._base.outcome import Refusal, Status
from .._runtime.resolve import leads_through_proc
from .events import Action

_MOST_FILES, _FILES_AT_ONCE = 50_000, 100
_MOST_SKIPPED = 100
# These would take long to check, and are seldom meant by a search that starts above them.
_LARGE_FOLDERS = frozenset({".git", ".venv", "node_modules"})
# A name that stands only for itself in a pattern.
_PLAIN_NAME = re.compile(r"[\w.+@-]+")


def names_to_skip(action: Action, admits: Callable[[Sequence[str]], bool], where: str) -> list[str]:
    """The files and folders that the client must leave out. Raises a `Refusal` if it cannot."""
    # If a folder is itself refused, the kernel says why.
    if not action.searched or not admits(action.searched):
        return []
    skipped: set[str] = set()
    files = _files_in(action, skipped, where)
    for _ in range(_MOST_FILES // _FILES_AT_ONCE + 1):
        if not (some := list(islice(files, _FILES_AT_ONCE))):
            return sorted(skipped)
        for path in () if admits(some) else (each for each in some if not admits([each])):
            skipped.add(name := os.path.basename(path))
            if (
                not (action.can_skip and _PLAIN_NAME.fullmatch(name))
                or len(skipped) > _MOST_SKIPPED
            ):
                raise _refusal("would read files that the policy keeps from you", where)
    raise _refusal(f"covers over {_MOST_FILES:,} files, too many to check", where)


def _files_in(action: Action, skipped: set[str], where: str) -> Iterator[str]:
    """A folder that has one of the endings counts too, with all that is in it."""
    marks = [f"{each.lower()}/" for each in action.endings] or [""]
    # Gemini enters a link to a folder if a pattern of any other form leads through it.
    follows, entered = not (action.can_skip or action.endings), set()
    for top in action.searched:
        for folder, inner, names in os.walk(top, followlinks=follows):
            entries = () if action.can_skip else (f"{folder}/{name}" for name in inner + names)
            if any(map(leads_through_proc, filter(os.path.islink, entries))):
                raise _refusal("covers a link that leads through /proc", where)
            if follows:
                if (real := os.path.realpath(folder)) in entered:
                    inner.clear()
                    continue
                entered.add(real)
            elif action.can_skip:
                skipped.update(_LARGE_FOLDERS.intersection(inner))
                inner[:] = set(inner) - _LARGE_FOLDERS
            for path in (os.path.join(folder, name) for name in names if name not in skipped):
                if any(mark in f"{path[len(top) :].casefold()}/" for mark in marks):
                    yield path


def _refusal(problem: str, where: str) -> Refusal:
    advice = "Search further down, in one kind of file such as *.py, or with a shell command."
    return Refusal(Status.DENIED, "rule", f"this search {problem}", where, advice=advice)
