"""Ends a call: saves what its result does to the run, and then records its one outcome."""

from __future__ import annotations

from .._base.binding import Steps
from .._base.errors import Unavailable
from .._base.identity import RunIdentity
from .._base.outcome import Outcome, Refusal, Status
from .._base.policy import Tool
from .._base.ticket import Grounds, Ticket
from .._output import ending
from .._output.ending import CallEnd
from . import admission, budgets, loops, provenance, requests, writes
from .effects import CallLog, Effects
from .state import State


def close(
    effects: Effects, log: CallLog, grounds: Grounds, ticket: Ticket | None, end: CallEnd
) -> Steps[Outcome]:
    run, tool = effects.run, log.tool
    if secrets := effects.secrets():
        yield from effects.compute(end.output, end.mask, tool, secrets)
    if ticket is None and end.output is None:
        return (yield from log.result(grounds, None, end, end.outcome(tool)))
    assert tool is not None
    returns_approval = end.ran == "no" and grounds.consent is not None
    try:
        outcome = yield from effects.transact(
            lambda state: _settle(state, run, tool, ticket, end, delivered=True),
            shared=returns_approval or (ticket is not None and ticket.leaves_request_unused),
            durable=(_taints(tool, end) and not grounds.tainted)
            or (tool.result.secret and not grounds.secret),
            reads=end.output,
        )
    except (Unavailable, Refusal) as error:
        # What the result does to the run is not saved, so the model must not read it.
        unsaved, end = end, ending.withheld(error, end)
        effects.save_later(
            lambda state: _settle(state, run, tool, ticket, unsaved, delivered=False)
        )
        outcome = end.outcome(tool)
    return (yield from log.result(grounds, ticket, end, outcome))


def _taints(tool: Tool, end: CallEnd) -> bool:
    """An error can quote anything, so only a result that is `ok` can be trusted."""
    is_trusted = tool.result.trusted and end.status is Status.OK
    return end.output is not None and end.ran != "no" and not is_trusted


def _settle(
    state: State, run: RunIdentity, tool: Tool, ticket: Ticket | None, end: CallEnd, delivered: bool
) -> Outcome:
    """Without `delivered`, the model never reads this outcome, and it may be saved already."""
    budgets.count_time(state, run)
    if _taints(tool, end):
        state.taint(run, tool.name)
    if end.output is not None and end.ran != "no":
        if tool.result.secret:
            state.mark_secret(run)
        if tool.result.vouches and end.status is Status.OK and ticket is not None:
            provenance.remember_result(state, run, tool, end.output.data, ticket.args)
    if end.status is Status.PENDING:
        budgets.pause_time(state, run)
    if ticket is None:
        return end.outcome(tool)
    # A delegation that waits for a person is counted when it is taken up again.
    if (end.ran == "no" or end.status is Status.PENDING) and not ticket.dry_run:
        admission.give_back(state, ticket.name, ticket.grounds.consent, ticket)
        loops.cancel(state.of(run), ticket.tick)
        if delivered:
            budgets.count_call(state, run, tool, -1)
        return end.outcome(tool)
    result = end.output.digest if end.output is not None else end.status.value
    end.warns_of_loop = loops.end(state.of(run), ticket.tick, result, tool.poll, state.now)
    outcome = end.outcome(tool)
    if not ticket.dry_run:
        requests.note_made(state, run, ticket, outcome)
        # The model was not told that the write worked, though it did or may have.
        untold = end.effect_untold or (end.status is Status.OK and not delivered)
        writes.end(state, run, ticket, outcome, untold)
    return outcome
