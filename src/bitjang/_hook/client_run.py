"""One session of a client, as one named run. It takes each event through the kernel."""

from __future__ import annotations

import json
import math
import shlex
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.attempt import Attempt
from .._base.binding import Steps
from .._base.errors import BitjangError
from .._base.outcome import Outcome, Refusal, Status, text_parts
from .._base.printable import printable
from .._base.ticket import Ticket
from .._base.values import digest
from .._output.ending import LOOP_WARNING
from .._runtime.asking import evidence_lines, question_of
from .._runtime.driver import blocking, drive
from .._runtime.hook_session import HookSession
from .._workers.paths import within_any
from .calls import call_for, need_plain_instructions
from .dialect import Dialect
from .events import Action, Event, Json, Origin, Verdict
from .lines import Line, Lines, NotStarted
from .unconfined import confined, sandboxed_shell, writable_folders

if TYPE_CHECKING:
    from .._workers import Workers

# The seconds that a line waits for a file tool's result, which may never come, and the reverse.
_FILE_TOOL_WAIT = 2.0
# A line that the file tools of other agents have held up for this long is not run.
_LONGEST_WAIT = 10.0
# Nobody approves what they were not shown, so a longer call is left `pending`.
_MAX_SHOWN = 10_000


class ClientAsks:
    """An approver that says yes for now. The client then asks its user before it runs the tool."""

    presumes = True

    def __init__(self, dialect: Dialect, shown: str) -> None:
        self.by = f"the user of {dialect.title}, if it ran"
        self._shown, self.question = shown, ""

    def __call__(self, agent: str, tool: str, args: dict[str, Any], reason: str) -> bool:
        lines = f"Bitjang: {question_of(reason)}", *evidence_lines(reason), self._shown
        self.question = "\n".join(lines)
        return True


class _FileTool(NamedTuple):
    """A call for which the sandbox's jobs stand still, so that none can swap a checked link."""

    thaw: Callable[[], None]
    # If the client may be asking its user about it, the agent whose call it is.
    asked_for: str | None


class ClientRun:
    def __init__(self, session: HookSession, dialect: Dialect, lines: Lines) -> None:
        self._session, self._dialect, self._lines = session, dialect, lines
        self.last_event = time.monotonic()
        # Those that ran its last line. A reload brings others.
        self._workers: Workers | None = None
        # It guards the four below. Each has calls by their key.
        self._changed = threading.Condition()
        # The file tools that the client may be running.
        self._frozen: dict[str, _FileTool] = {}
        # The tokens of the lines that were admitted and have not started, and those that have.
        self._waiting: dict[str, str] = {}
        self._running: set[str] = set()
        # Of those, the ones in a sandbox of their own. Only a lasting sandbox can be frozen.
        self._unfreezable: set[str] = set()

    def is_idle_since(self, moment: float) -> bool:
        return self.last_event < moment and not self._running

    def lines_may_write(self, path: str) -> bool:
        shell = sandboxed_shell(self._session.policy)
        return shell is not None and within_any(path, writable_folders(self._session, shell))

    def prompt(self, event: Event) -> Steps[None]:
        session, words = self._session, self._dialect.users_words(event)
        try:
            yield blocking(need_plain_instructions, session, self._dialect, ())
        except Refusal as refusal:
            raise BitjangError(refusal.reason) from None
        if words is None or (yield from session.model_wrote(words)):
            yield from session.add_prompt("", from_user=False)
        else:
            yield blocking(self._give_up, (yield from session.overdue(every=True)))
            yield from session.add_prompt(words)

    def before(self, event: Event, origin: Origin) -> Steps[Verdict]:
        action, key = self._dialect.action(event), _key(event)
        subject = digest(event.tool, event.input, event.folder)
        yield blocking(self._give_up, (yield from self._session.overdue(key, subject)), event)
        try:
            verdict = yield from self._admit(event, action, origin, key, subject)
        except BaseException:
            self._release(key)
            raise
        if verdict.kind == "deny":
            yield blocking(self._release, key)
        return verdict

    def after(self, event: Event) -> Steps[Json]:
        dialect, key = self._dialect, _key(event)
        if key in self._running or self._lines.is_stand_in(dialect.action(event)):
            return {}  # Its result is recorded when the line ends, which may be later.
        yield blocking(self._release, key)
        outcome = yield from self._session.report(key, dialect.attempt(event))
        if outcome is not None and not text_parts(outcome).shows_output:
            return dialect.withhold(event, self._explained(outcome))
        return dialect.note(event, warning) if (warning := _warning(outcome)) else {}

    def close(self) -> None:
        try:
            # First, or its jobs would thaw while the client may still be asking about a file tool.
            self._end_jobs()
            self._give_up(drive(self._session.overdue(every=True)))
        finally:
            drive(self._session.detach())

    def _admit(
        self, event: Event, action: Action, origin: Origin, key: str, subject: str
    ) -> Steps[Verdict]:
        session, snapshot = self._session, self._session.services.snapshot
        # Before the check, so that no job can swap a link between that and the tool.
        is_frozen = yield blocking(self._freeze, key, action.tool, event, origin)
        call, skipped = yield blocking(call_for, session, self._dialect, event, action, origin)
        if is_frozen and self._unfreezable and call.refusal is None:
            message = "a shell line is still running, and could swap this path for a link"
            remedy = "with `lifetime: run` in the shell's `sandbox`, its lines stand still instead"
            advice = "Wait for that line or end it, and then try again."
            call.refusal = Refusal(Status.ERROR, "unavailable", message, "", remedy, advice=advice)
        call.approver = asks = self._asker(event, origin)
        ticket = yield from session.begin(call)
        if isinstance(ticket, Outcome):
            return Verdict("deny", self._explained(ticket))
        try:
            # One policy may admit a line for its sandbox, and the next have none.
            if session.services.snapshot is not snapshot:
                raise NotStarted("the policy changed while it was checked; send it again")
            if is_frozen and key not in self._frozen:
                raise NotStarted("a shell line started while it was checked; send it again")
            if action.later_prompt:
                yield from session.expect_prompt(action.later_prompt)
            tool, line = snapshot.policy.tools.get(ticket.tool), None
            if tool is not None and tool.isolation == "sandbox":
                line = self._stand_in(key, ticket, event, action, origin)
            yield from session.keep(key, subject, ticket)
        except Exception as error:
            yield from session.finish(ticket, Attempt("unstarted", detail=str(error)))
            raise
        if asks is not None and asks.question:
            return Verdict("ask", asks.question, line, skipped)
        return Verdict("allow", "", line, skipped)

    def _asker(self, event: Event, origin: Origin) -> ClientAsks | None:
        if not self._dialect.can_ask(event, origin):
            return None
        shown = printable(f"In {event.folder}: {json.dumps(event.input, ensure_ascii=False)}")
        return ClientAsks(self._dialect, shown) if len(shown) <= _MAX_SHOWN else None

    def _stand_in(
        self, key: str, ticket: Ticket, event: Event, action: Action, origin: Origin
    ) -> str:
        """The command that the client runs in place of a sandboxed line."""
        text = action.args["command"]
        start = partial(self._start, key, event, action, origin)
        token, command = self._lines.offer(
            Line(start, partial(self._end, key), ticket.timeout), text
        )
        with self._changed:
            self._waiting[key] = token
        return command

    def _start(self, key: str, event: Event, action: Action, origin: Origin, **how: Any) -> Any:
        session = self._session
        with self._changed:
            self._waiting.pop(key, None)
            self._running.add(key)
            self._await_file_tools(event)
            tool, workers = sandboxed_shell(session.policy), session.services.snapshot.workers
            if tool is None or workers is None:
                raise NotStarted("the policy has changed; send the line again")
            if tool.sandbox.lifetime != "run":
                self._unfreezable.add(key)
        # The client may have waited long for its user.
        if (halt := drive(session.halt())) is not None:
            raise NotStarted(f"the run has been stopped: {halt[0]}")
        tool = confined(session, tool, origin)
        command = ["bash", "-c", action.args["command"]]
        self._end_jobs(unless_in=workers)
        self._workers = workers
        return workers.start_command(tool, session.identity, command, cwd=action.folder, **how)

    def _await_file_tools(self, line: Event) -> None:
        """An agent that starts a line is past its own file tools. Others may not be past theirs."""
        give_up = time.monotonic() + _LONGEST_WAIT
        while awaited := set(self._frozen):
            if time.monotonic() > give_up:
                raise NotStarted(
                    "a file tool of another agent has not ended, and may be waiting for the user; "
                    "send the line again later, or after the user's next message"
                )
            self._changed.wait_for(partial(awaited.isdisjoint, self._frozen), _FILE_TOOL_WAIT)
            for key in awaited - self._asked_about_beside(line):
                self._release(key)

    def _asked_about_beside(self, event: Event) -> set[str]:
        """The file tools of other agents, about which the client may still be asking its user."""
        others = self._frozen.items()
        return {key for key, each in others if each.asked_for not in (None, event.subagent)}

    def _end_jobs(self, unless_in: Workers | None = None) -> None:
        if (workers := self._workers) is not None and workers is not unless_in:
            workers.end_run(self._session.identity.id)

    def _end(self, key: str, attempt: Attempt) -> str:
        """Returns what the model is told after the line's own output."""
        try:
            outcome = drive(self._session.report(key, attempt))
        finally:
            with self._changed:
                self._running.discard(key)
                self._unfreezable.discard(key)
                self._changed.notify_all()
                self.last_event = time.monotonic()
        if outcome is None or text_parts(outcome).shows_output:
            return _warning(outcome)
        return self._explained(outcome)

    def _explained(self, outcome: Outcome) -> str:
        """The user reads this too, and has no other place to learn the rule or the request's id."""
        if outcome.status is Status.OK:
            return "Bitjang: this very call has run already, and is not run again."
        for_user, policy = outcome.reason, self._session.policy.path
        if outcome.status is Status.PENDING and policy:
            for_user = f"`bitjang approvals approve {shlex.quote(policy)} {outcome.approval_id}`"
        return f"Bitjang: {text_parts(outcome).note}\nFor the user: {for_user}"

    def _give_up(self, keys: list[str], next_call: Event | None = None) -> None:
        with self._changed:
            kept = self._running | (self._asked_about_beside(next_call) if next_call else set())
            keys = [key for key in keys if key not in kept]
            for key in keys:
                self._release(key)
        for key in keys:
            drive(self._session.report(key, Attempt("unreported")))

    def _freeze(self, key: str, tool: str, event: Event, origin: Origin) -> bool:
        """False if the tool takes no path, or the policy has no sandbox."""
        workers = self._session.services.snapshot.workers
        # The jobs from before a reload end in their own time, and could not be frozen.
        self._end_jobs(unless_in=workers)
        if workers is None or tool not in ("read", "write", *workers.tools_beside_jobs):
            return False
        with self._changed:
            self._release(key)
            self._changed.wait_for(lambda: not self._unfreezable, _FILE_TOOL_WAIT)
            thaw = workers.freeze(self._session.identity.id, math.inf).thaw
            may_ask = self._dialect.can_ask(event, origin)
            self._frozen[key] = _FileTool(thaw, event.subagent if may_ask else None)
        return True

    def _release(self, key: str) -> None:
        """Lets go of whatever is held for a call that will not run, or has run."""
        with self._changed:
            if file_tool := self._frozen.pop(key, None):
                file_tool.thaw()
            if token := self._waiting.pop(key, None):
                self._lines.withdraw(token)
            self._changed.notify_all()


def _key(event: Event) -> str:
    """The same for the events before and after a call. Gemini gives a call no id."""
    return digest(event.subagent, event.tool, event.call_id or [event.input, event.folder])


def _warning(outcome: Outcome | None) -> str:
    return LOOP_WARNING if outcome is not None and LOOP_WARNING in text_parts(outcome).note else ""
