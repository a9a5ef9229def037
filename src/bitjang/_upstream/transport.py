"""What a transport must do and report, and the `${NAME}` variables in its settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from .._base.variables import expand, unset
from .messages import MalformedMessage, Message, NoAnswer


class Transport(Protocol):
    """Carries messages to one process, or one HTTP session, of a server."""

    def send(self, message: Message) -> None: ...

    async def close(self, *, gently: bool) -> None:
        """With `gently`, a process is given time to exit before it is killed."""


class TransportListener(Protocol):
    """Is told of everything that arrives on a transport, and of everything that goes wrong."""

    def received(self, message: Message) -> None: ...

    def malformed(self, error: MalformedMessage) -> None: ...

    def failed(self, id: Any, error: NoAnswer) -> None:
        """The request with this id will get no answer. Other requests are not affected."""

    def disconnected(self) -> None:
        """One socket to the server has failed, but the transport can still be used."""

    def ended(self, why: str) -> None:
        """The transport can no longer be used, so no request in flight will be answered."""


def unset_variables(values: Mapping[str, str]) -> list[str]:
    return sorted({name for value in values.values() for name in unset(value)})


def expand_variables(values: Mapping[str, str]) -> dict[str, str]:
    return {key: expand(value) for key, value in values.items()}
