"""Runs tools in other processes, and confines them.

A fork server imports this package too, so each name is imported only when it is used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pool import Workers
    from .sandbox.describe_plan import explain_plan
    from .sandbox.launch import Launched, LaunchError, launch

__all__ = ["LaunchError", "Launched", "Workers", "explain_plan", "launch"]

_HOMES = {
    "Workers": ".pool",
    "explain_plan": ".sandbox.describe_plan",
    "launch": ".sandbox.launch",
    "Launched": ".sandbox.launch",
    "LaunchError": ".sandbox.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name], __name__), name)
