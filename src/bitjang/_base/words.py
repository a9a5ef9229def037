"""Small helpers for lists of words and for counts in messages."""

from __future__ import annotations


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def counted(count: int, noun: str) -> str:
    """Such as "1 call" or "1,200 calls"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
