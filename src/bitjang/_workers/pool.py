"""Routes each call of a `process` or `sandbox` tool to a group of workers that can run it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from .._base.attempt import Attempt, failed
from .._base.errors import PolicyError
from .._base.policy import Policy, Tool
from .._base.rule import Protected
from .locate import FunctionAddress, NotImportable, locate, pickled
from .protocol import Module, Spec
from .sandbox.plan import Plan, Unenforceable
from .server_handle import search_path
from .waiting import Waiting, run_blocking, run_on_loop
from .worker_group import WorkerGroup
from .worker_handle import NotStarted, WorkerDied

if TYPE_CHECKING:
    from .sandbox.planner import Planner

# Each set of sandbox grants needs its own fork server, and grants that use `$names` differ from run
# to run. Past this many servers, the least recently used one is retired.
MAX_SERVERS = 16
# An unused worker ends after this many seconds, and then so does its fork server.
IDLE = 300.0


class Workers:
    """All the workers of one guard. Threads and tasks may share it, and it survives a fork."""

    def __init__(
        self, policy: Policy, protected: Protected, functions: Mapping[str, Callable[..., Any]]
    ) -> None:
        self._addresses: dict[str, FunctionAddress] = {}
        problems = []
        for name, function in functions.items():
            try:
                self._addresses[name] = locate(function)
            except NotImportable as why:
                keys = ("tools", name, "isolation")
                problems.append(policy.source.problem(keys, why.message, why.remedy))
        self._planner: Planner | None = None
        if any(tool.isolation == "sandbox" for tool in policy.tools.values()):
            from .sandbox.planner import Planner

            modules = [address.module for address in self._addresses.values()]
            self._planner = Planner(policy, protected, modules)
            problems += self._planner.problems(functions)
        if problems:
            raise PolicyError(problems)
        self._groups = _Groups()
        weakref.finalize(self, self._groups.close)

    def call(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
    ) -> Attempt:
        """Runs `tool` in a worker. `timeout` counts from when the worker is ready.

        An interruption, such as Ctrl-C, kills the worker and its descendants and is then re-raised.
        """
        return run_blocking(self._call(tool, args, kwargs, bind, timeout))

    async def acall(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
    ) -> Attempt:
        return await run_on_loop(self._call(tool, args, kwargs, bind, timeout))

    def close(self) -> None:
        self._groups.close()

    def _call(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
    ) -> Waiting[Attempt]:
        module, qualname = self._addresses[tool.name]
        cwd = _working_directory()
        try:
            request = pickled((qualname, args, kwargs, cwd), module)
        except Exception as error:
            detail = f"its arguments cannot be sent to a worker: {failed(error).detail}"
            return Attempt("unstarted", detail=detail)
        # A worker that died before it read the call has run nothing, so another one is tried.
        for _ in range(3):
            try:
                group = self._group(tool, module, bind, cwd)
            except (Unenforceable, OSError, _Closed) as error:
                return Attempt("unstarted", detail=f"its worker could not start: {error}")
            try:
                return (yield from group.call(request, timeout))
            except (NotStarted, OSError) as error:
                self._groups.retire(group)
                group.server.abandon()
                failure = group.server.failure
                detail = str(NotStarted(failure) if failure else error)
                if failure or not isinstance(error, WorkerDied):
                    break
        return Attempt("unstarted", detail=detail)

    def _group(self, tool: Tool, module: Module, bind: Mapping[str, Any], cwd: str) -> WorkerGroup:
        if tool.isolation != "sandbox":
            return self._groups.get(module, None, lambda: self._spec(module, os.environ, cwd))
        assert self._planner
        plan, env, files = self._planner.prepare(tool, bind)
        key = (module, plan.grants, tool.sandbox.env)
        return self._groups.get(key, (cwd, env, files), lambda: self._spec(module, env, cwd, plan))

    def _spec(
        self, module: Module, env: Mapping[str, str], cwd: str, plan: Plan | None = None
    ) -> Spec:
        spec = Spec(dict(env), module, cwd=cwd, path=search_path(), idle=IDLE, plan=plan)
        return self._planner.pinned(spec) if self._planner else spec


class _Closed(Exception):
    pass


class _Groups:
    """The worker groups in use, and the retired ones that are still finishing their calls."""

    def __init__(self) -> None:
        self._closed = False
        self._reset()
        _all_groups.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        # The least recently used comes first.
        self._current: dict[Hashable, WorkerGroup] = {}
        self._retired: list[WorkerGroup] = []

    def get(self, key: Hashable, version: object, spec: Callable[[], Spec]) -> WorkerGroup:
        """Returns the group for `key`, replacing it if `version` has changed since it was made."""
        with self._lock:
            if self._closed:
                raise _Closed("the guard has been closed")
            group = self._current.pop(key, None)
            if group and group.version != version:
                self.retire(group)
                group = None
            if group is None:
                group = WorkerGroup(spec(), version)
                if len(self._current) >= MAX_SERVERS:
                    self.retire(next(iter(self._current.values())))
            self._current[key] = group
            return group

    def retire(self, group: WorkerGroup) -> None:
        with self._lock:
            self._current = {key: kept for key, kept in self._current.items() if kept is not group}
            self._retired = [old for old in {*self._retired, group} if not old.server.has_ended()]
        group.retire()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            groups = [*self._current.values(), *self._retired]
            self._current, self._retired = {}, []
        for group in groups:
            group.kill()
        for group in groups:
            group.server.wait()

    def forget(self) -> None:
        """Drops every group without ending it. For a forked child, whose parent owns them."""
        for group in (*self._current.values(), *self._retired):
            group.server.has_ended()  # Without this poll, `subprocess` warns of a running child.
        self._reset()


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"


def _forget_all_groups() -> None:
    for groups in _all_groups:
        groups.forget()


_all_groups: weakref.WeakSet[_Groups] = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_all_groups)
