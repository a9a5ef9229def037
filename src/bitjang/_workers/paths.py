"""Comparisons of absolute, normalised paths, as text."""

from __future__ import annotations

from collections.abc import Iterable


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder`, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple([f"{folder.rstrip('/')}/" for folder in folders]))


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """`paths`, sorted, without those that lie below another."""
    kept: list[str] = []
    # In this order, what lies in a folder comes straight after it.
    for path in sorted(set(paths), key=lambda path: path.rstrip("/") + "/"):
        if not (kept and within(path, kept[-1])):
            kept.append(path)
    return tuple(sorted(kept))
