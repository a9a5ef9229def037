"""Ends a call: saves what its result does to the run, and then records its one outcome."""

from __future__ import annotations

from .._base.binding import Steps
from .._base.errors import Unavailable
from .._base.outcome import Outcome, Refusal, Status
from .._base.policy import Tool
from .._base.ticket import Grounds, Ticket
from .._output import ending
from .._output.ending import CallEnd
from . import admission, budgets, loops, provenance, requests, requirements, totals, writes
from .effects import CallLog, Effects
from .state import State


def close(
    effects: Effects, log: CallLog, grounds: Grounds, ticket: Ticket | None, end: CallEnd
) -> Steps[Outcome]:
    tool, secrets = log.tool, effects.secrets()
    if tool is not None and tool.kept is not None:
        yield from effects.compute(end.output, requirements.take_fields, tool, end, secrets)
    if secrets:
        yield from effects.compute(end.output, end.mask, tool, secrets)
    if ticket is None and end.output is None:
        return (yield from log.result(grounds, None, end, end.outcome(tool)))
    assert tool is not None
    try:
        outcome = yield from effects.transact(
            lambda state: _settle(state, effects, tool, ticket, end, delivered=True),
            shared=bool(grounds.charges) and (end.ran == "no" or end.had_no_effect),
            durable=(not grounds.tainted and _taints(tool, end))
            or (tool.result.secret and not grounds.secret),
            reads=end.output,
        )
    except (Unavailable, Refusal) as error:
        # What the result does to the run is not saved, so the model must not read it.
        unsaved, end = end, ending.withheld(error, end)
        effects.save_later(
            lambda state: _settle(state, effects, tool, ticket, unsaved, delivered=False)
        )
        outcome = end.outcome(tool)
    return (yield from log.result(grounds, ticket, end, outcome))


def _taints(tool: Tool, end: CallEnd) -> bool:
    """An error can quote anything, so only a result that is `ok` can be trusted."""
    is_trusted = tool.result.trusted and end.status is Status.OK
    return end.output is not None and end.ran != "no" and not is_trusted


def _settle(
    state: State, effects: Effects, tool: Tool, ticket: Ticket | None, end: CallEnd, delivered: bool
) -> Outcome:
    """Without `delivered`, the model never reads this outcome, and it may be saved already."""
    run = effects.run
    budgets.count_time(state, run)
    if _taints(tool, end):
        state.taint(run, tool.name)
    if end.output is not None and end.ran != "no" and tool.result.secret:
        state.mark_secret(run)
    if end.status is Status.PENDING:
        budgets.pause_time(state, run)
    if ticket is None:
        return end.outcome(tool)
    # A delegation that waits for a person is counted when it is taken up again.
    if (end.ran == "no" or end.status is Status.PENDING) and not ticket.dry_run:
        admission.give_back(state, ticket.name, ticket.grounds, ticket.grounds.consent, ticket)
        loops.cancel(state.of(run), ticket.tick)
        if delivered:
            budgets.count_call(state, run, tool, -1)
        return end.outcome(tool)
    unreported = end.refusal is not None and end.refusal.cause == "unreported"
    result = end.output.digest if end.output is not None else end.status.value
    # A result that never came equals no other.
    result = ticket.name if unreported else result
    end.warns_of_loop = loops.end(state.of(run), ticket.tick, result, tool.poll, state.now)
    outcome = end.outcome(tool)
    if ticket.record_keys:
        requirements.keep(state, ticket, end, delivered)
    if ticket.dry_run:
        return outcome
    grounds = ticket.grounds
    if grounds.charges:
        totals.settle(state, grounds.charges, ticket.name, give_back=end.had_no_effect)
    if grounds.spent_records:
        requirements.settle(state, grounds.spent_records, ticket.name, give_back=end.had_no_effect)
    if grounds.consent is not None and grounds.consent.presumed and not unreported:
        provenance.note_approved(state, tool, ticket.args, ticket)
    if tool.result.vouches or ticket.site is not None:
        provenance.note_result(state, run, tool, ticket, end)
    if effects.policy.takes_vouched_values and delivered and end.output is not None:
        provenance.note_read(state, tool.name, outcome.text, tool.result.secret)
    if ticket.requests:
        requests.note_made(state, run, ticket, outcome)
    if ticket.effect != "read":
        # The model was not told that the write worked, though it did or may have.
        untold = end.effect_untold or (end.status is Status.OK and not delivered)
        writes.end(state, run, ticket, outcome, untold)
    return outcome
