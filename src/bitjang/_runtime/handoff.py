"""Wakes a thread on the processor that its caller is about to leave idle.

Left alone, Linux wakes it on another one, and the caller is woken in turn. In a virtual machine
those two wake-ups cost more than all the rest of a call.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache


def pin(thread: int) -> set[int] | None:
    """Holds a sleeping thread to this processor. It must `unpin` itself with what this gives."""
    if (processor := _processor()) is None:
        return None
    try:
        allowed = os.sched_getaffinity(thread)
        os.sched_setaffinity(thread, (processor(),))
    except (OSError, ValueError):
        return None
    return allowed


def unpin(allowed: set[int]) -> None:
    try:  # noqa: SIM105  (This is every call's path.)
        os.sched_setaffinity(0, allowed)
    except OSError:
        pass  # Those processors were taken from the process, and the kernel has chosen others.


@cache
def _processor() -> Callable[[], int] | None:
    """Not under a seccomp filter: systemd's `~@resources` kills whoever sets an affinity."""
    try:
        with open("/proc/self/status", "rb") as status:
            unfiltered = b"Seccomp:\t0\n" in status
    except OSError:
        return None
    return ctypes.PyDLL(None).sched_getcpu if unfiltered else None
