"""A confined worker and its descendants, in each of the two tiers."""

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
    """What a server works out once for all its workers."""

    plan: Plan
    cwd: str
    filter: Filter
    # The descriptors that a worker keeps, besides its channel.
    kept_fds: list[int]


def set_up_tier(
    plan: Plan, cwd: str, control: socket.socket, kept_fds: list[int]
) -> Callable[[], ProcessTree]:
    """Set this server up for the plan's tier. Returns what makes each worker's cell."""
    settings = _ServerSettings(plan, cwd, Filter(plan), kept_fds)
    if plan.host.tier == "landlock":
        linux.adopt_orphans()
        linux.drop_capabilities()  # The broker is to have no more rights than the tool's user.
        return partial(_InProcessGroup, settings, landlock.landlock_tier_rules(plan))
    namespaces.isolate_server(control)
    mounts.enter(plan, cwd)
    if plan.grants.hosts:
        namespaces.send_proxy_listener(control)
        proxy = f"http://127.0.0.1:{namespaces.PROXY_PORT}"
        os.environ.update(dict.fromkeys(_PROXY_VARIABLES, proxy))
    granted = (*plan.layout.runtime, *plan.grants.read, *plan.grants.write)
    covers_a_grant = any(within_any(path, [SHARED_MEMORY]) for path in granted)
    temporary = (mounts.TEMP_FOLDER,) if covers_a_grant else (mounts.TEMP_FOLDER, SHARED_MEMORY)
    _use_temporary(mounts.TEMP_FOLDER)
    return partial(
        _InNamespaces, settings, landlock.namespace_tier_rules(plan, temporary).build(), temporary
    )


class _ConfinedProcess(ProcessTree):
    def __init__(self, settings: _ServerSettings, temporary: tuple[str, ...]) -> None:
        self._settings = settings
        self._temporary = temporary
        self._importable = module_shadowing.importable(settings.plan)
        self._handler: SyscallHandler | None = None
        # The worker sends its filter's listener over this.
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
        """The steps that both tiers end with. From here on the worker cannot be trusted."""
        settings = self._settings
        with suppress(OSError):
            os.chdir(settings.cwd)
        namespaces.lower_limit(resource.RLIMIT_DATA, settings.plan.memory)
        namespaces.lower_limit(resource.RLIMIT_FSIZE, MAX_FILE)
        namespaces.lower_limit(resource.RLIMIT_CORE, 0)
        linux.drop_capabilities()
        landlock.enforce(ruleset)
        socket.send_fds(self._worker_end, [b"+"], [settings.filter.load()])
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
                self._handler = SyscallHandler(listener, self.pid, writable, plan.sealed)

    def _answer_syscall(self) -> None:
        """A listener also stirs when its last caller has gone, and reading it then would block."""
        assert self._handler
        if any(events & select.POLLIN for _, events in poller([self._handler.listener]).poll(0)):
            self._handler.answer()

    def release(self) -> list[str]:
        self._server_end.close()
        self._worker_end.close()
        if self._handler:
            os.close(self._handler.listener)
        return module_shadowing.rename_new_shadowing(self._settings.plan, self._importable)


class _InNamespaces(_ConfinedProcess):
    """Held together by a PID namespace."""

    def __init__(self, settings: _ServerSettings, ruleset: int, temporary: tuple[str, ...]) -> None:
        super().__init__(settings, temporary)
        self._ruleset = ruleset

    def _fork(self) -> int:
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
        return 0  # Its id means nothing outside, and the kernel kills it with the server.

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._init.pid, signal.SIGKILL)

    def has_ended(self) -> bool:
        # One that ends just as an init is made is reaped by the kernel, and leaves no status.
        return super().has_ended() or not exists(self.pid)

    def is_dead(self) -> bool:
        return not exists(self._init.pid)


class _InProcessGroup(_ConfinedProcess):
    """Held together by a process group that nothing in it can leave."""

    def __init__(self, settings: _ServerSettings, rules: landlock.Ruleset) -> None:
        self._temp_folder = TempFolder(settings.plan.layout.scratch)
        self._rules = rules
        super().__init__(settings, (self._temp_folder.path,))

    def enter(self, channel: int) -> int:
        group = super().enter(channel)
        _use_temporary(self._temp_folder.path)
        self._confine(self._rules.build(self._temp_folder.fd), channel)
        return group

    def release(self) -> list[str]:
        self._temp_folder.remove()
        return super().release()


def _use_temporary(folder: str) -> None:
    os.environ["TMPDIR"] = folder
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = folder
    os.environ.setdefault("HOME", folder)
