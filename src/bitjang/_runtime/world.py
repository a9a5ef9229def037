"""Does the I/O that the calls of one delegation tree ask for."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from .._audit import Subject
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.errors import Unavailable
from .._base.policy import Tool
from .._base.rule import Context
from .._core.state import Halt, Place
from .._core.world import Observer
from . import driver, processes, telemetry
from .deadline import CALLER, Job, is_async
from .driver import BLOCKS, Request
from .ledger import Change, Ledger, ReadStops
from .resolve import resolve
from .services import Approver, Services

T = TypeVar("T")
_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0


class LiveWorld:
    """The core's `World`."""

    clock = staticmethod(time.monotonic)
    owner = staticmethod(processes.this_process)
    alive = staticmethod(processes.is_running)

    def __init__(self, services: Services, name: str | None) -> None:
        self.services = services
        self.policy = services.policy
        self.bindings = services.toolbox.bindings
        self.dry_run = services.dry_run
        self.approver: Approver | None = services.approver
        self.observer: Observer | None = telemetry.configured()
        self.values: dict[str, Any] = {}
        self.named = name is not None
        self._trail = services.control.trail
        self._ledger = Ledger(services.control.store, name, self._record_halt)
        # Whether a transaction may wait on I/O, or on another that does.
        self._slow = self.named or self._trail.remote

    def context(self, tool: Tool, place: Place) -> Context:
        services = self.services
        return Context(tool.effect, place.bind, services.toolbox.protected, resolve, services.home)

    def transact(
        self,
        change: Change,
        *,
        gate: bool = False,
        shared: bool = False,
        durable: bool = False,
        owed: bool = False,
        fresh: bool = False,
    ) -> Request:
        """With `fresh`, the kill switches are read now, however recently they were."""
        if shared:
            self._slow = True
        services, blocks = self.services, self._slow
        stops: ReadStops | None
        if fresh or (gate and time.monotonic() > services.stops[0]):
            stops, blocks = services.read_stops, blocks or services.store_is_remote
        else:
            stops = services.known_stops if gate else None
        return self._ledger.apply, BLOCKS if blocks else None, (change, stops, durable, owed)

    def subject(self, place: Place, call: Call, tool: Tool | None, args: Any) -> Subject:
        head = self._head(place)
        head["call"], head["tool"], head["call_id"] = processes.next_call(), call.tool, call.id
        if tool is None:
            head["effect"] = None
            return Subject(head, args)
        head["effect"] = tool.effect
        names, secret = self.services.audited(tool)
        bind = {name: place.bind[name] for name in names if name in place.bind} if names else None
        return Subject(head, args, bind, secret)

    def _head(self, place: Place) -> dict[str, Any]:
        head = {**self.services.control.head, "run": place.id, "agent": place.agent.name}
        if place.parent is not None:
            head["parent"] = place.parent.id
        return head

    def record(
        self, subject: Subject, event: str, fields: dict[str, Any], durable: bool
    ) -> Request:
        blocks = BLOCKS if durable or self._trail.remote else None
        return self._trail.write, blocks, (subject, event, fields, durable, event == "result")

    def note(self, place: Place, event: str, fields: dict[str, Any]) -> Request:
        """Records what has happened to a run. If the trail is down, the record is held."""
        return self._note, BLOCKS if self._trail.remote else None, (place, event, fields)

    def _note(self, place: Place, event: str, fields: dict[str, Any]) -> None:
        with suppress(Unavailable):
            self._trail.write(Subject(self._head(place)), event, fields, keep=True)

    def _record_halt(self, halt: Halt) -> None:
        # A reason can quote an argument, and only the call's own record knows how to mask that.
        reason = halt.reason if halt.cause in ("limit", "stop") else "see the call that was refused"
        self._note(halt.place, "halt", {"cause": halt.cause, "reason": reason})

    def invoke(
        self, binding: Binding, typed: dict[str, Any], place: Place, timeout: float
    ) -> Request:
        tool, function = binding.tool, binding.function
        if function is None:
            return _unstarted, None, ("no function was given for it",)
        try:
            args, kwargs = binding.signature.split(typed)
        except Exception as error:  # The factory of a hidden parameter's default.
            return _unstarted, None, (f"a default failed ({type(error).__name__})",)
        if tool.isolation == "thread":
            deadlines = self.services.deadlines
            job = Job(function, binding.is_async, args, kwargs, (self, place))
            return deadlines.call, deadlines.acall, (tool.name, job, timeout)
        workers = self.services.workers
        assert workers is not None
        return workers.call, workers.acall, (tool, args, kwargs, place.bind, timeout)

    def timed(self, name: str, function: Callable[..., Any], timeout: float, *args: Any) -> Request:
        """Runs a sync or async function as a `thread` tool is run, and gives an `Attempt`."""
        deadlines = self.services.deadlines
        job = Job(function, is_async(function), args, {}, CALLER.get())
        return deadlines.call, deadlines.acall, (name, job, timeout)

    def ask(self, approver: Callable[..., Any], *question: Any) -> Request:
        return self.timed("the approver", approver, self.policy.approval_expires, *question)

    def back_off(self, attempts: int) -> Request:
        longest = min(_FIRST_BACKOFF * 2 ** min(attempts - 1, 16), _LONGEST_BACKOFF)
        return time.sleep, asyncio.sleep, (random.uniform(longest / 2, longest),)

    def together(self, work: Sequence[Steps[T]]) -> Steps[list[T]]:
        return driver.together(work)


def _unstarted(why: str) -> Attempt:
    return Attempt("unstarted", detail=why)
