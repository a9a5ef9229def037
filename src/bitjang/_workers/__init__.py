"""Runs tools in other processes, so that they can be killed and confined.

Three kinds of process take part. The application starts a fork server for each module of tools.
The fork server forks workers, and kills them when told to. A worker runs the tool, or becomes a
`command`. `protocol` defines the messages between them. A sandbox with `lifetime: run` has a fork
server of its own inside it: see `lasting` and `sandbox.keeper`.

In the application, `pool.Workers` picks a `WorkerGroup` for each call. The group holds one
`ServerHandle` with its `ServerProcess`, and a `WorkerHandle` for each of its workers. Their waits
are written once, with `waiting`, for sync and async callers. In the other processes, `fork_server`
and `worker` are the main loops, and `safe_import` loads the tool's module. `sandbox` adds
confinement.

A fork server imports this package too, so each name below is imported only when it is used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .command import Command
    from .pool import Workers
    from .sandbox.launch import launch
    from .server_process import LaunchError

__all__ = ["Command", "LaunchError", "Workers", "launch"]

_HOMES = {
    "Command": ".command",
    "LaunchError": ".server_process",
    "Workers": ".pool",
    "launch": ".sandbox.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name], __name__), name)
