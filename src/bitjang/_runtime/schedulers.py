"""Detects the schedulers under which Bitjang cannot keep its promises, so that they are refused.

Deadlines need real threads, workers need real sockets, and the async driver needs asyncio.
"""

from __future__ import annotations

import asyncio
import sys
from traceback import walk_stack

from .._base.errors import BitjangError

# The modules of the standard library whose real behaviour Bitjang relies on, by the names under
# which each library records that it has patched them.
_GEVENT_PATCHES = ("threading", "_thread", "socket", "os", "select")
_EVENTLET_PATCHES = ("thread", "socket", "os", "select")


class UnsupportedEventLoop(BitjangError, RuntimeError):
    """An async entry point was awaited outside an asyncio task."""


def foreign_threads() -> str | None:
    """The name of the library that has replaced threads or sockets with green ones, if any has.

    Neither library is imported here: one that has patched anything is already in `sys.modules`.
    """
    gevent = sys.modules.get("gevent.monkey")
    if gevent and any(map(gevent.is_module_patched, _GEVENT_PATCHES)):
        return "gevent"
    eventlet = sys.modules.get("eventlet.patcher")
    if eventlet and any(map(eventlet.is_monkey_patched, _EVENTLET_PATCHES)):
        return "eventlet"
    return None


def need_asyncio() -> None:
    """Raises UnsupportedEventLoop unless the calling coroutine runs in an asyncio task.

    A running asyncio loop is not enough. In its guest mode, trio runs coroutines from the
    callbacks of an asyncio loop, and they cannot await an asyncio future.
    """
    try:
        if asyncio.current_task() is not None:
            return
    except RuntimeError:  # No asyncio loop is running in this thread.
        pass
    raise UnsupportedEventLoop(
        f"Bitjang's async calls need asyncio, and this one runs under {_running_library()}. "
        "Use asyncio, or make the sync call in a thread."
    )


def _running_library() -> str:
    """Finds the library whose code is driving the calling coroutine, by looking up the stack."""
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_stack(None)
    )
    return next((name for name in packages if name in ("trio", "curio")), "another event loop")
