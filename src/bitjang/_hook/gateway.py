"""Answers the events of one policy's clients. Whatever goes wrong, the answer is a refusal."""

from __future__ import annotations

import getpass
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .._base.binding import Steps
from .._base.errors import BitjangError, PolicyError
from .._base.policy import Keys, Policy
from .._base.printable import printable
from .._runtime.driver import blocking, drive
from .._runtime.hook_session import HookSession
from .._runtime.services import Services
from .client_run import ClientRun
from .dialect import Dialect
from .events import Event, Json, Origin, Verdict
from .lines import Lines

# A session that has had no event for this many seconds is let go. Its run stays in the store.
IDLE = 1_800.0
_TAINT = "files (which the client reads with no hook)"


class RunSettings(NamedTuple):
    """What an application says of a session's run, as it would to `Guard.start`."""

    bind: Mapping[str, Any] | None = None
    id: str | None = None
    provide: Mapping[str, Any] | None = None
    rebind: bool = False


class Gateway:
    """Safe to share between threads. `lines` runs the sandboxed shell lines that it admits."""

    def __init__(
        self,
        services: Services,
        agent: str,
        lines: Lines,
        settings: Callable[[Json], RunSettings] = lambda payload: RunSettings(),
    ) -> None:
        need_usable(services.policy, agent)
        self.services, self._agent, self._lines, self._settings = services, agent, lines, settings
        self._runs: dict[str, ClientRun] = {}
        self._lock = threading.Lock()

    def answer(self, dialect: Dialect, event: Event, origin: Origin) -> Steps[Json]:
        """A failure is raised only where there is no call to refuse, as for a prompt."""
        try:
            run: ClientRun = yield blocking(self._run_for, dialect, event, origin)
            if event.kind == "before":
                return dialect.verdict(event, (yield from run.before(event, origin)))
            if event.kind == "after":
                return (yield from run.after(event))
            if event.kind == "prompt":
                yield from run.prompt(event)
            else:
                yield blocking(self._close, lambda each: each is run)
            return {}
        except Exception as error:
            if event.kind == "before":
                return dialect.verdict(event, Verdict("deny", failure(error)))
            if event.kind == "after":
                return dialect.withhold(event, failure(error, "record this result"))
            raise

    def close_idle(self) -> None:
        self._close(lambda run: run.is_idle_since(time.monotonic() - IDLE))

    def close(self) -> None:
        self._close(lambda run: True)

    @property
    def has_runs(self) -> bool:
        return bool(self._runs)

    def lines_may_write(self, path: str) -> bool:
        with self._lock:
            return any(run.lines_may_write(path) for run in self._runs.values())

    def _close(self, chosen: Callable[[ClientRun], bool]) -> None:
        with self._lock:
            for name in [name for name, run in self._runs.items() if chosen(run)]:
                with suppress(BitjangError):
                    self._runs.pop(name).close()

    def _run_for(self, dialect: Dialect, event: Event, origin: Origin) -> ClientRun:
        name = f"{dialect.name}-{event.session}"
        with self._lock:
            if (run := self._runs.get(name)) is None:
                given = self._settings(event.payload)
                workspace = os.path.realpath(dialect.workspace(origin))
                bind = {"workspace": workspace, "user": _user(), **(given.bind or {})}
                starting = HookSession.start(
                    self.services,
                    self._agent,
                    bind=bind,
                    id=given.id or name,
                    tainted_by=_TAINT,
                    uncapped=True,
                    provide=given.provide,
                    # A session can be taken up again in another folder.
                    rebind=given.rebind or not (given.id or given.bind),
                )
                session = drive(starting)
                drive(session.inherit_from_caller())
                assert isinstance(session, HookSession)
                run = self._runs[name] = ClientRun(session, dialect, self._lines)
            run.last_event = time.monotonic()
            return run


def need_usable(policy: Policy, agent: str) -> None:
    """Raises `PolicyError` if a hook cannot hold this agent to what the policy says."""
    if problems := [policy.source.problem(*each) for each in _unenforceable(policy, agent)]:
        raise PolicyError(problems)


def _unenforceable(policy: Policy, name: str) -> Iterator[tuple[Keys, str, str]]:
    if (agent := policy.agents.get(name)) is None:
        remedy = f"There are: {', '.join(policy.agents) or 'none'}."
        yield ("agents",), f"there is no agent called {name!r}", remedy
        return
    if agent.limits.tokens is not None or agent.limits.cost is not None:
        message = "a hook is not told of a model's tokens, so it cannot limit them or their cost"
        yield ("agents", name, "limits"), message, "Limit `calls` instead."
    for tool in map(policy.tools.__getitem__, agent.tools):
        if tool.isolation != "thread" and (tool.name, tool.isolation) != ("shell", "sandbox"):
            message = "the client runs this tool itself, so a hook cannot isolate it"
            remedy = "Only `shell` can be isolated, with `isolation: sandbox`."
            yield ("tools", tool.name, "isolation"), message, remedy
        for path, argument in tool.arguments():
            if argument.fixed is not None:
                message = "the client runs this tool itself, so a hook cannot fill in an argument"
                yield (
                    tool.keys_of(path),
                    message,
                    "Check it instead, as with `text: {one_of: [...]}`.",
                )


def failure(error: BaseException, what: str = "check this") -> str:
    cause = str(error) if isinstance(error, BitjangError) else f"{type(error).__name__}: {error}"
    return printable(f"Bitjang could not {what}: {cause[:4_000]}", lines=True)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())
