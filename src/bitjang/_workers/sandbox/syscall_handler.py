"""Handles, in the fork server, the system calls of a worker that Landlock does not cover.

Seccomp pauses the worker and notifies the server. A signal may go only to the worker's own process
group. A change of mode, owner or time is made by the server, on the very file that it checked. If
the kernel resumed the call instead, the tool could swap the path after the check.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import re
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ..linux import check_errno, libc
from ..paths import within_any
from .seccomp import METADATA, SIGNALS, syscall_number

_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_NOTICE = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")
_CONTINUE = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
_PATH_MAX = 4096
_OWN_FD = re.compile(rb"/(?:proc/self|proc/thread-self|dev)/fd/(\d+)")

_NAMES = {syscall_number(name): name for name in f"{METADATA} {SIGNALS}".split()}


class SyscallHandler:
    """Serves one worker. It may change files under `writable`, except those under `sealed`."""

    def __init__(
        self, listener: int, group: int, writable: Sequence[str], sealed: Sequence[str]
    ) -> None:
        self.listener = listener
        self._process_group = group
        self._writable, self._sealed = writable, sealed

    def answer(self) -> None:
        """Reads one paused system call from `listener`, and replies with its result."""
        notice = bytearray(_NOTICE.size)
        try:
            fcntl.ioctl(self.listener, _RECEIVE, notice)
        except OSError:  # The caller was interrupted, or has died.
            return
        notice_id, pid, _, call, _, _, *args = _NOTICE.unpack(notice)
        error = flags = 0
        try:
            if _NAMES[call] in SIGNALS.split():
                self._check_signal_target(_signed(args[0]))
                flags = _CONTINUE  # The target is in a register, so the tool cannot swap it.
            else:
                self._change_metadata(notice_id, pid, _NAMES[call], args)
        except OSError as refusal:
            error = -(refusal.errno or errno.EPERM)
        except (OverflowError, ValueError):
            error = -errno.EFAULT
        with suppress(OSError):
            fcntl.ioctl(self.listener, _SEND, _ANSWER.pack(notice_id, 0, error, flags))

    def _check_signal_target(self, target: int) -> None:
        group = os.getpgid(target) if target > 0 else -target or self._process_group
        if group != self._process_group:
            raise PermissionError

    def _change_metadata(self, notice_id: int, pid: int, name: str, args: Sequence[int]) -> None:
        folder, address, flags, values = _as_at_call(name, args)
        with ExitStack() as stack:
            memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
            stack.callback(os.close, memory)
            path = os.pread(memory, _PATH_MAX, address).partition(b"\0")[0] if address else b""
            if address and not path and not flags & _AT_EMPTY_PATH:
                raise OSError(errno.ENOENT, "")
            fd = _open_as_worker(pid, folder, path, follow=not flags & _AT_SYMLINK_NOFOLLOW)
            stack.callback(os.close, fd)
            # Check that the call is still paused. If not, `pid` may be another process by now.
            fcntl.ioctl(self.listener, _IS_VALID, struct.pack("Q", notice_id))
            file = f"/proc/self/fd/{fd}"
            real = os.readlink(file)
            if not within_any(real, self._writable) or within_any(real, self._sealed):
                raise PermissionError
            if "chmod" in name:
                # This drops the set-user-id and set-group-id bits.
                os.chmod(file, values[0] & 0o1777)
            elif "chown" in name:
                os.chown(file, _signed(values[0]), _signed(values[1]))
            else:
                times = os.pread(memory, 32, values[0]).ljust(32, b"\0") if values[0] else None
                check_errno(libc.utimensat(_AT_FDCWD, file.encode(), times, 0), name)


def _as_at_call(name: str, args: Sequence[int]) -> tuple[int, int, int, Sequence[int]]:
    """Rewrites a call in its `*at` form: folder, address of the path, flags and new values."""
    match name:
        case "chmod" | "chown":
            return _AT_FDCWD, args[0], 0, args[1:]
        case "lchown":
            return _AT_FDCWD, args[0], _AT_SYMLINK_NOFOLLOW, args[1:]
        case "fchmod" | "fchown":
            return _signed(args[0]), 0, 0, args[1:]
        case _:
            flags = {"fchmodat": 0, "fchownat": args[4], "utimensat": args[3]}[name]
            return _signed(args[0]), args[1], flags, args[2:]


def _open_as_worker(pid: int, folder: int, path: bytes, *, follow: bool) -> int:
    """Opens `path` as process `pid` would resolve it, from its root, its cwd or `folder`."""
    if own := _OWN_FD.fullmatch(path):
        folder, path = int(own[1]), b""
    start = "root" if path.startswith(b"/") else "cwd" if folder == _AT_FDCWD else f"fd/{folder}"
    if not path:
        return os.open(f"/proc/{pid}/{start}", os.O_PATH)
    flags = os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW
    try:
        return os.open(f"/proc/{pid}/{start}/".encode() + path, flags)
    except FileNotFoundError:
        # An absolute link was followed from the server's root, which lacks the worker's $TMPDIR.
        # Try again, resolving inside the worker's root.
        whole = os.path.join(os.readlink(f"/proc/{pid}/{start}".encode()), path)
        how = struct.pack("3Q", flags, 0, _RESOLVE_IN_ROOT)
        root = os.open(f"/proc/{pid}/root", os.O_PATH)
        fd: int = libc.syscall(_OPENAT2, root, whole, how, ctypes.c_size_t(len(how)))
        os.close(root)
        if fd < 0:
            raise
        return fd


def _signed(register: int) -> int:
    return (register + 2**31) % 2**32 - 2**31
