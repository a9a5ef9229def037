"""Builds the Landlock rules that limit which files a worker may use.

Every right that this kernel's Landlock knows is denied, unless a rule here grants it.
"""

from __future__ import annotations

import ctypes
import functools
import os
import stat
import struct
from collections.abc import Iterable
from enum import IntEnum

from ..linux import check_errno, libc
from ..paths import within_any
from .granted_files import DEVICES, OWN_TERMINAL, SHARED_MEMORY, entries_without_state, open_exact
from .plan import Plan, listed_folders, server_creates_in


class AccessFS(IntEnum):
    """As in landlockpy, which is too slow to import for each fork server."""

    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_CHAR = 1 << 6
    MAKE_DIR = 1 << 7
    MAKE_REG = 1 << 8
    MAKE_SOCK = 1 << 9
    MAKE_FIFO = 1 << 10
    MAKE_BLOCK = 1 << 11
    MAKE_SYM = 1 << 12
    REFER = 1 << 13
    TRUNCATE = 1 << 14
    IOCTL_DEV = 1 << 15
    RESOLVE_UNIX = 1 << 16


_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
# Without RESOLVE_UNIX, only a Unix socket that was made in the same sandbox can be connected to.
WRITE = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX)
_CREATE = AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.MAKE_SYM | AccessFS.MAKE_FIFO
READ_FILE = AccessFS.READ_FILE
_READ_WRITE_FILE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
TERMINAL = _READ_WRITE_FILE | AccessFS.IOCTL_DEV
_FILE_RIGHTS = TERMINAL | AccessFS.EXECUTE
# POSIX semaphores need these rights in /dev/shm. They do not include listing it.
_SEMAPHORES = _READ_WRITE_FILE | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE
# These describe the machine, and say nothing about any process.
_MACHINE_INFO = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu")

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1

# An open descriptor, and the rights granted beneath it.
_FileRights = tuple[int, int]


class Ruleset:
    """Rules packed once in the server, so that a worker only has to hand them to the kernel."""

    def __init__(self, plan: Plan, lasting: list[_FileRights], own: list[_FileRights]) -> None:
        """The descriptors in `own` are closed with the ruleset."""
        self._known = plan.host.handled[0]
        self._handled = struct.pack("3Q", *plan.host.handled)
        self._packed = [self._pack(*rule) for rule in (*lasting, *own)]
        self._fds = [fd for fd, _ in own]

    def build(self, more: Iterable[_FileRights]) -> int:
        """Creates the kernel's ruleset, with `more` rules for the worker's private folders."""
        size = ctypes.c_size_t(len(self._handled))
        ruleset = check_errno(libc.syscall(_CREATE_RULESET, self._handled, size, 0), "Landlock")
        for rule in (*self._packed, *(self._pack(*rule) for rule in more)):
            check_errno(libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0), "a Landlock rule")
        return ruleset

    def close(self) -> None:
        for fd in self._fds:
            os.close(fd)

    def _pack(self, fd: int, access: int) -> bytes:
        return struct.pack("=Qi", int(access) & self._known, fd)


def enforce(ruleset: int) -> None:
    check_errno(libc.syscall(_RESTRICT_SELF, ruleset, 0), "Landlock")


def namespace_tier_rules(plan: Plan) -> Ruleset:
    """The rules for use inside the new root, where all that is mounted may be read."""
    lasting = [
        *_lasting_rights_to(DEVICES, _READ_WRITE_FILE),
        *_lasting_rights_to((OWN_TERMINAL,), TERMINAL),
        *_stream_rights(),
    ]
    own = _rights_to(["/"], _READ)
    for folder in plan.grants.write:
        own += _rights_to([folder], write_access(plan, folder))
    return Ruleset(plan, lasting, own)


def write_access(plan: Plan, folder: str) -> int:
    return WRITE & ~_CREATE if server_creates_in(plan, folder) else WRITE


def landlock_tier_rules(plan: Plan) -> Ruleset:
    """The rules for a worker that sees the machine's own file system."""
    # Landlock cannot exclude a file from a granted folder. So a folder that leads to the audit or
    # the store is granted entry by entry.
    listed = listed_folders(plan)
    entries = [entry for folder in listed for entry in entries_without_state(folder, plan)]
    system = tuple(path for path in (*plan.layout.runtime, *_MACHINE_INFO) if path not in listed)
    protected = (*plan.layout.protected, *plan.layout.state, *plan.layout.project)
    shared_memory_is_safe = not any(within_any(path, [SHARED_MEMORY]) for path in protected)
    lasting = [
        *_lasting_rights_to(system, _READ),
        *_lasting_rights_to(DEVICES, _READ_WRITE_FILE),
        *_lasting_rights_to((SHARED_MEMORY,) * shared_memory_is_safe, _SEMAPHORES),
        *_stream_rights(),
    ]
    own = [
        *_rights_to((path for path in (*plan.grants.read, *entries) if path not in listed), _READ),
        *_rights_to(listed, AccessFS.READ_DIR),
        *_rights_to(plan.grants.write, WRITE),
    ]
    return Ruleset(plan, lasting, own)


def _rights_to(paths: Iterable[str], access: int) -> list[_FileRights]:
    fds = (fd for fd in map(open_exact, paths) if fd is not None)
    return [(fd, access if os.path.isdir(fd) else access & _FILE_RIGHTS) for fd in fds]


# What every sandbox is given is opened once, and stays open.
_lasting_rights_to = functools.cache(_rights_to)


def _stream_rights() -> list[_FileRights]:
    """Lets a command reopen /dev/stdout and the like when they are files or a terminal."""
    return [
        (fd, AccessFS.WRITE_FILE | AccessFS.TRUNCATE if fd else AccessFS.READ_FILE)
        for fd in (0, 1, 2)
        if os.isatty(fd) or (stat.S_ISREG(os.fstat(fd).st_mode) and os.fstat(fd).st_nlink)
    ]
