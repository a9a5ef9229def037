"""Routes each call of a `process` or `sandbox` tool to a group of workers that can run it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.attempt import Attempt, failed
from .._base.errors import PolicyError
from .._base.identity import RunIdentity
from .._base.policy import Policy, Tool
from .._base.rule import Protected
from .command import Command, start_in
from .lasting import Frozen, LastingSandboxes
from .locate import FunctionAddress, NotImportable, locate, pickled
from .protocol import CommandLine, Module, Spec
from .sandbox.plan import Plan, Unenforceable
from .server_handle import Order, search_path
from .server_process import LaunchError
from .waiting import Waiting, run_blocking, run_on_loop
from .worker_group import WorkerGroup
from .worker_handle import JobRefused, NotStarted, WorkerDied, WorkerHandle

if TYPE_CHECKING:
    from .sandbox.planner import Planner

T = TypeVar("T")

# Each module of tools needs its own fork server, for each set of variables that it is given. Past
# this many servers, the least recently used one is retired.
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
            problems += self._planner.problems(
                {*functions, *(name for agent in policy.agents.values() for name in agent.tools)}
            )
        if problems:
            raise PolicyError(problems)
        tools = policy.tools.values()
        lasting = {tool.name for tool in tools if tool.sandbox.lifetime == "run"}
        # These take paths, and run outside a lasting sandbox whose jobs could swap a checked link.
        self.tools_beside_jobs = frozenset(
            tool.name
            for tool in tools
            if lasting and any(rule.kind == "path" for rule in tool.rules())
            if tool.name not in lasting
        )
        self._groups, self._lasting = _Groups(), LastingSandboxes()
        self._finalizer = weakref.finalize(self, _close, self._lasting, self._groups)

    def call(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
        run: RunIdentity | None = None,
    ) -> Attempt:
        """Runs `tool` in a worker. `timeout` counts from when the worker is ready.

        An interruption, such as Ctrl-C, kills the worker and its descendants and is then re-raised.
        """
        return run_blocking(self._call(tool, args, kwargs, bind, timeout, run))

    async def acall(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
        run: RunIdentity | None = None,
    ) -> Attempt:
        return await run_on_loop(self._call(tool, args, kwargs, bind, timeout, run))

    def check(self, tool: Tool) -> None:
        """Raises PolicyError if this host cannot give `tool` its sandbox."""
        if self._planner and (problems := self._planner.problems([tool.name])):
            raise PolicyError(problems)

    def start_command(
        self,
        tool: Tool,
        run: RunIdentity,
        words: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        streams: Sequence[int],
    ) -> Command:
        """Starts a program in `tool`'s sandbox. Raises LaunchError if it did not start.

        `env` is the caller's whole environment, of which the sandbox gets what the policy lists.
        `streams` are the standard input, output and error. They stay the caller's to close.
        """
        planner = self._planner
        if planner is None or tool.isolation != "sandbox":
            raise LaunchError(f"{tool.name} has no sandbox. Add `isolation: sandbox`.")

        def start(group: WorkerGroup, plan: Plan | None, _: Hashable) -> Waiting[Command]:
            assert plan
            line = CommandLine(tuple(words), cwd, planner.command_environment(tool, plan, env))
            worker: WorkerHandle
            if tool.sandbox.lifetime == "run":
                worker = yield from self._lasting.worker(run, tool, group, plan)
            else:
                worker = yield from group.server.request_worker(Order.of(plan))
            group.adopt(worker)
            return (yield from start_in(worker, line, streams))

        try:
            return run_blocking(self._with_group(tool, None, run.bind, _working_directory(), start))
        except NotStarted as error:
            raise LaunchError(f"{words[0]} could not start in the sandbox: {error.cause}") from None

    def has_sandbox(self, run_id: str) -> bool:
        """Whether this run, or a descendant, has a lasting sandbox. This never blocks."""
        return self._lasting.has(run_id)

    def end_run(self, run_id: str) -> None:
        """Ends the lasting sandboxes of a run and its descendants, and waits for that."""
        self._lasting.end(run_id)

    def freeze(self, run_id: str, seconds: float) -> Frozen:
        """Holds still the jobs of a run and its descendants, for at most `seconds`.

        A sandbox that cannot be frozen is ended. New calls in a lasting sandbox wait for the thaw.
        """
        return self._lasting.freeze(run_id, seconds)

    def close(self) -> None:
        self._finalizer()

    def _call(
        self,
        tool: Tool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        bind: Mapping[str, Any],
        timeout: float,
        run: RunIdentity | None,
    ) -> Waiting[Attempt]:
        module, qualname = self._addresses[tool.name]
        cwd = _working_directory()
        try:
            request = pickled((qualname, args, kwargs, cwd), module)
        except Exception as error:
            detail = f"its arguments cannot be sent to a worker: {failed(error).detail}"
            return Attempt("unstarted", detail=detail)

        def call(group: WorkerGroup, plan: Plan | None, files: Hashable) -> Waiting[Attempt]:
            if plan and run and tool.sandbox.lifetime == "run":
                return self._lasting.call(run, tool, group, plan, request, timeout)
            return group.call(request, timeout, plan, files)

        try:
            return (yield from self._with_group(tool, module, bind, cwd, call))
        except NotStarted as error:
            return Attempt("unstarted", detail=str(error))

    def _with_group(
        self,
        tool: Tool,
        module: Module | None,
        bind: Mapping[str, Any],
        cwd: str,
        work: Callable[[WorkerGroup, Plan | None, Hashable], Waiting[T]],
    ) -> Waiting[T]:
        """Gives `work` the tool's group, plan and fingerprint. Raises NotStarted."""
        # A worker that died before it read the call has run nothing, so another one is tried.
        for _ in range(3):
            try:
                group, plan, files = self._group(tool, module, bind, cwd)
            except (Unenforceable, OSError, _Closed) as error:
                raise NotStarted(str(error)) from None
            try:
                return (yield from work(group, plan, files))
            except JobRefused:
                raise
            except (NotStarted, OSError) as error:
                self._groups.retire(group)
                group.server.abandon()
                if failure := group.server.process.failure:
                    raise NotStarted(failure) from None
                last = error if isinstance(error, NotStarted) else NotStarted(str(error))
                if not isinstance(error, WorkerDied):
                    break
        raise last

    def _group(
        self, tool: Tool, module: Module | None, bind: Mapping[str, Any], cwd: str
    ) -> tuple[WorkerGroup, Plan | None, Hashable]:
        if tool.isolation != "sandbox":
            spec = partial(self._spec, module, os.environ, cwd, None)
            return self._groups.get(module, None, spec), None, None
        assert self._planner
        plan, env, files = self._planner.prepare(tool, bind, is_command=module is None)
        # A server imports nothing from its first plan's writable folders. Other plans can share it
        # only if no code lies in theirs.
        holds_code = plan.writable_imports or any(
            path in plan.layout.protected for path in plan.read_only
        )
        key = (module, tuple(env), plan.host, plan.grants.write if holds_code else ())
        spec = partial(self._spec, module, env, cwd, plan)
        return self._groups.get(key, (cwd, env), spec), plan, files

    def _spec(
        self, module: Module | None, env: Mapping[str, str], cwd: str, plan: Plan | None
    ) -> Spec:
        spec = Spec(dict(env), module, cwd=cwd, path=search_path(), idle=IDLE)
        return self._planner.complete(spec, plan) if self._planner else spec


def _close(lasting: LastingSandboxes, groups: _Groups) -> None:
    groups.close()
    lasting.end(None)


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
            retired = {*self._retired, group}
            self._retired = [old for old in retired if not old.server.process.has_ended()]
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
            # Without this poll, `subprocess` warns of a running child.
            group.server.process.has_ended()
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
