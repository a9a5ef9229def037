"""Runs tools in other processes, and confines them.

A fork server imports this package too, so each name is imported only when it is used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pool import Workers

__all__ = ["Workers"]

_HOMES = {
    "Workers": ".pool",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name], __name__), name)
