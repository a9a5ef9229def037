"""Confines each worker that the fork server forks, to the files, hosts and limits in a `Plan`.

There are two tiers, and both use Landlock and seccomp. The namespace tier also gives a worker its
own mounts and process ids. The Landlock tier is for machines that do not allow that.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from .. import linux
from ..paths import within_any
from ..process_tree import ProcessTree, exists
from ..waiting import poller
from . import landlock, module_shadowing, mounts, namespaces
from .granted_files import SHARED_MEMORY
from .plan import MAX_FILE, Plan
from .seccomp import Filter
from .syscall_handler import SyscallHandler
from .temp_folder import TempFolder

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


class _ServerSettings(NamedTuple):
    """What a fork server works out once for all its workers."""

    plan: Plan
    cwd: str
    filter: Filter
    # The descriptors that a worker keeps, besides its channel.
    kept_fds: list[int]


def set_up_tier(
    plan: Plan, cwd: str, control: socket.socket, kept_fds: list[int]
) -> Callable[[], ProcessTree]:
    """Sets this server up for the plan's tier. Returns a factory of confined workers."""
    settings = _ServerSettings(plan, cwd, Filter(plan), kept_fds)
    if plan.host.tier == "landlock":
        linux.adopt_orphans()
        # The server changes a file's mode, owner or time on the tool's behalf (syscall_handler.py),
        # so it must not have more rights than an ordinary process of its user.
        linux.drop_capabilities()
        return partial(_InProcessGroup, settings, landlock.landlock_tier_rules(plan))
    namespaces.isolate_server(control)
    mounts.enter(plan, cwd)
    if plan.grants.hosts:
        namespaces.send_proxy_listener(control)
        proxy = f"http://127.0.0.1:{namespaces.PROXY_PORT}"
        os.environ.update(dict.fromkeys(_PROXY_VARIABLES, proxy))
    granted = (*plan.layout.runtime, *plan.grants.read, *plan.grants.write)
    # Each worker gets an empty /dev/shm of its own, unless that would hide a granted path.
    would_hide_a_grant = any(within_any(path, [SHARED_MEMORY]) for path in granted)
    temporary = (mounts.TEMP_FOLDER,) if would_hide_a_grant else (mounts.TEMP_FOLDER, SHARED_MEMORY)
    _set_temp_folder(mounts.TEMP_FOLDER)
    return partial(
        _InNamespaces, settings, landlock.namespace_tier_rules(plan, temporary).build(), temporary
    )


class _ConfinedProcess(ProcessTree):
    """What both tiers share. `temporary` are the worker's private writable folders."""

    def __init__(self, settings: _ServerSettings, temporary: tuple[str, ...]) -> None:
        self._settings = settings
        self._temporary = temporary
        # The modules that exist before the call, so that `release` can tell which the tool added.
        self._modules_before = module_shadowing.importable(settings.plan)
        self._handler: SyscallHandler | None = None
        # Over this pair, the worker sends the server its seccomp filter's notification descriptor.
        self._server_end, self._worker_end = socket.socketpair()

    def fork(self) -> bool:
        try:
            self.pid = self._fork()
        except OSError:
            self.release()
            raise
        if self.pid:
            self._worker_end.close()
        return self.pid == 0

    def _fork(self) -> int:
        return os.fork()

    def _confine(self, ruleset: int, channel: int) -> None:
        """Takes away the worker's rights. This is the last step of `enter` in both tiers."""
        settings = self._settings
        with suppress(OSError):
            os.chdir(settings.cwd)
        namespaces.lower_limit(resource.RLIMIT_DATA, settings.plan.memory)
        namespaces.lower_limit(resource.RLIMIT_FSIZE, MAX_FILE)
        namespaces.lower_limit(resource.RLIMIT_CORE, 0)
        linux.drop_capabilities()
        landlock.enforce(ruleset)
        socket.send_fds(self._worker_end, [b"+"], [settings.filter.load()])
        # An open descriptor would bypass Landlock, so all but the kept ones are closed.
        last = -1
        for fd in sorted((*settings.kept_fds, channel)):
            if fd > last + 1:
                os.closerange(last + 1, fd)
            last = fd
        os.closerange(last + 1, 2**31 - 1)

    def watched(self) -> Mapping[int, Callable[[], None]]:
        if self._handler:
            return {self._handler.listener: self._answer_syscall}
        return (
            {self._server_end.fileno(): self._receive_listener}
            if self._server_end.fileno() >= 0
            else {}
        )

    def _receive_listener(self) -> None:
        plan = self._settings.plan
        with self._server_end:
            for listener in socket.recv_fds(self._server_end, 1, 1)[1]:
                writable = (*plan.grants.write, *self._temporary)
                self._handler = SyscallHandler(listener, self.pid, writable, plan.read_only)

    def _answer_syscall(self) -> None:
        """Checks for a waiting call first: a hang-up also wakes poll, and a read would block."""
        assert self._handler
        if any(events & select.POLLIN for _, events in poller([self._handler.listener]).poll(0)):
            self._handler.answer()

    def release(self) -> list[str]:
        """Cleans up. Returns a note on each module that the tool wrote to shadow another."""
        self._server_end.close()
        self._worker_end.close()
        if self._handler:
            os.close(self._handler.listener)
        return module_shadowing.rename_new_shadowing(self._settings.plan, self._modules_before)


class _InNamespaces(_ConfinedProcess):
    """A worker in the namespace tier. No descendant can leave its PID namespace."""

    def __init__(self, settings: _ServerSettings, ruleset: int, temporary: tuple[str, ...]) -> None:
        super().__init__(settings, temporary)
        self._ruleset = ruleset

    def _fork(self) -> int:
        # Process 1 of the worker's PID namespace. Killing it kills every process there.
        self._init = namespaces.Init()
        try:
            return self._init.fork()
        except OSError:
            os.kill(self._init.pid, signal.SIGKILL)
            os.waitpid(self._init.pid, 0)
            raise

    def enter(self, channel: int) -> int:
        os.setsid()
        namespaces.isolate_worker(self._settings.plan, self._temporary)
        self._confine(self._ruleset, channel)
        # 0 gives the application no process group to kill. The group's id is valid only inside the
        # namespace, and the namespace dies with the server anyway.
        return 0

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._init.pid, signal.SIGKILL)

    def has_ended(self) -> bool:
        # SIGCHLD is ignored while another worker's `Init` is made. If this worker ends just then,
        # it leaves no exit status to wait for.
        return super().has_ended() or not exists(self.pid)

    def is_dead(self) -> bool:
        return not exists(self._init.pid)


class _InProcessGroup(_ConfinedProcess):
    """A worker in the Landlock tier. Seccomp keeps its descendants in its process group."""

    def __init__(self, settings: _ServerSettings, rules: landlock.Ruleset) -> None:
        self._temp_folder = TempFolder(settings.plan.layout.temp_folder)
        self._rules = rules
        super().__init__(settings, (self._temp_folder.path,))

    def enter(self, channel: int) -> int:
        group = super().enter(channel)
        _set_temp_folder(self._temp_folder.path)
        self._confine(self._rules.build(self._temp_folder.fd), channel)
        return group

    def release(self) -> list[str]:
        self._temp_folder.remove()
        return super().release()


def _set_temp_folder(folder: str) -> None:
    os.environ["TMPDIR"] = folder
    # `tempfile` caches its folder, and the tool's module may have used it on import.
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = folder
    os.environ.setdefault("HOME", folder)
