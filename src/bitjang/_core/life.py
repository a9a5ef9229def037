"""The life of a call, written once for the sync and the async driver.

check -> admit (asking a person if need be) -> record the intent -> invoke -> settle -> record
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from .._arguments.checking import Checked, carry_over, check_arguments
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.errors import Unavailable
from .._base.outcome import NOT_KEPT, Decision, Outcome, Ran, Refusal, Status, Verdict, quoted
from .._base.policy import Tool
from .._base.values import as_sent
from .._output import ending
from .._output.ending import Ending
from . import admission, budgets, consent, loops, provenance, writes
from .admission import Consent, Question, Ticket
from .state import Place, Tree
from .world import Forestalled, Request, World

# An approval can be outdated by the time that it is spent; after this many, give up.
_QUESTIONS = range(3)
_MAX_KEPT_VALUES = 1_000


class Life:
    """One call. Its arguments are checked on creation, and `live` takes it to its one outcome."""

    __slots__ = (
        *("binding", "call", "checked", "closed", "fields", "place", "ran", "refusal"),
        *("span", "started", "subject", "ticket", "tool", "world"),
    )

    def __init__(self, world: World, place: Place, call: Call) -> None:
        if call.id is not None and type(call.id) is not str:
            call = replace(call, id=str(call.id))
        self.world, self.place, self.call = world, place, call
        self.started = world.clock()
        self.binding: Binding | None = None
        self.tool: Tool | None = None
        self.ticket: Ticket | None = None
        self.subject: Any = None
        self.span: Any = None
        # What is true of the tool if the call is cut off now.
        self.ran: Ran = "no"
        self.closed = False
        # For the result record.
        self.fields: dict[str, Any] = {"verdict": "deny", "rule": "", "tainted": False}
        self.check()

    def check(self) -> None:
        """Sets `checked` or `refusal`. It is done again after any wait: a path may have changed."""
        self.checked: Checked | None = None
        self.refusal: Refusal | None = None
        world, place = self.world, self.place
        try:
            self.binding = binding = self._granted()
            context = world.context(binding.tool, place)
            self.checked = check_arguments(binding, self.call.args, context, world.policy.observe)
        except Refusal as refusal:
            if refusal.violation and place.agent.halts_on_violation:
                refusal.halts = place.root.id
            self.refusal = refusal

    def _granted(self) -> Binding:
        name, place, binding = self.call.tool, self.place, self.call.binding
        if not isinstance(name, str):
            raise Refusal(Status.INVALID, "argument", "a tool's name must be a string")
        if binding is not None and binding.implied:
            self.tool = binding.tool
            return binding
        self.tool = self.world.policy.tools.get(name)
        if name not in place.tools:
            raise _unlisted(self.world, place, name)
        return binding or self.world.bindings[name]

    def decide(self, tree: Tree) -> Decision:
        """What `live` would do, apart from rates and replays. It changes nothing."""
        try:
            admission.need_open(tree, self.place)
            if self.refusal is not None:
                raise self.refusal
            tool, checked = self._passed()
            admission.need_room(tree, self.world, self.place, tool, checked)
        except Refusal as refusal:
            return Decision(Verdict.DENY, refusal.reason, refusal.rule)
        question = admission.question_for(tree, self.world, self.place, tool, checked, math.inf)
        if question is not None:
            return Decision(Verdict.ASK, question.reason, question.rule, checked.values)
        reason = f"{tool.where}: allowed"
        if checked.observed:
            reason += f" only because of `mode: observe`: {' '.join(checked.observed)}"
        return Decision(Verdict.ALLOW, reason, tool.where, checked.values)

    def live(self, as_of: float = math.inf) -> Steps[Outcome]:
        """Provenance is judged as it was at tick `as_of`."""
        try:
            try:
                admitted = yield from self._admit(as_of)
                if isinstance(admitted, Outcome):
                    return (yield from self._close_replayed(admitted))
                end = yield from self._run(admitted)
            except (Refusal, Unavailable) as refusal:
                end = self.refused(refusal)
            return (yield from self.close(end))
        except GeneratorExit:
            raise
        except BaseException:
            yield from self.abandon()
            raise

    def abandon(self) -> Steps[None]:
        """Records that the caller gave up, unless the call has ended already."""
        if not self.closed:
            self.fields["cause"] = "cancelled"
            yield from self.close(ending.cancelled(self.ran))

    def _passed(self) -> tuple[Tool, Checked]:
        assert self.tool is not None and self.checked is not None
        return self.tool, self.checked

    def _admit(self, as_of: float) -> Steps[Ticket | Outcome]:
        world, place, call = self.world, self.place, self.call
        given: Consent | None = None

        def admit(tree: Tree) -> Ticket | Question | Outcome:
            self._note_provenance(tree, as_of)
            return admission.admit(tree, world, place, tool, checked, key, given, as_of)

        for _ in _QUESTIONS:
            if self.refusal is not None:
                yield from self._refuse(self.refusal, as_of)
            tool, checked = self._passed()
            writing = tool.effect != "read"
            key = writes.replay_key(place, call, checked) if writing else None
            shared = tool.rate is not None or (given is not None and given.id is not None)
            admitted = yield world.transact(admit, gate=True, shared=shared, durable=writing)
            if not isinstance(admitted, Question):
                return admitted  # type: ignore[no-any-return]
            self.fields["verdict"] = "ask"
            approver = call.approver or world.approver
            given = yield from consent.obtain(world, place, tool, checked, admitted, approver)
            # The wait for a person is no part of the call's duration.
            self.started = world.clock()
            self.check()
            if self.checked is not None and self.checked.digest == checked.digest:
                assert self.binding is not None
                carry_over(self.binding, self.checked, given.args)
        raise Refusal(Status.ERROR, "approval", "the call kept changing while it was approved")

    def _refuse(self, refusal: Refusal, as_of: float) -> Steps[None]:
        """Raises it, with the halt that it brings, unless the run has stopped already."""

        def refuse(tree: Tree) -> None:
            self._note_provenance(tree, as_of)
            admission.need_open(tree, self.place)
            raise refusal

        halts = refusal.halts is not None
        try:
            yield self.world.transact(refuse, gate=True, durable=halts, owed=halts)
        except Unavailable:
            raise refusal from None

    def _note_provenance(self, tree: Tree, as_of: float) -> None:
        node = tree.node(self.place)
        self.fields["tainted"] = node.tainted is not None and node.tainted <= as_of
        if node.secret is not None and node.secret <= as_of:
            self.fields["secret"] = True

    def _run(self, ticket: Ticket) -> Steps[Ending]:
        world, fields, binding, checked = self.world, self.fields, self.binding, self.checked
        assert binding is not None and checked is not None
        self.ticket, tool = ticket, binding.tool
        fields["verdict"], fields["rule"] = "allow", tool.where
        if ticket.question is not None:
            fields["verdict"], fields["rule"] = "ask", ticket.question.rule
            fields["cause"], fields["reason"] = ticket.question.cause, ticket.question.reason
        if ticket.consent is not None:
            fields["approval"] = {"id": ticket.consent.id, "by": ticket.consent.by}
        if checked.observed:
            fields["observed"] = " ".join(checked.observed)
        if ticket.dry:
            return ending.rehearsed(tool)
        self.subject = world.subject(self.place, self.call, tool, checked.values)
        yield world.record(self.subject, "intent", fields, tool.effect != "read")
        self.ran = "maybe"
        if binding.steps is not None:
            return ending.returned(tool, (yield from binding.steps(checked.values)))
        try:
            attempt: Attempt = yield self._invocation(binding, checked, ticket.timeout)
        except Forestalled:
            self.ran = "no"
            raise
        if attempt.kind == "returned":
            return ending.returned(tool, attempt.value)
        return (yield from self._retry(binding, checked, attempt, ticket.timeout))

    def _retry(
        self, binding: Binding, checked: Checked, attempt: Attempt, timeout: float
    ) -> Steps[Ending]:
        """Tries again for as long as the failure may pass and the tool has retries left."""
        world, fields, tool = self.world, self.fields, binding.tool
        attempts, timeouts = 1, int(attempt.kind == "timeout")
        while attempt.kind in ("passing", "timeout") and attempts <= tool.retries:
            yield world.back_off(attempts)
            try:
                # Afresh, since the last attempt may have changed its arguments, or a link.
                context = world.context(tool, self.place)
                again = check_arguments(binding, self.call.args, context, world.policy.observe)
                if again.digest != checked.digest:
                    break
                carry_over(binding, again, checked.values)
                next_timeout = yield world.transact(
                    lambda tree: admission.readmit(tree, world, self.place, tool),
                    gate=True,
                    shared=tool.rate is not None,
                )
            except (Refusal, Unavailable):
                break
            retry = yield self._invocation(binding, again, next_timeout)
            if retry.kind in ("unstarted", "expired"):
                break
            attempt, timeout = retry, next_timeout
            fields["attempts"] = attempts = attempts + 1
            timeouts += attempt.kind == "timeout"
        if timeouts:
            fields["timeouts"] = timeouts
        if attempt.kind == "unstarted":
            fields["cause"] = "unavailable"
        return ending.attempted(tool, attempt, timeout)

    def _invocation(self, binding: Binding, checked: Checked, timeout: float) -> Request:
        world = self.world
        request = world.invoke(binding, checked.typed, self.place, timeout)
        return request if world.observer is None else world.observer.around(self, request)

    def refused(self, refusal: Refusal | Unavailable) -> Ending:
        if isinstance(refusal, Unavailable):
            refusal = _unavailable(refusal, self.ran)
        fields = self.fields
        fields["cause"], fields["rule"] = refusal.cause, refusal.rule or fields["rule"]
        if refusal.approval_id is not None:
            fields["approval"] = {"id": refusal.approval_id, "by": None}
        return ending.refused(refusal)

    def close(self, end: Ending) -> Steps[Outcome]:
        """Settles the run's state, then writes the call's one result record."""
        tool, ticket, fields = self.tool, self.ticket, self.fields
        if ticket is None and end.said is None:
            outcome, cut = end.outcome(tool)
        else:
            assert tool is not None
            taints = end.said is not None and end.ran != "no"
            taints = taints and not (tool.result.trusted and end.status == "ok")
            try:
                outcome, cut = yield self.world.transact(
                    lambda tree: self._settle(tree, tool, end, ticket, taints),
                    shared=end.ran == "no" and ticket is not None and ticket.consent is not None,
                    durable=taints and not fields["tainted"],
                    owed=True,
                )
            except (Unavailable, Refusal) as error:
                # What the result does to the run is not saved, so the model must not read it.
                failure = self.refused(_unavailable(error, end.ran))
                failure.value, end = end.value, failure
                outcome, cut = end.outcome(tool)
            self.ticket = None
        if cut:
            fields["truncated"] = True
        if end.error:
            fields["error"] = end.error
        if end.status == "halted":
            # The reason can quote another call's argument, which this record could not mask.
            fields["reason"] = "the run was already stopped"
        elif end.reason and not (end.status is Status.DRY_RUN and "reason" in fields):
            fields["reason"] = end.reason
        return (yield from self._record(outcome, end.said.size if end.said is not None else 0))

    def _settle(
        self, tree: Tree, tool: Tool, end: Ending, ticket: Ticket | None, taints: bool
    ) -> tuple[Outcome, bool]:
        place, said, warning = self.place, end.said, ""
        node = budgets.count_time(tree, place)
        if taints:
            tree.taint(place, tool.name)
        if said is not None and end.ran != "no":
            if tool.result.secret:
                tree.mark_secret(place)
            if tool.result.vouches and end.status == "ok":
                provenance.remember_result(tree, place, tool, said.data, self._passed()[1].values)
        if end.status == "pending":
            budgets.pause_time(tree, place)
        if ticket is None:
            return end.outcome(tool)
        # A delegation that waits for a person is counted when it is taken up again.
        if (end.ran == "no" or end.status == "pending") and not ticket.dry:
            admission.withdraw(tree, place, tool, ticket)
        else:
            result = said.digest if said is not None else end.status.value
            if loops.end(node, ticket.tick, result, tool.poll, tree.now):
                warning, self.fields["loop_warning"] = loops.WARNING, True
        outcome, cut = end.outcome(tool, warning)
        if tool.effect != "read" and not ticket.dry:
            writes.end(tree, ticket.tick, ticket.replay_key, outcome, ticket.released)
            if ticket.replay_key is not None:
                values = self.world.values
                values[ticket.replay_key] = end.value
                if len(values) > _MAX_KEPT_VALUES:
                    del values[next(iter(values))]
        return outcome, cut

    def _close_replayed(self, outcome: Outcome) -> Steps[Outcome]:
        tool, checked = self._passed()
        key = writes.replay_key(self.place, self.call, checked)
        outcome._value = self.world.values.get(key or "", NOT_KEPT)
        self.fields.update(verdict="allow", rule=tool.where, replayed=True)
        return (yield from self._record(outcome, 0))

    def _record(self, outcome: Outcome, result_bytes: int) -> Steps[Outcome]:
        world, fields = self.world, self.fields
        fields["status"], fields["ran"] = str(outcome.status), outcome.ran
        fields["duration_ms"] = int((world.clock() - self.started) * 1e6) / 1000
        fields["result_bytes"] = result_bytes
        if self.subject is None:
            args = self.checked.values if self.checked is not None else as_sent(self.call.args)
            self.subject = world.subject(self.place, self.call, self.tool, args)
        request = world.record(self.subject, "result", fields, False)
        try:
            self.closed = True
            if world.observer is not None:
                world.observer.ended(self)
            if self.call.ended is not None:
                self.call.ended(outcome)
            yield request
        except Unavailable as error:
            if str(error) not in outcome.reason:
                held = f"The result record is held until the audit trail is back: {error}"
                outcome.reason = f"{outcome.reason} {held}".strip()
        except KeyboardInterrupt:
            # It may have landed before the write. The trail takes only one result for a call.
            with suppress(Unavailable):
                yield request
            raise
        return outcome


def _unlisted(world: World, place: Place, name: str) -> Refusal:
    agent = place.agent
    if name in agent.tools:
        remedy = "its delegator narrowed this run to other tools"
    elif name in world.policy.tools:
        remedy = f"to allow it, add {name} to agents.{agent.name}.tools"
    else:
        close = get_close_matches(name[:100], agent.tools, 1)
        remedy = f"to allow it, define it under `tools` and add it to agents.{agent.name}.tools"
        remedy += f", unless {close[0]} was meant" if close else ""
    return Refusal(
        Status.DENIED,
        "unlisted_tool",
        f"{agent.name} may not call {quoted(name)}",
        world.policy.source.cite("agents", agent.name, "tools"),
        remedy,
        violation=True,
    )


def _unavailable(error: Unavailable | Refusal, ran: Ran) -> Refusal:
    message = "the audit trail or the store is unavailable"
    if ran != "no":
        message += ", so the result is withheld, though the tool was started"
    cause = error.reason if isinstance(error, Refusal) else str(error)
    return Refusal(Status.ERROR, "unavailable", message, "", cause, ran=ran)
