"""What carries messages to one instance of a server, and the settings that it is given."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, Protocol

from .messages import Lost, Malformed, Message

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


class Link(Protocol):
    def send(self, message: Message) -> None: ...

    async def close(self, *, gently: bool) -> None: ...


class Listener(Protocol):
    def received(self, message: Message) -> None: ...

    def malformed(self, error: Malformed) -> None: ...

    def failed(self, id: Any, error: Lost) -> None: ...

    def disconnected(self) -> None: ...

    def ended(self, why: str) -> None: ...


def unset_variables(values: Mapping[str, str]) -> list[str]:
    names = {name for value in values.values() for name in _VARIABLE.findall(value)}
    return sorted(names - os.environ.keys())


def expanded(values: Mapping[str, str]) -> dict[str, str]:
    return {
        key: _VARIABLE.sub(lambda found: os.environ.get(found[1], ""), value)
        for key, value in values.items()
    }
