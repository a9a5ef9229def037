"""Handles, in the fork server, the system calls of a worker that Landlock does not cover.

Seccomp pauses the worker and notifies the server. A signal may go only to the worker's own process
group. A change of mode, owner or time is made by the server, on the very file that it checked. If
the kernel resumed the call instead, the tool could swap the path after the check. New entries are
left to `creation`.
"""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import resource
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..linux import check_errno, libc
from ..paths import within, within_any
from .paused_call import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, PausedCall, signed
from .plan import Plan
from .seccomp_loader import CREATING, SIGNALS

_MAP_NORESERVE = 0x4000
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1

_SIGNALS, _CREATING = frozenset(SIGNALS.split()), frozenset(CREATING.split())


class SyscallHandler:
    """Serves one worker. It may change files in its write grants and its `temporary` folders."""

    def __init__(
        self,
        listener: int,
        group: int,
        plan: Plan,
        temporary: Sequence[str],
        tell: Callable[[str], None],
    ) -> None:
        self.listener = listener
        self._process_group = group
        self._plan, self._temporary = plan, temporary
        self._names = {number: name for name, number in plan.host.syscalls}
        if plan.grants.no_new_repositories:
            from .creation import Creator

            self._creator = Creator(plan, temporary, self._may_change, tell)
            # From Linux 6.6, the caller and the server can take turns on one processor.
            with suppress(OSError):
                fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)

    def answer(self) -> None:
        """Reads one paused system call from `listener`, and replies with its result."""
        try:
            call = PausedCall(self.listener)
        except OSError:  # The caller was interrupted, or has died.
            return
        # All is closed before the reply, since a file that is open for writing cannot be run.
        try:
            with call:
                result = self._result(call, self._names[call.number])
        except OSError as refusal:
            result = -(refusal.errno or errno.EPERM)
        except (OverflowError, ValueError):
            result = -errno.EFAULT
        call.reply(result)

    def _result(self, call: PausedCall, name: str) -> int | None:
        if name in _CREATING:
            return self._creator.answer(call, name)
        if name in _SIGNALS:
            self._check_signal_target(signed(call.args[0]))
            return None  # The target is in a register, so the tool cannot swap it.
        if name == "mmap":
            _discount_reservation(call.pid, *call.args[1:4])
            return None
        self._change_metadata(call, name)
        return 0

    def _check_signal_target(self, target: int) -> None:
        group = os.getpgid(target) if target > 0 else -target or self._process_group
        if group != self._process_group:
            raise PermissionError

    def _change_metadata(self, call: PausedCall, name: str) -> None:
        folder, address, flags, values = _as_at_call(name, call.args)
        path = call.path_at(address) if address else b""
        if address and not path and not flags & AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "")
        fd = call.open(folder, path, follow=not flags & AT_SYMLINK_NOFOLLOW)
        file = f"/proc/self/fd/{fd}"
        call.check_still_paused()
        if not self._may_change(call.pid, fd):
            raise PermissionError
        if "chmod" in name:
            # This drops the set-user-id and set-group-id bits.
            os.chmod(file, values[0] & 0o1777)
        elif "chown" in name:
            os.chown(file, signed(values[0]), signed(values[1]))
        else:
            times = call.read(values[0], 32).ljust(32, b"\0") if values[0] else None
            check_errno(libc.utimensat(AT_FDCWD, file.encode(), times, 0), name)

    def _may_change(self, pid: int, fd: int) -> bool:
        real, plan = os.readlink(f"/proc/self/fd/{fd}"), self._plan
        if within_any(real, plan.grants.write):
            return not within_any(real, (*plan.read_only, *plan.hidden))
        # A stream that is a file in the machine's /tmp has a name like one in the sandbox's.
        return any(
            within(real, folder)
            and os.fstat(fd).st_dev == os.stat(f"/proc/{pid}/root{folder}").st_dev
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
            return AT_FDCWD, args[0], 0, args[1:]
        case "lchown":
            return AT_FDCWD, args[0], AT_SYMLINK_NOFOLLOW, args[1:]
        case "fchmod" | "fchown":
            return signed(args[0]), 0, 0, args[1:]
        case _:
            flags = {"fchmodat": 0, "fchownat": args[4], "utimensat": args[3]}[name]
            return signed(args[0]), args[1], flags, args[2:]
