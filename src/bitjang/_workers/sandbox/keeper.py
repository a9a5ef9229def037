"""The first process of a lasting sandbox: a fork server that is itself confined.

Every call descends from it, so all of them share one /tmp, one loopback and one Landlock domain,
and can see and signal each other's jobs. The keeper keeps the capabilities of its user namespace
and its workers drop them, so that no job can trace it or look into it.
"""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from .. import linux, protocol
from ..fork_server import ForkServer
from ..linux import NEWUTS
from ..process_tree import ProcessTree, WorkerMain
from . import module_shadowing, namespaces
from .plan import Host, Plan

_PTRACE_SEIZE, _PTRACE_INTERRUPT = 0x4206, 0x4207
_ptrace = linux.libc.ptrace
_ptrace.argtypes = (ctypes.c_long,) * 4


def keep(
    plan: Plan,
    idle: float,
    kept_fds: list[int],
    worker_main: WorkerMain,
    take_refusals: Callable[[], list[str]],
    channel: int,
    _: int,
) -> None:
    """Serves the requests that arrive on `channel`."""
    modules = module_shadowing.importable(plan)

    def rename_shadowing() -> list[str]:
        nonlocal modules
        notes = module_shadowing.rename_new_shadowing(plan, modules)
        modules = module_shadowing.importable(plan)
        return notes

    class Call(_MarkedTree):
        leaves_jobs = True

        def enter(self, channel: int) -> int:
            os.setsid()
            linux.close_all_but((*kept_fds, channel))
            linux.drop_capabilities()
            return 0

        def release(self) -> list[str]:
            return [*super().release(), *take_refusals(), *rename_shadowing()]

    def new_worker(job: bytes) -> tuple[ProcessTree, WorkerMain]:
        if job == protocol.FREEZE:
            return _MarkedTree(), partial(_freeze, plan.host)
        return Call(), worker_main

    ForkServer(socket.socket(fileno=channel), new_worker, idle).run()


class _MarkedTree(ProcessTree):
    """Its processes are told apart by a UTS namespace, which none of them can leave."""

    def fork(self) -> bool:
        namespaces.unshare(NEWUTS)
        self._namespace = namespaces.open_own("uts")
        try:
            return super().fork()
        except OSError:
            os.close(self._namespace)
            raise

    def kill(self) -> None:
        self.is_dead()

    def is_dead(self) -> bool:
        """Also kills what is left, since a process may have forked just before it was killed."""
        own, is_left, newest = os.fstat(self._namespace), False, _newest_id()
        for pid, thread in _threads():
            try:
                is_member = os.path.samestat(os.stat(f"/proc/{pid}/task/{thread}/ns/uts"), own)
            except OSError as error:
                # One that cannot be inspected might be this call's.
                is_member = error.errno not in (errno.ENOENT, errno.ESRCH) and _state(thread) != "Z"
            if is_member:
                is_left = True
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        return self.has_ended() and not is_left and _newest_id() == newest

    def release(self) -> list[str]:
        os.close(self._namespace)
        return []


def _freeze(host: Host, channel: int, _: int) -> None:
    """Holds every other process still until this one is killed.

    It traces them, since a process can undo SIGSTOP with a timer that sends it SIGCONT.
    """
    traced: set[int] = set()
    while True:
        newest, before = _newest_id(), set(_threads())
        is_still = [_hold(host, pid, thread, traced) for pid, thread in before]
        if all(is_still) and set(_threads()) == before and _newest_id() == newest:
            break
        time.sleep(0.0005)
    protocol.send_json(channel, "ready", 0)
    while True:
        signal.pause()


def _hold(host: Host, pid: int, thread: int, traced: set[int]) -> bool:
    """Stops one thread. Returns whether it is certain to do nothing more."""
    state = _state(thread)
    if state == "Z":
        return True
    if thread not in traced:
        if _ptrace(_PTRACE_SEIZE, thread, 0, 0) == 0:
            traced.add(thread)
            _ptrace(_PTRACE_INTERRUPT, thread, 0, 0)
        elif _state(thread) != "Z":  # A debugger has it, so it can only be killed.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return False
    return state == "t" or (state == "D" and _waits_for_its_child(host, thread))


def _waits_for_its_child(host: Host, thread: int) -> bool:
    """After vfork, a parent cannot be stopped until its frozen child has run a program."""
    with suppress(OSError), open(f"/proc/{thread}/syscall") as file:
        return file.read().split()[0] in (str(host.number_of(n)) for n in ("vfork", "clone"))
    return False


def _threads() -> Iterator[tuple[int, int]]:
    """The process id and thread id of every thread but the keeper's and the caller's."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if pid not in (1, os.getpid()):
            with suppress(FileNotFoundError, ProcessLookupError):
                yield from ((pid, int(thread)) for thread in os.listdir(f"/proc/{pid}/task"))


def _newest_id() -> bytes:
    """If this changes during a search, the search may have missed a new process."""
    with open("/proc/loadavg", "rb") as file:
        return file.read().split()[-1]


def _state(thread: int) -> str:
    """The kernel's letter for a thread's state. One that has ended counts as a zombie, Z."""
    try:
        with open(f"/proc/{thread}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1].decode().replace("X", "Z") or "Z"
    except (FileNotFoundError, ProcessLookupError):
        return "Z"
