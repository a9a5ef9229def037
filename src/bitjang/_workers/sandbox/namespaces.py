"""Creates the Linux namespaces of the namespace tier, for a fork server and for each worker."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import socket

from .. import linux
from ..linux import check_errno, libc
from .mounts import mount, restrict
from .plan import Plan

NEWNS, NEWIPC, NEWUSER, NEWPID, NEWNET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000

_CLONE_VM, _CLONE_FILES = 0x100, 0x400
# Once a namespace has passed this process id, the kernel never hands out a lower one.
_RESERVED_PIDS = 300
_STACK = 16384

_clone, _setns, _unshare = libc.clone, libc.setns, libc.unshare
_clone.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
_PAUSE = ctypes.cast(libc.pause, ctypes.c_void_p)


def enter_user_namespace() -> None:
    """Enters a new user namespace as the same user, which gives the right to make the others."""
    uid, gid = os.geteuid(), os.getegid()
    unshare(NEWUSER)
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{uid} {uid} 1")
    _write("/proc/self/gid_map", f"{gid} {gid} 1")


def unshare(kinds: int) -> None:
    check_errno(_unshare(kinds), "unshare")


def join(namespace: int, kind: int) -> None:
    check_errno(_setns(namespace, kind), "setns")


def open_own(name: str) -> int:
    """A descriptor for one of this process's namespaces, which lasts as long as it is open."""
    return os.open(f"/proc/self/ns/{name}", os.O_RDONLY)


def isolate_server(control: socket.socket) -> None:
    """Continues as the first process of a new PID namespace, so no worker outlives the server."""
    unshare(NEWNS | NEWIPC | NEWPID | NEWNET)
    if child := os.fork():
        control.close()
        os.waitpid(child, 0)
        os._exit(0)
    linux.die_with_parent()
    # The server names its workers by their ids in the new namespace.
    mount("proc", "/proc", "")


def fork_as_init() -> int:
    """`os.fork`, with the child as the first process of a new PID namespace."""
    unshare(NEWPID)
    return _fork_and_return()


class Init:
    """The first process of a worker's PID namespace. Killing it kills all the others.

    It only sleeps, so it shares the server's memory, which saves a second fork for every call. The
    worker can neither trace nor signal it.
    """

    def __init__(self) -> None:
        self._stack = ctypes.create_string_buffer(_STACK)
        top = (ctypes.addressof(self._stack) + _STACK) & ~15
        # The new process inherits SIG_IGN, so the kernel reaps the orphans that it adopts.
        handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        try:
            flags = _CLONE_VM | _CLONE_FILES | NEWPID | signal.SIGCHLD
            self.pid = check_errno(_clone(_PAUSE, top, flags, None), "clone")
        finally:
            signal.signal(signal.SIGCHLD, handler)

    def fork(self) -> int:
        """`os.fork`, with the child in this init's namespace."""
        _fork_into_namespace_of(self.pid)
        return _fork_and_return()


def limit_processes(plan: Plan) -> None:
    """Caps the processes of a worker that has mounted its own /proc."""
    if plan.processes and plan.host.counter == "rlimit":
        enter_user_namespace()  # Processes are counted for each user namespace.
        lower_limit(resource.RLIMIT_NPROC, plan.processes)
        return
    if plan.processes:
        # Root ignores the rlimit, so its processes are capped by leaving only so many free ids.
        _write("/proc/sys/kernel/ns_last_pid", str(_RESERVED_PIDS))
        _write("/proc/sys/kernel/pid_max", str(_RESERVED_PIDS + max(plan.processes - 1, 1)))
    restrict("/proc", writable=False)


def lower_limit(which: int, value: int, *, for_good: bool = True) -> None:
    hard = resource.getrlimit(which)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(which, (value, value if for_good else hard))


def _fork_and_return() -> int:
    """Forks, and has the parent's later children start in its own PID namespace again."""
    pid = -1
    try:
        pid = os.fork()
    finally:
        if pid:
            _fork_into_namespace_of(os.getpid())
    return pid


def _fork_into_namespace_of(pid: int) -> None:
    """Makes this process's future children start in the PID namespace of `pid`."""
    fd = os.pidfd_open(pid)
    try:
        join(fd, NEWPID)
    finally:
        os.close(fd)


def _write(file: str, text: str) -> None:
    fd = os.open(file, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)
