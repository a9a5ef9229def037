"""Handles, in the fork server, the system calls of a worker that Landlock does not cover.

Seccomp pauses the worker and notifies the server. A signal may go only to the worker's own process
group. A change of mode, owner or time is made by the server, on the very file that it checked. If
the kernel resumed the call instead, the tool could swap the path after the check.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import re
import resource
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ..linux import check_errno, libc
from ..paths import within, within_any
from .plan import Plan
from .seccomp import METADATA, SIGNALS, syscall_number

_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_NOTICE = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")
_CONTINUE = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_OPENAT2, _RESOLVE_BENEATH, _RESOLVE_IN_ROOT = 437, 0x8, 0x10
_MAP_NORESERVE = 0x4000
_PATH_MAX = 4096
# The kernel gives up on a path with `..` if anything on the machine is renamed meanwhile.
_TRIES = 50
_OWN_FD = re.compile(rb"/(?:proc/self|proc/thread-self|dev)/fd/(\d+)")

_NAMES = {syscall_number(name): name for name in f"{METADATA} {SIGNALS} mmap".split()}


class SyscallHandler:
    """Serves one worker. It may change files in its write grants and its `temporary` folders."""

    def __init__(self, listener: int, group: int, plan: Plan, temporary: Sequence[str]) -> None:
        self.listener = listener
        self._process_group = group
        self._plan, self._temporary = plan, temporary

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
            elif _NAMES[call] == "mmap":
                _discount_reservation(pid, args[1], args[2], args[3])
                flags = _CONTINUE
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
            if not self._may_change(pid, file):
                raise PermissionError
            if "chmod" in name:
                # This drops the set-user-id and set-group-id bits.
                os.chmod(file, values[0] & 0o1777)
            elif "chown" in name:
                os.chown(file, _signed(values[0]), _signed(values[1]))
            else:
                times = os.pread(memory, 32, values[0]).ljust(32, b"\0") if values[0] else None
                check_errno(libc.utimensat(_AT_FDCWD, file.encode(), times, 0), name)

    def _may_change(self, pid: int, file: str) -> bool:
        real, plan = os.readlink(file), self._plan
        if within_any(real, plan.grants.write):
            return not within_any(real, (*plan.read_only, *plan.hidden))
        # A stream that is a file in the machine's /tmp has a name like one in the sandbox's.
        return any(
            within(real, folder)
            and os.stat(file).st_dev == os.stat(f"/proc/{pid}/root{folder}").st_dev
            for folder in self._temporary
        )


def _discount_reservation(pid: int, size: int, protection: int, flags: int) -> None:
    """Keeps the terabytes that a sanitizer reserves from counting against the default limit."""
    if protection & mmap.PROT_WRITE and flags & _MAP_NORESERVE:
        soft, hard = resource.prlimit(pid, resource.RLIMIT_DATA)
        if hard == resource.RLIM_INFINITY and soft != hard:
            resource.prlimit(pid, resource.RLIMIT_DATA, (soft + size, hard))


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
    # An ordinary `open` would follow an absolute link from the server's root, not the worker's.
    if start != "root":
        try:
            return _open_under(f"/proc/{pid}/{start}", path, flags, _RESOLVE_BENEATH)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EAGAIN):
                raise
        path = os.path.join(os.readlink(f"/proc/{pid}/{start}".encode()), path)
    for _ in range(_TRIES - 1):
        with suppress(BlockingIOError):
            return _open_under(f"/proc/{pid}/root", path, flags, _RESOLVE_IN_ROOT)
    return _open_under(f"/proc/{pid}/root", path, flags, _RESOLVE_IN_ROOT)


def _open_under(folder: str, path: bytes, flags: int, resolve: int) -> int:
    how, start = struct.pack("3Q", flags, 0, resolve), os.open(folder, os.O_PATH)
    try:
        fd = libc.syscall(_OPENAT2, start, path, how, ctypes.c_size_t(len(how)))
        return check_errno(fd, "openat2")
    finally:
        os.close(start)


def _signed(register: int) -> int:
    return (register + 2**31) % 2**32 - 2**31
