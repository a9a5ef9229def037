"""Builds the Landlock rules that limit which files and ports a worker may use.

Every right that this kernel's Landlock knows is denied, unless a rule here grants it.
"""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

from landlockpy import AccessFS, AccessNet, fs_for_abi, net_for_abi, scope_for_abi

from ..linux import check_errno, libc
from ..paths import within_any
from .granted_files import DEVICES, SHARED_MEMORY, entries_without_state, open_exact
from .namespaces import PROXY_PORT
from .plan import Plan, listed_folders

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX)
# Unix sockets may be used only in private folders, where no other program can have put one.
_WRITE_AND_CONNECT = _WRITE | AccessFS.RESOLVE_UNIX
_READ_WRITE_FILE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_FILE_RIGHTS = _READ_WRITE_FILE | AccessFS.EXECUTE
# POSIX semaphores need these rights in /dev/shm. They do not include listing it.
_SEMAPHORES = _READ_WRITE_FILE | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE
# These describe the machine, and say nothing about any process.
_MACHINE_INFO = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH, _NET_PORT = 1, 2

# An open descriptor, and the rights granted beneath it.
_FileRights = tuple[int, int]


class Ruleset:
    """Rules packed once in the server, so that a worker only has to hand them to the kernel."""

    def __init__(self, abi: int, rules: Iterable[_FileRights], port: int | None = None) -> None:
        known = fs_for_abi(abi)
        self._handled = struct.pack("3Q", known, net_for_abi(abi), scope_for_abi(abi))
        self._write = int(_WRITE & known)
        self._packed = [(_PATH_BENEATH, _beneath(fd, access & known)) for fd, access in rules]
        if port and net_for_abi(abi):
            self._packed.append((_NET_PORT, struct.pack("2Q", AccessNet.CONNECT_TCP, port)))

    def build(self, *writable: int) -> int:
        """Creates the kernel's ruleset, adding write access to the open folders `writable`."""
        size = ctypes.c_size_t(len(self._handled))
        ruleset = check_errno(libc.syscall(_CREATE_RULESET, self._handled, size, 0), "Landlock")
        more = [(_PATH_BENEATH, _beneath(fd, self._write)) for fd in writable]
        for kind, rule in (*self._packed, *more):
            check_errno(libc.syscall(_ADD_RULE, ruleset, kind, rule, 0), "a Landlock rule")
        return ruleset


def enforce(ruleset: int) -> None:
    check_errno(libc.syscall(_RESTRICT_SELF, ruleset, 0), "Landlock")


def namespace_tier_rules(plan: Plan, temporary: Iterable[str]) -> Ruleset:
    """The rules for use inside the new root, where all that is mounted may be read."""
    # A rule on a mount point does not cover what a worker mounts there later. One on its parent
    # does.
    above = [os.path.dirname(folder) for folder in temporary]
    rules = [
        *_rights_to(["/"], _READ),
        *_rights_to(plan.grants.write, _WRITE),
        *_rights_to(above, _WRITE_AND_CONNECT),
        *_rights_to(DEVICES, _READ_WRITE_FILE),
        *_stream_rights(),
    ]
    return Ruleset(plan.host.abi, rules, PROXY_PORT if plan.grants.hosts else None)


def landlock_tier_rules(plan: Plan) -> Ruleset:
    """The rules for a worker that sees the machine's own file system."""
    # Landlock cannot exclude a file from a granted folder. So a folder that leads to the audit or
    # the store is granted entry by entry.
    listed = listed_folders(plan)
    entries = [entry for folder in listed for entry in entries_without_state(folder, plan)]
    readable = (*plan.layout.runtime, *plan.grants.read, *entries, *_MACHINE_INFO)
    protected = (*plan.layout.protected, *plan.layout.state, *plan.layout.project)
    shared_memory_is_safe = not any(within_any(path, [SHARED_MEMORY]) for path in protected)
    rules = [
        *_rights_to((path for path in readable if path not in listed), _READ),
        *_rights_to(listed, AccessFS.READ_DIR),
        *_rights_to(plan.grants.write, _WRITE),
        *_rights_to(DEVICES, _READ_WRITE_FILE),
        *_rights_to([SHARED_MEMORY] * shared_memory_is_safe, _SEMAPHORES),
        *_stream_rights(),
    ]
    return Ruleset(plan.host.abi, rules)


def _beneath(fd: int, access: int) -> bytes:
    return struct.pack("=Qi", access, fd)


def _rights_to(paths: Iterable[str], access: AccessFS) -> list[_FileRights]:
    fds = (fd for fd in map(open_exact, paths) if fd is not None)
    return [(fd, access if os.path.isdir(fd) else access & _FILE_RIGHTS) for fd in fds]


def _stream_rights() -> list[_FileRights]:
    """Lets a command reopen /dev/stdout and the like when they are files or a terminal."""
    return [
        (fd, AccessFS.WRITE_FILE | AccessFS.TRUNCATE if fd else AccessFS.READ_FILE)
        for fd in (0, 1, 2)
        if os.isatty(fd) or (stat.S_ISREG(os.fstat(fd).st_mode) and os.fstat(fd).st_nlink)
    ]
