"""A worker and its descendants, as the fork server tracks and kills them."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

if sys.platform == "linux":
    from . import linux


class ProcessTree:
    """Uses a process group. The sandbox's subclasses hold descendants more tightly."""

    pid = 0
    # The status from `waitpid`, or None until the worker has been reaped.
    status: int | None = None
    # Whether its descendants live on when the worker ends by itself.
    leaves_jobs = False

    def fork(self) -> bool:
        """Forks the worker. Returns True in the worker, and False in the server."""
        self.pid = os.fork()
        return self.pid == 0

    def enter(self, channel: int) -> int:
        """Sets the new worker up, from inside. Returns the group that the application may kill."""
        os.setsid()
        if sys.platform == "linux":
            linux.die_with_parent()
        return os.getpid()

    def watched(self) -> Mapping[int, Callable[[], None]]:
        """More descriptors for the server to poll, each with what to do when it is readable."""
        return {}

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def kill(self) -> None:
        if self.status is None:  # A worker that was just forked may not have its own group yet.
            os.kill(self.pid, signal.SIGKILL)
        self.signal(signal.SIGKILL)

    def has_ended(self) -> bool:
        """Whether the worker itself is gone."""
        return self.status is not None

    def is_dead(self) -> bool:
        """Whether its descendants are gone too."""
        return self.has_ended() and not exists(-self.pid)

    def release(self) -> list[str]:
        """Cleans up once all are dead. Returns notes for the caller on what had to be undone."""
        return []


def exists(pid: int) -> bool:
    """Whether a process exists. A negative `pid` names a process group."""
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


# What a forked worker runs. It takes its channel, and the process group to report as its own.
WorkerMain = Callable[[int, int], None]
# Turns the job that came with a request into a worker that is yet to be forked.
NewWorker = Callable[[bytes], tuple[ProcessTree, WorkerMain]]
