"""Confines each worker that the fork server forks, to the files, hosts and limits in a `Plan`.

There are two tiers, and both use Landlock and seccomp. The namespace tier also gives a worker its
own mounts, process ids and loopback. The Landlock tier is for machines that do not allow that.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from .. import linux
from ..process_tree import ProcessTree, exists
from ..protocol import Job, Spec
from ..waiting import poller
from . import git, landlock, module_shadowing, mounts, namespaces, seccomp_loader
from .granted_files import TERMINALS
from .loopback import Loopbacks
from .plan import MAX_FILE
from .syscall_handler import SyscallHandler
from .temp_folder import TempFolder
from .view import Views

_PIPE_SIZE, _MAX_REFUSALS = 65536, 3


class _ServerSettings(NamedTuple):
    """What a fork server works out once for all its workers."""

    spec: Spec
    views: Views
    # The descriptors that a worker keeps, besides its channel.
    kept_fds: list[int]


def set_up_tier(
    spec: Spec, control: socket.socket, kept_fds: list[int]
) -> Callable[[Job, bytes], ConfinedProcess]:
    """Sets this server up for its tier. Returns what makes a worker from a job and a token."""
    assert spec.host
    if spec.host.tier == "landlock":
        linux.adopt_orphans()
        # The server changes a file's mode, owner or time on the tool's behalf (syscall_handler.py),
        # so it must not have more rights than an ordinary process of its user.
        linux.drop_capabilities()
        settings = _ServerSettings(spec, Views(spec, None), kept_fds)
        return lambda job, _: _InProcessGroup(settings, job)
    namespaces.isolate_server(control)
    mounts.follow_the_machine()
    _set_temp_folder(mounts.TEMP_FOLDER)
    loopbacks = Loopbacks(control)
    views = Views(spec, namespaces.open_own("mnt"))
    settings = _ServerSettings(spec, views, kept_fds)
    return lambda job, token: (_InNamespaces if job.lasts is None else _Keeper)(
        settings, job, loopbacks, token
    )


class ConfinedProcess(ProcessTree):
    """What both tiers share."""

    # The worker's private writable folders.
    _temporary: tuple[str, ...]

    def __init__(self, settings: _ServerSettings, job: Job) -> None:
        self._settings, self._job, self._plan = settings, job, job.plan
        # The modules that exist before the call, so that `release` can tell which the tool added.
        self._modules_before = module_shadowing.importable(job.plan)
        self._handler: SyscallHandler | None = None
        # A pipe of the reasons for refused names. A function's own exception gives them instead.
        self._refusals: tuple[int, ...] = ()
        # What `release` undoes, in reverse.
        self._undo: list[Callable[[], object]] = []

    def fork(self) -> bool:
        try:
            self._view = self._settings.views.take(self._job)
            self._undo.append(self._view.give_back)
            # Over this pair, the worker sends the server its seccomp filter's listener.
            self._server_end, self._worker_end = socket.socketpair()
            self._undo += (self._server_end.close, self._worker_end.close)
            if self._plan.grants.no_new_repositories and self._settings.spec.module is None:
                self._refusals = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
                self._undo += (partial(os.close, fd) for fd in self._refusals)
            self.pid = self._fork()
        except OSError:
            self.release()
            raise
        if self.pid:
            self._worker_end.close()
        return self.pid == 0

    def _fork(self) -> int:
        raise NotImplementedError

    def _confine(self, private: Iterable[tuple[int, int]], channel: int) -> None:
        """Takes away the worker's rights. This is the last step of `enter` in both tiers."""
        settings, plan = self._settings, self._plan
        with suppress(OSError):
            os.chdir(settings.spec.cwd)
        # The server may raise the default limit for a sanitizer (syscall_handler.py).
        is_firm = bool(plan.grants.memory) or plan.host.tier == "landlock"
        namespaces.lower_limit(resource.RLIMIT_DATA, plan.memory, for_good=is_firm)
        namespaces.lower_limit(resource.RLIMIT_FSIZE, MAX_FILE)
        namespaces.lower_limit(resource.RLIMIT_CORE, 0)
        if self._job.lasts is None:  # A keeper's workers drop them instead.
            linux.drop_capabilities()
        landlock.enforce(self._view.rules.build(private))
        listener = seccomp_loader.load(self._job.seccomp_filter, plan.host)
        socket.send_fds(self._worker_end, [b"+"], [listener])
        # An open descriptor would bypass Landlock.
        keepers_own = () if self._job.lasts is None else self._refusals[:1]
        linux.close_all_but((*settings.kept_fds, channel, *keepers_own))

    def take_refusals(self) -> list[str]:
        """Why names were refused, since this was last asked. A keeper may ask too."""
        with suppress(BlockingIOError):
            for fd in self._refusals[:1]:
                notes = os.fsdecode(os.read(fd, _PIPE_SIZE)).split("\0")[:-1]
                return [*dict.fromkeys(notes)][:_MAX_REFUSALS]
        return []

    def _tell(self, refusal: str) -> None:
        with suppress(BlockingIOError):
            for fd in self._refusals[1:]:
                os.write(fd, os.fsencode(refusal) + b"\0")

    def watched(self) -> Mapping[int, Callable[[], None]]:
        if self._handler:
            return {self._handler.listener: self._answer_syscall}
        return (
            {self._server_end.fileno(): self._receive_listener}
            if self._server_end.fileno() >= 0
            else {}
        )

    def _receive_listener(self) -> None:
        with self._server_end:
            for listener in socket.recv_fds(self._server_end, 1, 1)[1]:
                self._handler = SyscallHandler(
                    listener, self.pid, self._plan, self._temporary, self._tell
                )

    def _answer_syscall(self) -> None:
        """Checks for a waiting call first: a hang-up also wakes poll, and a read would block."""
        assert self._handler
        if any(events & select.POLLIN for _, events in poller([self._handler.listener]).poll(0)):
            self._handler.answer()

    def release(self) -> list[str]:
        """Cleans up. Returns a note on each refused name, and each module that shadows another."""
        refusals = self.take_refusals()
        while self._undo:
            self._undo.pop()()
        if self._handler:
            os.close(self._handler.listener)
        return refusals + module_shadowing.rename_new_shadowing(self._plan, self._modules_before)


class _InNamespaces(ConfinedProcess):
    """A worker in the namespace tier. No descendant can leave its PID namespace."""

    # Process 1 of that namespace. Killing it kills every process there.
    _init_pid = 0

    def __init__(
        self, settings: _ServerSettings, job: Job, loopbacks: Loopbacks, token: bytes
    ) -> None:
        super().__init__(settings, job)
        self._loopbacks, self._token = loopbacks, token

    def _fork(self) -> int:
        self._temporary = self._view.private.temporary
        self._loopback = self._loopbacks.take(self._plan.grants.ports)
        self._undo.append(lambda: self._loopbacks.give_back(self._loopback))
        return self._fork_into_namespace()

    def _fork_into_namespace(self) -> int:
        self._init = namespaces.Init()
        self._init_pid = self._init.pid
        try:
            return self._init.fork()
        except OSError:
            self.kill()
            os.waitpid(self._init_pid, 0)
            raise

    def enter(self, channel: int) -> int:
        plan = self._plan
        os.setsid()
        self._loopback.enter(plan.grants)
        self._view.enter()
        # A keeper's /proc hides nothing, so that no job can hide from the keeper.
        mounts.mount("proc", "/proc", "hidepid=ptraceable" if self._job.lasts is None else "")
        private = [
            (os.open(folder, os.O_PATH), landlock.write_access(plan, folder))
            for folder in self._temporary
        ]
        if self._view.private.has_terminals:
            private.append((os.open(TERMINALS, os.O_PATH), landlock.TERMINAL))
        namespaces.limit_processes(plan)
        linux.forbid_new_privileges()
        self._confine(private, channel)
        # 0 gives the application no process group to kill. The group's id is valid only inside the
        # namespace, and the namespace dies with the server anyway.
        return 0

    def watched(self) -> Mapping[int, Callable[[], None]]:
        return {**super().watched(), **self._loopbacks.watched(self._loopback, self._token)}

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._init_pid, signal.SIGKILL)

    def has_ended(self) -> bool:
        # SIGCHLD is ignored while another worker's `Init` is made. If this worker ends just then,
        # it leaves no exit status to wait for.
        return super().has_ended() or not exists(self.pid)

    def is_dead(self) -> bool:
        return not exists(self._init_pid)


class _Keeper(_InNamespaces):
    """The keeper of a lasting sandbox (keeper.py). As process 1, no job can signal it."""

    def _fork_into_namespace(self) -> int:
        self._init_pid = namespaces.fork_as_init()
        return self._init_pid


class _InProcessGroup(ConfinedProcess):
    """A worker in the Landlock tier. Seccomp keeps its descendants in its process group."""

    def _fork(self) -> int:
        self._temp_folder = TempFolder(self._plan.layout.temp_folder)
        self._undo.append(self._temp_folder.remove)
        self._temporary = (self._temp_folder.path,)
        self._private = [(self._temp_folder.fd, landlock.WRITE)]
        self._git_settings = git.settings(
            self._plan, self._settings.spec.git_identity, f"{self._temp_folder.path}.gitconfig"
        )
        for path, text in self._git_settings.items():
            fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            self._undo += (partial(os.close, fd), partial(_remove, path))
            os.write(fd, os.fsencode(text))
            self._private.append((fd, landlock.READ_FILE))
        return os.fork()

    def enter(self, channel: int) -> int:
        group = super().enter(channel)
        _set_temp_folder(self._temp_folder.path)
        for path in self._git_settings:
            git.use(path)
        self._confine(self._private, channel)
        return group


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _set_temp_folder(folder: str) -> None:
    os.environ["TMPDIR"] = folder
    # `tempfile` caches its folder, and the tool's module may have used it on import.
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = folder
    os.environ.setdefault("HOME", folder)
