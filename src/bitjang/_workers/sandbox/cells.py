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
from ..tree import Tree, exists
from . import landlock, namespaces, shadows, view
from .broker import Broker, changeable
from .files import SHARED_MEMORY
from .plan import MAX_FILE, Plan
from .scratch import Scratch
from .seccomp import Filter

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


class _Shared(NamedTuple):
    """What a server works out once for all its workers."""

    plan: Plan
    cwd: str
    filter: Filter
    # The descriptors that a worker keeps, besides its channel.
    kept: list[int]


def tier(plan: Plan, cwd: str, control: socket.socket, kept: list[int]) -> Callable[[], Tree]:
    """Set this server up for the plan's tier. Returns what makes each worker's cell."""
    shared = _Shared(plan, cwd, Filter(plan), kept)
    if plan.host.tier == "landlock":
        linux.adopt_orphans()
        linux.drop_capabilities()  # The broker is to have no more rights than the tool's user.
        return partial(_GroupCell, shared, landlock.host_rules(plan))
    namespaces.isolate_server(control)
    view.enter(plan, cwd)
    if plan.grants.hosts:
        namespaces.hand_over_listener(control)
        proxy = f"http://127.0.0.1:{namespaces.PROXY_PORT}"
        os.environ.update(dict.fromkeys(_PROXY_VARIABLES, proxy))
    granted = (*plan.layout.runtime, *plan.grants.read, *plan.grants.write)
    covers_a_grant = any(within_any(path, [SHARED_MEMORY]) for path in granted)
    temporary = (view.TEMPORARY,) if covers_a_grant else (view.TEMPORARY, SHARED_MEMORY)
    _use_temporary(view.TEMPORARY)
    return partial(_NamespaceCell, shared, landlock.view_rules(plan, temporary).build(), temporary)


class _Cell(Tree):
    def __init__(self, shared: _Shared, temporary: tuple[str, ...]) -> None:
        self._shared = shared
        self._temporary = temporary
        self._importable = shadows.importable(shared.plan)
        self._broker: Broker | None = None
        # The worker sends its filter's listener over this.
        self._near, self._far = socket.socketpair()

    def fork(self) -> bool:
        try:
            self.pid = self._fork()
        except OSError:
            self.release()
            raise
        if self.pid:
            self._far.close()
        return self.pid == 0

    def _fork(self) -> int:
        return os.fork()

    def _confine(self, ruleset: int, channel: int) -> None:
        """The steps that both tiers end with. From here on the worker cannot be trusted."""
        shared = self._shared
        with suppress(OSError):
            os.chdir(shared.cwd)
        namespaces.lower_limit(resource.RLIMIT_DATA, shared.plan.memory)
        namespaces.lower_limit(resource.RLIMIT_FSIZE, MAX_FILE)
        namespaces.lower_limit(resource.RLIMIT_CORE, 0)
        linux.drop_capabilities()
        landlock.enforce(ruleset)
        socket.send_fds(self._far, [b"+"], [shared.filter.load()])
        last = -1
        for fd in sorted((*shared.kept, channel)):
            if fd > last + 1:
                os.closerange(last + 1, fd)
            last = fd
        os.closerange(last + 1, 2**31 - 1)

    def watched(self) -> Mapping[int, Callable[[], None]]:
        if self._broker:
            return {self._broker.listener: self._attend}
        return {self._near.fileno(): self._meet_broker} if self._near.fileno() >= 0 else {}

    def _meet_broker(self) -> None:
        plan = self._shared.plan
        with self._near:
            for listener in socket.recv_fds(self._near, 1, 1)[1]:
                may_change = changeable((*plan.grants.write, *self._temporary), plan.sealed)
                self._broker = Broker(listener, self.pid, may_change)

    def _attend(self) -> None:
        """A listener also stirs when its last caller has gone, and reading it then would block."""
        assert self._broker
        poll = select.poll()
        poll.register(self._broker.listener, select.POLLIN)
        if any(events & select.POLLIN for _, events in poll.poll(0)):
            self._broker.answer()

    def release(self) -> list[str]:
        self._near.close()
        self._far.close()
        if self._broker:
            os.close(self._broker.listener)
        return shadows.sweep(self._shared.plan, self._importable)


class _NamespaceCell(_Cell):
    """Held together by a PID namespace."""

    def __init__(self, shared: _Shared, ruleset: int, temporary: tuple[str, ...]) -> None:
        super().__init__(shared, temporary)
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
        namespaces.isolate_worker(self._shared.plan, self._temporary)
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


class _GroupCell(_Cell):
    """Held together by a process group that nothing in it can leave."""

    def __init__(self, shared: _Shared, rules: landlock.Rules) -> None:
        self._scratch = Scratch(shared.plan.layout.scratch)
        self._rules = rules
        super().__init__(shared, (self._scratch.path,))

    def enter(self, channel: int) -> int:
        group = super().enter(channel)
        _use_temporary(self._scratch.path)
        self._confine(self._rules.build(self._scratch.fd), channel)
        return group

    def release(self) -> list[str]:
        self._scratch.remove()
        return super().release()


def _use_temporary(folder: str) -> None:
    os.environ["TMPDIR"] = folder
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = folder
    os.environ.setdefault("HOME", folder)
