"""Comparisons of absolute, normalised paths, as text."""

from __future__ import annotations

from collections.abc import Iterable


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder`, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """`paths`, sorted, without those that lie below another."""
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not within_any(path, kept):
            kept.append(path)
    return tuple(kept)
