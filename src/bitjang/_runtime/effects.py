"""Does the I/O that the kernel asks for, for one run under one snapshot of the policy."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from .._audit import Subject
from .._base.approval import Approval, Memo
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.errors import Unavailable
from .._base.identity import RunIdentity
from .._base.outcome import KeptValues, Refusal
from .._base.policy import Tool
from .._base.rule import Context
from .._base.store import KillSwitch
from .._base.ticket import Ticket
from .._base.validators import Proposal
from .._core.state import State
from .._output.secrets import Secrets
from . import driver, telemetry
from .call_log import CallLog
from .control import memo_in_record
from .deadline import CALLER, Job, is_async
from .driver import blocking, drive, waiting
from .resolve import leads_through_proc, resolve
from .secret_values import masked_fixed
from .services import Services
from .signals import Signal
from .sizes import is_small
from .snapshot import Snapshot
from .state import Applied, Change, StateKeeper

T = TypeVar("T")
_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0


def _no_function(*_: object) -> Attempt:
    return Attempt("unstarted", None, "no function was given for it")


class LiveEffects:
    """Implements the kernel's `Effects`."""

    clock = staticmethod(time.monotonic)
    new_signal = Signal
    compute = staticmethod(driver.by_size)
    together = staticmethod(driver.together)
    raise_if_cancelled = staticmethod(driver.raise_if_cancelled)

    def __init__(
        self,
        services: Services,
        snapshot: Snapshot,
        keeper: StateKeeper,
        values: KeptValues,
        run: RunIdentity,
    ) -> None:
        self.services, self.snapshot, self.policy = services, snapshot, snapshot.policy
        self.keeper, self.values, self.run = keeper, values, run
        self.dry_run = services.dry_run or snapshot.policy.staging
        self.approver: Callable[..., Any] | None = services.approver
        self.telemetry = telemetry.configured()
        self._secrets: Secrets | None = None

    def for_run(self, run: RunIdentity, snapshot: Snapshot | None = None) -> LiveEffects:
        """The same for another run of the tree, or under another snapshot of the policy."""
        return LiveEffects(self.services, snapshot or self.snapshot, self.keeper, self.values, run)

    def transact(
        self,
        change: Callable[[State], T],
        *,
        kill_switch: bool = False,
        shared: bool = False,
        durable: bool = False,
        reads: object = None,
        retry_if_store_down: bool = False,
        fresh: bool = False,
    ) -> Steps[T]:
        """With `fresh`, the kill switches are read now, however recently they were."""
        own, applied = (change, self.run, self.values), None
        switches = self.services.resources.recent_kill_switches() if kill_switch else None
        stale = fresh or (kill_switch and switches is None)
        if not (stale or shared) and (reads is None or is_small(reads)):
            applied = self.keeper.apply_if_quick(own, switches)
        if applied is None:
            try:
                applied = yield blocking(self._apply, own, switches, stale, durable)
            except Unavailable:
                if retry_if_store_down:
                    self.save_later(change)
                raise
        assert applied is not None
        result: T
        result, halts = applied
        for run, reason, cause, is_pause in halts:
            yield from self.end_sandboxes(run)
            # A reason can quote an argument, and only the call's own record knows how to mask that.
            reason = reason if cause in ("limit", "stop") else "see the call that was refused"
            yield from self.note(
                run, "pause" if is_pause else "halt", {"cause": cause, "reason": reason}
            )
        if isinstance(result, Refusal):
            if result.cause == "halted":  # Another process may have halted it.
                yield from self.end_sandboxes(self.run)
            raise result
        return result

    def _apply(
        self, change: Change, switches: Mapping[str, KillSwitch] | None, stale: bool, durable: bool
    ) -> Applied:
        resources = self.services.resources
        switches = resources.read_kill_switches() if stale else switches
        applied = self.keeper.apply(resources.control.store, change, switches, durable)
        if self.keeper.needs_upkeep:
            resources.upkeep.watch(self.keeper, self._keep_up)
        return applied

    def save_later(self, change: Callable[[State], Any]) -> None:
        self.keeper.keep((change, self.run, self.values))
        self.services.resources.upkeep.watch(self.keeper, self._keep_up)

    def _keep_up(self) -> None:
        with suppress(Refusal):
            drive(self.transact(lambda state: None))

    def save(self, change: Callable[[State], Any]) -> Steps[None]:
        with suppress(Refusal, Unavailable):
            yield from self.transact(change, retry_if_store_down=True)

    def open_log(self, call: Call, tool: Tool | None, ticket: Ticket | None = None) -> CallLog:
        return CallLog(self, call, tool, ticket)

    def head(self, run: RunIdentity) -> dict[str, Any]:
        """The fields that every audit record of `run` begins with."""
        head = {**self.snapshot.audit_head, "run": run.id, "agent": run.agent.name}
        if run.parent is not None:
            head["parent"] = run.parent.id
        if run.labels:
            head["labels"] = run.labels
        return head

    def write(
        self, subject: Subject, event: str, fields: dict[str, Any], durable: bool = False
    ) -> Steps[None]:
        """Adds a record. One that tells of what has happened is held if it cannot be written."""
        trail, keep = self.services.resources.control.trail, event != "intent"
        if durable or not trail.write_if_quick(subject, event, fields, keep):
            yield blocking(trail.write, subject, event, fields, durable, keep)

    def note(self, run: RunIdentity, event: str, fields: dict[str, Any]) -> Steps[None]:
        """Records what has happened to a run, now or once the trail is back."""
        with suppress(Unavailable):
            yield from self.write(Subject(self.head(run)), event, fields)

    def binding(self, tool: str) -> Binding:
        return self.snapshot.binding(tool)

    def context(self, tool: Tool) -> Context:
        services = self.services
        protected = services.protected(self.snapshot)
        run, home = self.run, services.resources.home
        return Context(
            tool.effect, run.bind, protected, resolve, leads_through_proc, home, run.provided
        )

    def secrets(self) -> Secrets:
        if self._secrets is None:
            self._secrets = self.snapshot.secret_names.secrets(self.run.bind, self.run.provided)
        return self._secrets

    def shown_args(self, tool: Tool, values: dict[str, Any]) -> dict[str, Any]:
        secrets = self.secrets()
        shown: dict[str, Any] = masked_fixed(tool.args, values, secrets) if secrets else values
        return shown

    def invocation(self, binding: Binding, typed: dict[str, Any], timeout: float) -> driver.Request:
        """The request that runs a tool, and gives an `Attempt`."""
        tool, function = binding.tool, binding.function
        if binding.attempt is not None:
            return waiting(_no_function, binding.attempt, typed, timeout)
        if function is None:
            return blocking(_no_function)
        try:
            args, kwargs = binding.signature.split(typed)
        except Exception as error:  # The factory of a hidden parameter's default has failed.
            return blocking(
                Attempt, "unstarted", None, f"a default failed ({type(error).__name__})"
            )
        if tool.isolation == "thread":
            deadlines = self.services.resources.deadlines
            job = Job(function, binding.is_async, args, kwargs, self)
            return deadlines.call, deadlines.acall, (tool.name, job, timeout)
        workers = self.snapshot.workers
        assert workers is not None
        return workers.call, workers.acall, (tool, args, kwargs, self.run.bind, timeout, self.run)

    def swaps_possible(self, tool: Tool) -> bool:
        workers = self.snapshot.workers
        return workers is not None and tool.name in workers.tools_beside_jobs

    def with_jobs_frozen(self, seconds: float, work: Steps[T]) -> Steps[T]:
        assert self.snapshot.workers is not None
        # The tool's timeout starts only once its worker has.
        frozen = yield blocking(self.snapshot.workers.freeze, self.run.root.id, seconds + 60)
        try:
            result = yield from work
        except BaseException:
            frozen.thaw()
            raise
        yield blocking(frozen.thaw)
        return result

    def end_sandboxes(self, run: RunIdentity) -> Steps[None]:
        """Ends the lasting sandboxes of `run` and its descendants."""
        workers = self.services.snapshot.workers
        if workers is not None and workers.has_sandbox(run.id):
            yield blocking(workers.end_run, run.id)

    def timed(
        self, name: str, function: Callable[..., Any], timeout: float, *args: Any
    ) -> Steps[Attempt]:
        """Runs a sync or async function with a deadline, as a `thread` tool is run."""
        deadlines = self.services.resources.deadlines
        job = Job(function, is_async(function), args, {}, CALLER.get())
        attempt: Attempt = yield waiting(deadlines.call, deadlines.acall, name, job, timeout)
        return attempt

    def ask(self, approver: Callable[..., Any], *question: Any) -> Steps[Attempt]:
        return self.timed("the approver", approver, self.policy.approval_expires, *question)

    def validate(self, tool: Tool, proposal: Proposal) -> Steps[Attempt]:
        validator = self.snapshot.toolbox.validators[tool.name]
        return self.timed(f"the validator of {tool.name}", validator, tool.timeout, proposal)

    def announce(self, request: Approval) -> None:
        self.services.resources.announcer.announce(request, self.policy, self.services.on_pending)

    def remember(self, memo: Memo, tool: str, by: str) -> Steps[None]:
        run, subject = self.run, Subject(self.head(self.run) | {"tool": tool})
        fields = {"id": None, "decision": "approved", "by": by, "remembered": memo_in_record(memo)}
        yield blocking(self.services.control.trail.write, subject, "approval", fields, True)
        yield from self.transact(
            lambda state: state.shared.remember(memo, by, run.labels), shared=True, durable=True
        )

    def sleep(self, seconds: float) -> Steps[None]:
        yield waiting(time.sleep, asyncio.sleep, seconds)

    def back_off(self, attempts: int) -> Steps[None]:
        longest = min(_FIRST_BACKOFF * 2 ** min(attempts - 1, 16), _LONGEST_BACKOFF)
        return self.sleep(random.uniform(longest / 2, longest))
