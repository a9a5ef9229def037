"""Every fork server of one guard."""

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
from .client import search_path
from .crew import Crew
from .handle import NotStarted, Vanished
from .locate import NotImportable, Target, locate, pickled
from .sandbox.plan import Plan, Unenforceable
from .steps import Steps, adrive, drive
from .wire import Module, Spec

if TYPE_CHECKING:
    from .sandbox.planner import Planner

# Grants that hold `$names` differ from run to run, and each set has a server of its own.
MAX_SERVERS = 16
IDLE = 300.0


class Workers:
    """Safe to share between threads and tasks, and to use again after a fork."""

    def __init__(
        self, policy: Policy, protected: Protected, functions: Mapping[str, Callable[..., Any]]
    ) -> None:
        self._targets: dict[str, Target] = {}
        problems = []
        for name, function in functions.items():
            try:
                self._targets[name] = locate(function)
            except NotImportable as why:
                keys = ("tools", name, "isolation")
                problems.append(policy.source.problem(keys, why.message, why.remedy))
        self._planner: Planner | None = None
        if any(tool.isolation == "sandbox" for tool in policy.tools.values()):
            from .sandbox.planner import Planner

            modules = [target.module for target in self._targets.values()]
            self._planner = Planner(policy, protected, modules)
            problems += self._planner.problems(functions)
        if problems:
            raise PolicyError(problems)
        self._crews = _Crews()
        weakref.finalize(self, self._crews.close)

    def call(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
    ) -> Attempt:
        """The clock starts when a worker is ready. An interruption kills the tree, and goes on."""
        return drive(self._call(tool, args, kwargs, bind, timeout))

    async def acall(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
    ) -> Attempt:
        return await adrive(self._call(tool, args, kwargs, bind, timeout))

    def close(self) -> None:
        self._crews.close()

    def _call(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
    ) -> Steps[Attempt]:
        module, qualname = self._targets[tool.name]
        cwd = _working_directory()
        try:
            request = pickled((qualname, args, kwargs, cwd), module)
        except Exception as error:
            detail = f"its arguments cannot be sent to a worker: {failed(error).detail}"
            return Attempt("unstarted", detail=detail)
        for _ in range(3):
            try:
                crew = self._crew(tool, module, bind, cwd)
            except (Unenforceable, OSError, _Closed) as error:
                return Attempt("unstarted", detail=f"its worker could not start: {error}")
            try:
                return (yield from crew.call(request, timeout))
            except (NotStarted, OSError) as error:
                self._crews.retire(crew)
                crew.server.abandon()
                failure = crew.server.failure
                detail = str(NotStarted(failure) if failure else error)
                if failure or not isinstance(error, Vanished):
                    break
        return Attempt("unstarted", detail=detail)

    def _crew(self, tool: Tool, module: Module, bind: Mapping[str, Any], cwd: str) -> Crew:
        if tool.isolation != "sandbox":
            return self._crews.get(module, None, lambda: self._spec(module, os.environ, cwd))
        assert self._planner
        plan, env, files = self._planner.prepare(tool, bind)
        key = (module, plan.grants, tool.sandbox.env)
        return self._crews.get(key, (cwd, env, files), lambda: self._spec(module, env, cwd, plan))

    def _spec(
        self, module: Module, env: Mapping[str, str], cwd: str, plan: Plan | None = None
    ) -> Spec:
        spec = Spec(dict(env), module, cwd=cwd, path=search_path(), idle=IDLE, plan=plan)
        return self._planner.pinned(spec) if self._planner else spec


class _Closed(Exception):
    pass


class _Crews:
    def __init__(self) -> None:
        self._closed = False
        self._reset()
        _every.add(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        # The least recently used comes first.
        self._current: dict[Hashable, Crew] = {}
        self._retired: list[Crew] = []

    def get(self, key: Hashable, version: object, spec: Callable[[], Spec]) -> Crew:
        """The crew for `key`. It is replaced when `version` changes."""
        with self._lock:
            if self._closed:
                raise _Closed("the guard has been closed")
            crew = self._current.pop(key, None)
            if crew and crew.version != version:
                self.retire(crew)
                crew = None
            if crew is None:
                crew = Crew(spec(), version)
                if len(self._current) >= MAX_SERVERS:
                    self.retire(next(iter(self._current.values())))
            self._current[key] = crew
            return crew

    def retire(self, crew: Crew) -> None:
        with self._lock:
            self._current = {key: kept for key, kept in self._current.items() if kept is not crew}
            self._retired = [old for old in {*self._retired, crew} if not old.server.has_ended()]
        crew.retire()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            crews = [*self._current.values(), *self._retired]
            self._current, self._retired = {}, []
        for crew in crews:
            crew.kill()
        for crew in crews:
            crew.server.wait()

    def forget(self) -> None:
        """In a forked child, whose parent owns the servers."""
        for crew in (*self._current.values(), *self._retired):
            crew.server.has_ended()  # Or `subprocess` warns that it is still running.
        self._reset()


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"


def _forget_every() -> None:
    for crews in _every:
        crews.forget()


_every: weakref.WeakSet[_Crews] = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_every)
