"""Writes one call's audit records, and its telemetry, from what the kernel decided."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._audit import Subject
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.errors import Unavailable
from .._base.outcome import Outcome, Status
from .._base.policy import Tool
from .._base.printable import printable
from .._base.ticket import Grounds, Ticket
from .._base.values import as_sent
from .._output.ending import CallEnd

if TYPE_CHECKING:
    from .effects import LiveEffects

Fields = dict[str, Any]


class CallLog:
    """With a `ticket`, it goes on with the log of a call that was begun elsewhere."""

    def __init__(
        self, effects: LiveEffects, call: Call, tool: Tool | None, ticket: Ticket | None
    ) -> None:
        self._effects, self.run, self.call, self.tool = effects, effects.run, call, tool
        self.name = ticket.name if ticket else f"{_process}-{next(_numbers)}"
        self.args: Mapping[str, Any] | None = ticket.args if ticket else None
        self.started = ticket.started if ticket else monotonic()
        self.closed = False
        self.status: Status | None = None
        # Further fields for the result record, and the call's OpenTelemetry span.
        self.extra: Fields = {}
        self.span: Any = None
        self._subject: Subject | None = None
        self._intent: Fields | None = None
        # Until the call is done with, a reload must not close the workers of its snapshot.
        self._in_use = effects.snapshot.in_use()

    def start_timer(self) -> None:
        self.started = monotonic()

    def intent(self, ticket: Ticket) -> Steps[None]:
        assert self.tool is not None
        self._intent = _decision(ticket.grounds, self.tool.where)
        return self._effects.write(self.subject(), "intent", self._intent, ticket.effect != "read")

    def invoke(self, binding: Binding, typed: dict[str, Any], timeout: float) -> Steps[Attempt]:
        request = self._effects.invocation(binding, typed, timeout)
        telemetry = self._effects.telemetry
        attempt: Attempt = yield request if telemetry is None else telemetry.around(self, request)
        return attempt

    def replayed(self, grounds: Grounds, outcome: Outcome) -> Steps[Outcome]:
        where = self.tool.where if self.tool else self._effects.policy.source.file
        fields = _decision(Grounds(grounds.tainted, grounds.secret), where)
        return self._close(fields | {"replayed": True}, outcome, 0)

    def result(
        self, grounds: Grounds, ticket: Ticket | None, end: CallEnd, outcome: Outcome
    ) -> Steps[Outcome]:
        fields = self._intent or _decision(
            grounds, self.tool.where if self.tool and ticket else None
        )
        fields = fields | self.extra
        if (refusal := end.refusal) is not None:
            fields["cause"], fields["rule"] = refusal.cause, refusal.rule or fields["rule"]
            if refusal.approval_id is not None:
                fields["approval"] = {"id": refusal.approval_id, "by": None}
            if fields["verdict"] == "deny":
                fields["codes"] = [refusal.code] if refusal.code else []
            if refusal.argument is not None:
                fields["argument"] = refusal.argument
            if refusal.requirement is not None:
                fields["requirement"] = refusal.requirement
        if self.tool is not None and self.tool.takes_vouched_values and grounds.tainted:
            fields["vouching"] = self._effects.policy.vouching_digest
        if grounds.charges and (end.ran == "no" or end.had_no_effect):
            fields["given_back"] = True
        if end.status is Status.HALTED:
            # The reason can quote another call's argument, which this record could not mask.
            fields["reason"] = "the run was already stopped"
        elif end.reason and not (end.status is Status.DRY_RUN and "reason" in fields):
            fields["reason"] = end.reason
        if end.attempts > 1:
            fields["attempts"] = end.attempts
        if end.timeouts:
            fields["timeouts"] = end.timeouts
        if end.warns_of_loop:
            fields["loop_warning"] = True
        if end.truncated:
            fields["truncated"] = True
        if end.error:
            fields["error"] = end.error
        return self._close(fields, outcome, end.output.size if end.output is not None else 0)

    def subject(self) -> Subject:
        """What the call's records share. It takes long only for large, unchecked arguments."""
        if self._subject is None:
            call, tool, bind = self.call, self.tool, self.run.bind
            head = self._effects.head(self.run)
            head["call"], head["tool"], head["call_id"] = self.name, call.tool, call.id
            head["effect"] = tool.effect if tool else None
            args = as_sent(call.args) if self.args is None else self.args
            read, secret, plain = self._effects.snapshot.secret_names.of(tool)
            bound = {name: bind[name] for name in read if name in bind} if read else None
            self._subject = Subject(head, args, bound, secret, plain)
        return self._subject

    def _close(self, fields: Fields, outcome: Outcome, result_bytes: int) -> Steps[Outcome]:
        effects = self._effects
        fields["status"], fields["ran"] = str(outcome.status), outcome.ran
        fields["duration_ms"] = max(0, int((monotonic() - self.started) * 1e6)) / 1000
        fields["result_bytes"] = result_bytes
        subject = self._subject or (yield from effects.compute(self.call.args, self.subject))
        try:
            self.closed, self.status = True, outcome.status
            if effects.telemetry is not None:
                effects.telemetry.ended(self, fields)
            if self.call.ended is not None:
                self.call.ended(outcome)
            yield from effects.write(subject, "result", fields)
        except Unavailable as error:
            if (cause := printable(str(error))) not in outcome.reason:
                held = f"The result record is held until the audit trail is back: {cause}"
                outcome.reason = f"{outcome.reason} {held}".strip()
        except KeyboardInterrupt:
            # It may have landed before the write. The trail takes only one result for a call.
            with suppress(Unavailable):
                yield from effects.write(subject, "result", fields)
            raise
        return outcome


def _decision(grounds: Grounds, allowed_by: str | None) -> Fields:
    """`allowed_by` is the tool's line of the policy, if the call was admitted."""
    fields: Fields = {
        "verdict": "allow" if allowed_by else "deny",
        "rule": allowed_by or "",
        "tainted": grounds.tainted,
    }
    if grounds.secret:
        fields["secret"] = True
    if grounds.requirements:
        fields["requires"] = dict(grounds.requirements)
    if grounds.fields_read:
        fields["read"] = dict(grounds.fields_read)
    if grounds.totals:
        fields["totals"] = [each._asdict() for each in grounds.totals]
    if (question := grounds.question) is not None:
        fields["verdict"], fields["codes"] = "ask", question.codes
        if doubted := [each.value for each in question.doubts if each.value]:
            fields["unvouched"] = [
                {"argument": each.argument, "kind": each.kind, "value": each.key}
                for each in doubted
            ]
        if allowed_by:
            fields |= {"rule": question.rule, "cause": question.cause, "reason": question.reason}
    if allowed_by and grounds.consent is not None:
        fields["approval"] = {"id": grounds.consent.id, "by": grounds.consent.by}
    if allowed_by and grounds.observed:
        fields["observed"] = " ".join(grounds.observed)
        fields["codes"] = [*fields.get("codes", ()), *grounds.observed_codes]
    return fields


def _name_this_process() -> None:
    """A call's name is this and a number, so that no other call in any process has it."""
    global _process
    _process = os.urandom(5).hex()


_process, _numbers = "", count(1)
_name_this_process()
os.register_at_fork(after_in_child=_name_this_process)
