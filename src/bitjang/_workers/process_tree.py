"""A worker and its descendants, as the fork server holds them."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

if sys.platform == "linux":
    from . import linux


def set_handler(number: int, handler: Any) -> Any:
    """`signal.signal` without its enums, whose upkeep makes a fresh fork copy many pages."""
    return _signal.signal(number, int(handler) if isinstance(handler, int) else handler)


class ProcessTree:
    """A process group. The sandbox's tiers build on it."""

    pid = 0
    # As `waitpid` gives it; None until the worker is reaped.
    status: int | None = None

    def fork(self) -> bool:
        """True in the worker."""
        self.pid = os.fork()
        return self.pid == 0

    def enter(self, channel: int) -> int:
        """In the worker: leave the server. Returns the group that the application may kill."""
        os.setsid()
        if sys.platform == "linux":
            linux.die_with_parent()
        return os.getpid()

    def watched(self) -> Mapping[int, Callable[[], None]]:
        """Descriptors that the server is to watch for this tree, with what to do when one stirs."""
        return {}

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def kill(self) -> None:
        if self.status is None:  # It may not lead a group yet.
            os.kill(self.pid, signal.SIGKILL)
        self.signal(signal.SIGKILL)

    def has_ended(self) -> bool:
        """Whether the worker itself is gone."""
        return self.status is not None

    def is_dead(self) -> bool:
        """Whether its descendants are gone too."""
        return self.has_ended() and not exists(-self.pid)

    def release(self) -> list[str]:
        """Clear up after the dead tree. Returns what the caller should be told."""
        return []


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True
