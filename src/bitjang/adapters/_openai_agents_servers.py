"""Finds out that an MCP server marked a result as an error, which the Agents SDK then drops.

The SDK shows that flag only to the server's `custom_data_extractor`. So each server is given one
that notes the flag, and then calls the application's own.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakSet

# The contexts of the calls whose results were errors.
_failed: WeakSet[Any] = WeakSet()


class _NotingErrors:
    def __init__(self, own: Any) -> None:
        self._own = own

    def __call__(self, result: Any) -> Any:
        (_failed.add if result.is_error else _failed.discard)(result.run_context)
        return None if self._own is None else self._own(result)


def watch(servers: Iterable[Any]) -> None:
    for server in servers:
        if not isinstance(own := getattr(server, "custom_data_extractor", None), _NotingErrors):
            server.custom_data_extractor = _NotingErrors(own)


def server_failed(context: Any) -> bool:
    """Whether a watched server answered the call that has this context with an error."""
    return context in _failed
