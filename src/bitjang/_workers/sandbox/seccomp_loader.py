"""Puts a worker under the filter that the application compiled from seccomp.py."""

from __future__ import annotations

import ctypes
import struct

from ..linux import check_errno, libc
from .plan import Host

# Landlock does not cover these, so the fork server makes them on the tool's behalf.
METADATA = "chmod fchmod fchmodat chown fchown lchown fchownat utimensat"
# Where no repository may be made, the fork server makes these too, and an `open` that may create.
NEW_NAMES = "link linkat mkdir mkdirat rename renameat renameat2 symlink symlinkat"
CREATING = f"{NEW_NAMES} creat mknod mknodat open openat"
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"

_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE_RECV = 1 << 3, 1 << 5


def load(code: bytes, host: Host) -> int:
    """Applies a filter. Returns the descriptor from which `SyscallHandler` reads calls."""
    address = ctypes.cast(ctypes.c_char_p(code), ctypes.c_void_p).value
    program = struct.pack("HP", len(code) // 8, address)
    call, flags = host.number_of("seccomp"), _NEW_LISTENER | _WAIT_KILLABLE_RECV
    return check_errno(libc.syscall(call, _SET_MODE_FILTER, flags, program), "seccomp")
