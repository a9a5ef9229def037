"""Whether a call with good arguments may start now. Checking and reserving are one transaction."""

from __future__ import annotations

import math

from .._base.binding import Steps
from .._base.business import Rate
from .._base.errors import Unavailable
from .._base.identity import RunIdentity
from .._base.outcome import Decision, Refusal, Status, Verdict
from .._base.policy import Tool
from .._base.ticket import Consent, Grounds, Question, Ticket
from . import budgets, business, loops, provenance, requests, requirements, totals, writes
from .candidate import Candidate, uses_store
from .effects import Effects
from .questions import answers, question_for, rejected
from .state import State
from .validation import ToValidate

# What has to happen before the call is tried again: a person is asked, the validator is asked, or
# the call waits for writes in other processes.
Wait = Question | ToValidate | writes.Leased


def admit(candidate: Candidate, may_wait: bool) -> Steps[Ticket | writes.Replay | Wait]:
    """Raises a `Refusal`."""
    tool, consent, grounds = candidate.tool, candidate.consent, candidate.grounds
    spends = consent is not None and consent.id is not None
    tickets: list[Ticket] = []

    def change(state: State) -> Ticket | writes.Replay | Wait:
        admission = _admit(state, candidate, may_wait)
        if isinstance(admission, Ticket):
            tickets.append(admission)
        return admission

    shared = spends or candidate.call.approval_id is not None or tool.rate is not None
    try:
        return (
            yield from candidate.effects.transact(
                change,
                kill_switch=True,
                shared=shared or uses_store(candidate.effects.policy, tool),
                durable=tool.effect != "read" or tool.has_business_rules,
                reads=candidate.checked.values if tool.is_judged_by_values else None,
            )
        )
    except Unavailable:
        # The commit may have succeeded, with only its reply lost.
        if spends or tickets or grounds.charges:
            name = candidate.name
            candidate.effects.save_later(
                lambda state: give_back(state, name, grounds, consent, *tickets)
            )
        raise


def _admit(state: State, candidate: Candidate, may_wait: bool) -> Ticket | writes.Replay | Wait:
    effects, tool, checked = candidate.effects, candidate.tool, candidate.checked
    run, grounds, dry_run = effects.run, candidate.grounds, candidate.dry_run
    writing = tool.effect != "read"
    state.need_current(run)
    if (waited_for := candidate.call.approval_id) is not None:
        candidate.as_of = requests.chosen_at(state, waited_for, candidate.as_of)
    provenance.note(state, run, candidate.as_of, grounds)
    replay_keys = writes.replay_keys(run, candidate.call, checked) if writing else ()
    # Even in a halted run, since to say that this call did not run would be false.
    if replay_keys and (replay := writes.replayed(state, replay_keys, tool)) is not None:
        return replay
    if waited_for is not None and (replay := requests.first_outcome(state, waited_for)):
        return replay
    state.need_open(run, even_if_finished=waited_for is not None)
    if candidate.consent is not None:
        budgets.skip_time(state, run)
    budgets.count_time(state, run)
    budgets.need_call(state, effects.policy.source, run, tool)
    loops.refuse_repeat(state, run, tool, checked.digest, candidate.as_of)
    if writing and may_wait and not dry_run and (leased := writes.elsewhere(state, tool)):
        return leased
    if waited_for is not None and (request := state.shared.get_approval(waited_for)):
        if request.state == "rejected":
            raise rejected(None, request)
        if request.state == "used":
            raise writes.started_already(tool)
    if tool.has_shared_totals:
        with state.shared.together():
            wait = _judge_and_reserve(state, candidate)
    else:
        wait = _judge_and_reserve(state, candidate)
    if wait is not None:
        return wait
    args, tick = effects.shown_args(tool, checked.values), state.next_tick()
    ticket = Ticket(
        candidate.name,
        tool.name,
        tool.effect,
        candidate.call.id,
        args,
        checked.digest,
        tick,
        _timeout(state, run, tool),
        dry_run,
        effects.clock(),
        grounds,
    )
    if not dry_run and (state.tree.has_requests or grounds.consent is not None):
        ticket.requests = requests.answered_by(state, candidate)
    if tool.takes_vouched_values and not dry_run:
        provenance.note_admitted(state, candidate, ticket)
    if tool.kept is not None:
        ticket.record_keys = requirements.record_keys(tool, checked.values, dry_run)
    budgets.count_call(state, run, tool)
    loops.begin(state.of(run), ticket.tick, checked.digest, state.now)
    if writing and not dry_run:
        writes.begin(state, ticket, tool, checked, replay_keys)
    return ticket


def _judge_and_reserve(state: State, candidate: Candidate) -> Wait | None:
    """Everything that can refuse the call comes before the approval is spent, but for the rate."""
    tool, grounds, name = candidate.tool, candidate.grounds, candidate.name
    candidate.rate = tool.rate
    if tool.has_business_rules and (wait := business.judge(state, candidate)):
        return wait
    question = grounds.question = question_for(state, candidate)
    if candidate.dry_run:
        return None
    consent = candidate.consent if question is not None else None
    if question is not None and not _spend(state, candidate, question):
        return question
    if question is None and state.tree.has_requests:
        consent = requests.claim(state, candidate)
    if candidate.rate and (spent := _take_rate(state, candidate.effects, tool, candidate.rate)):
        give_back(state, name, grounds, consent)
        raise spent
    grounds.consent = consent
    if tool.has_business_rules:
        grounds.spent_records = list(candidate.once)
        totals.reserve(state, candidate.claims, name, grounds)
        requirements.spend(state, grounds.spent_records, name, tool)
    return None


def decide(
    state: State, candidate: Candidate, may_wait: bool
) -> Decision | ToValidate | writes.Leased:
    """What `admit` would say, apart from rates and replays. It counts and reserves nothing."""
    run, tool, checked = candidate.effects.run, candidate.tool, candidate.checked
    budgets.need_call(state, candidate.effects.policy.source, run, tool)
    if loops.repeated(state, run, checked.digest) is not None:
        raise loops.refusal(tool)
    if may_wait and state.tree.open_writes and (leased := writes.elsewhere(state, tool)):
        return leased
    if tool.has_business_rules:
        provenance.note(state, run, candidate.as_of, candidate.grounds)
        if wait := business.judge(state, candidate):
            return wait
    if (question := question_for(state, candidate)) is not None:
        candidate.grounds.question = question
        return Decision(Verdict.ASK, question.reason, question.rule, checked.values)
    reason = f"{tool.where}: allowed"
    if observed := candidate.grounds.observed:
        reason += f" only because of `mode: observe`: {' '.join(observed)}"
    return Decision(Verdict.ALLOW, reason, tool.where, checked.values)


def admit_retry(effects: Effects, tool: Tool, rate: Rate | None) -> Steps[float]:
    """The timeout of another attempt. Each attempt takes a slot of the rate."""
    run = effects.run

    def change(state: State) -> float:
        state.need_running(run)
        budgets.count_time(state, run)
        if budgets.time_left(state, run) <= 0:
            raise Refusal(Status.LIMITED, "limit", "there is no time left to try again")
        if rate is not None and (spent := _take_rate(state, effects, tool, rate)):
            raise spent
        return _timeout(state, run, tool)

    return effects.transact(change, kill_switch=True, shared=rate is not None)


def give_back(
    state: State, name: str, grounds: Grounds, consent: Consent | None, *tickets: Ticket
) -> None:
    """Undoes what the call `name` reserved, since it did not start. Twice is the same as once."""
    totals.settle(state, grounds.charges, name, give_back=True)
    requirements.settle(state, grounds.spent_records, name, give_back=True)
    if consent is not None and consent.id is not None:
        state.shared.restore_approval(consent.id, name)
    for ticket in tickets:
        writes.cancel(state, ticket)


def _spend(state: State, candidate: Candidate, question: Question) -> bool:
    """An answer holds only for the arguments and the questions that the person was shown."""
    consent = candidate.consent
    if consent is None or consent.digest != candidate.checked.digest:
        return False
    if consent.unknown_writes != question.unknown_writes or not answers(consent.asked, question):
        return False
    return consent.id is None or state.shared.use_approval(consent.id, candidate.name)


def _take_rate(state: State, effects: Effects, tool: Tool, rate: Rate) -> Refusal | None:
    if not (wait := state.shared.take_rate(rate)):
        return None
    message = f"{tool.name} is limited to {rate.text}; there is room again in {math.ceil(wait)} s"
    where = effects.policy.source.cite("tools", tool.name, "rate")
    return Refusal(
        Status.LIMITED, "rate", message, where, "raise the rate if the service allows it"
    )


def _timeout(state: State, run: RunIdentity, tool: Tool) -> float:
    """A child's work is one call of its parent, so its deadline cuts off the child's calls."""
    return tool.timeout if run.parent is None else min(tool.timeout, budgets.time_left(state, run))
