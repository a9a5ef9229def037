"""Keeps the secrets that an application gives its tools out of what models and people read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

MASK = "[masked]"


class Secrets:
    """The secrets of one run, each a JSON value. It is false if there are none."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._texts = sorted({str(each) for each in values if each}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._texts)

    def mask(self, value: Any) -> Any:
        """A copy of the JSON `value` that holds none of the secrets."""
        if isinstance(value, dict):
            return {self.mask(key): self.mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item) for item in value]
        for text in self._texts if isinstance(value, str) else ():
            value = value.replace(text, MASK)
        return value
