"""The system calls that the standard library lacks."""

from __future__ import annotations

import ctypes
import os
import signal
import struct
from collections.abc import Iterable

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
NEWUTS = 0x4000000
# This selects version 3 of the capability format, and the calling process.
_CAPABILITY_HEADER = struct.pack("Ii", 0x20080522, 0)

libc = ctypes.CDLL(None, use_errno=True)
_capset, _prctl = libc.capset, libc.prctl
_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)


def check_errno(result: int, what: str) -> int:
    """Returns the result of a C call, or raises OSError if it failed."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return result


def prctl(option: int, value: int) -> None:
    check_errno(_prctl(option, value, 0, 0, 0), "prctl")


def die_with_parent() -> None:
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Makes this process the parent of its orphaned descendants, so that it can reap them."""
    prctl(_PR_SET_CHILD_SUBREAPER, 1)


def forbid_new_privileges() -> None:
    prctl(_PR_SET_NO_NEW_PRIVS, 1)


def close_all_but(kept: Iterable[int]) -> None:
    last = -1
    for fd in sorted(kept):
        if fd > last + 1:
            os.closerange(last + 1, fd)
        last = fd
    os.closerange(last + 1, 2**31 - 1)


def drop_capabilities() -> None:
    """Drops all capabilities for good. Not even root regains one by running a program."""
    forbid_new_privileges()
    check_errno(_capset(_CAPABILITY_HEADER, bytes(24)), "capset")
