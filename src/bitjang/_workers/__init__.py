"""Runs tools in other processes, so that they can be killed and confined.

Three kinds of process take part. The application starts a fork server for each module of tools and
each set of sandbox grants. The fork server forks workers, and kills them when told to. A worker
runs the tool. `protocol` defines the messages between them.

In the application, `pool.Workers` picks a `WorkerGroup` for each call. The group holds one
`ServerHandle`, and a `WorkerHandle` for each of its workers. Their waits are written once, with
`waiting`, for sync and async callers. In the other processes, `fork_server` and `worker` are the
main loops, and `safe_import` loads the tool's module. `sandbox` adds confinement.

A fork server imports this package too, so each name below is imported only when it is used.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pool import Workers
    from .sandbox.launch import launch

__all__ = ["Workers", "launch"]

_HOMES = {"Workers": ".pool", "launch": ".sandbox.launch"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name], __name__), name)
