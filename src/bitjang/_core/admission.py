"""Whether a call with good arguments may start now. Checking and reserving are one transaction."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._arguments.checking import Checked
from .._base.binding import Call, Steps
from .._base.errors import Unavailable
from .._base.identity import RunIdentity
from .._base.outcome import Decision, Refusal, Status, Verdict
from .._base.policy import Tool
from .._base.ticket import Consent, Doubt, Grounds, Question, Ticket
from . import budgets, loops, provenance, requests, writes
from .effects import Effects
from .state import State


@dataclass(slots=True)
class Candidate:
    """A call whose arguments have passed. `name` is its own, among all calls in any process."""

    effects: Effects
    call: Call
    name: str
    tool: Tool
    checked: Checked
    as_of: float
    # Admission adds what it finds here, for the audit trail.
    grounds: Grounds
    # A person's answer to the question that the last try at admission gave.
    consent: Consent | None


# A ticket to start; a question to put first; the outcome of the write that the call replays; or
# the writes in other processes that it has to wait for.
Admission = Ticket | Question | writes.Replay | writes.Leased


def admit(candidate: Candidate, may_wait: bool) -> Steps[Admission]:
    """Raises a `Refusal`."""
    tool, consent = candidate.tool, candidate.consent
    spends = consent is not None and consent.id is not None
    tickets: list[Ticket] = []

    def change(state: State) -> Admission:
        admission = _admit(state, candidate, may_wait)
        if isinstance(admission, Ticket):
            tickets.append(admission)
        return admission

    try:
        return (
            yield from candidate.effects.transact(
                change,
                kill_switch=True,
                shared=spends or tool.rate is not None or candidate.call.approval_id is not None,
                durable=tool.effect != "read",
                reads=candidate.checked.values,
            )
        )
    except Unavailable:
        # The commit may have succeeded, with only its reply lost.
        if spends or tickets:
            name = candidate.name
            candidate.effects.save_later(lambda state: give_back(state, name, consent, *tickets))
        raise


def _admit(state: State, candidate: Candidate, may_wait: bool) -> Admission:
    effects, tool, checked = candidate.effects, candidate.tool, candidate.checked
    run, grounds, writing = effects.run, candidate.grounds, tool.effect != "read"
    if (waited_for := candidate.call.approval_id) is not None:
        candidate.as_of = requests.chosen_at(state, waited_for, candidate.as_of)
    provenance.note(state, run, candidate.as_of, grounds)
    replay_keys = writes.replay_keys(run, candidate.call, checked) if writing else ()
    # Even in a halted run, since to say that this call did not run would be false.
    if replay_keys and (replay := writes.replayed(state, replay_keys, tool)) is not None:
        return replay
    if waited_for is not None and (replay := requests.first_outcome(state, waited_for)):
        return replay
    state.need_open(run)
    if candidate.consent is not None:
        budgets.skip_time(state, run)
    budgets.count_time(state, run)
    budgets.need_call(state, effects.policy.source, run, tool)
    loops.refuse_repeat(state, run, tool, checked.digest, candidate.as_of)
    dry_run = writing and effects.dry_run
    if writing and may_wait and not dry_run and (leased := writes.elsewhere(state, tool)):
        return leased
    question = question_for(state, candidate)
    grounds.question = question
    if waited_for is not None and (request := state.shared.get_approval(waited_for)):
        if request.state == "rejected":
            raise rejected(question, request.by or "", request.id)
        if request.state == "used":
            raise writes.started_already(tool)
    consent = None if dry_run or question is None else candidate.consent
    if question is not None and not dry_run and not _spend(state, candidate, question):
        return question
    if tool.rate is not None and not dry_run and (spent := _take_rate(state, effects, tool)):
        give_back(state, candidate.name, consent)
        raise spent
    if consent is not None:
        provenance.remember_approved(state, tool, checked.values)
    grounds.consent = consent
    ticket = Ticket(
        name=candidate.name,
        tool=tool.name,
        effect=tool.effect,
        call_id=candidate.call.id,
        args=effects.shown_args(tool, checked.values),
        digest=checked.digest,
        tick=state.next_tick(),
        timeout=_timeout(state, run, tool),
        dry_run=dry_run,
        started=effects.clock(),
        grounds=grounds,
        request=(consent and consent.id) or requests.latest(state, run, checked.digest),
    )
    budgets.count_call(state, run, tool)
    loops.begin(state.of(run), ticket.tick, checked.digest)
    if writing and not dry_run:
        writes.begin(state, ticket, tool, checked, replay_keys)
    return ticket


def decide(state: State, candidate: Candidate, may_wait: bool) -> Decision | writes.Leased:
    """What `admit` would say, apart from rates and replays. It counts and reserves nothing."""
    run, tool, checked = candidate.effects.run, candidate.tool, candidate.checked
    budgets.need_call(state, candidate.effects.policy.source, run, tool)
    if loops.repeated(state.of(run), checked.digest, state.now) is not None:
        raise loops.refusal(tool)
    if may_wait and state.tree.open_writes and (leased := writes.elsewhere(state, tool)):
        return leased
    if (question := question_for(state, candidate)) is not None:
        candidate.grounds.question = question
        return Decision(Verdict.ASK, question.reason, question.rule, checked.values)
    reason = f"{tool.where}: allowed"
    if observed := candidate.grounds.observed:
        reason += f" only because of `mode: observe`: {' '.join(observed)}"
    return Decision(Verdict.ALLOW, reason, tool.where, checked.values)


def question_for(state: State, candidate: Candidate) -> Question | None:
    """Every reason to ask a person."""
    policy, run, tool = candidate.effects.policy, candidate.effects.run, candidate.tool
    checked, grounds = candidate.checked, candidate.grounds
    unknown = writes.unknown(state, tool, checked) if state.tree.open_writes else []
    tainted = provenance.doubts(state, policy, run, tool, checked.values, candidate.as_of)
    grounds.observed = checked.observed
    if tainted and policy.observe:
        grounds.observed = [*checked.observed, Doubt.in_words(tainted)]
        grounds.observed_codes, tainted = Doubt.codes(tainted), []
    if not (tainted or unknown or tool.always_ask or checked.questions):
        return None
    doubts = [Doubt("threshold", where, why) for where, why in checked.questions]
    if unknown:
        why = f"an earlier call of {tool.name} may have taken effect, and this one may repeat it"
        doubts.insert(0, Doubt("unknown_effect", tool.where, why))
    if tool.always_ask:
        where = policy.source.cite("tools", tool.name, "approval")
        doubts.append(Doubt("always", where, f"{tool.name} always needs approval"))
    reason = Doubt.in_words(doubts + tainted)
    if provenance.needs_vouchers(tool, checked.values):
        reason += ". Approving also vouches for this call's values for the rest of the run"
    return Question(
        "unknown_effect" if unknown else "approval" if doubts else "provenance",
        (doubts + tainted)[0].rule,
        reason,
        Doubt.codes(doubts + tainted),
        unknown,
    )


def admit_retry(effects: Effects, tool: Tool) -> Steps[float]:
    """The timeout of another attempt. Each attempt takes a slot of the rate."""
    run = effects.run

    def change(state: State) -> float:
        state.need_running(run)
        budgets.count_time(state, run)
        if budgets.time_left(state, run) <= 0:
            raise Refusal(Status.LIMITED, "limit", "there is no time left to try again")
        if tool.rate is not None and (spent := _take_rate(state, effects, tool)):
            raise spent
        return _timeout(state, run, tool)

    return effects.transact(change, kill_switch=True, shared=tool.rate is not None)


def give_back(state: State, name: str, consent: Consent | None, *tickets: Ticket) -> None:
    """Undoes what the call `name` reserved, since it did not start. Twice is the same as once."""
    if consent is not None and consent.id is not None:
        state.shared.restore_approval(consent.id, name)
    for ticket in tickets:
        writes.cancel(state, ticket)


def rejected(question: Question | None, by: str, id: str | None) -> Refusal:
    remedy = f"refused by {by}" + (f", who was asked because {question.reason}" if question else "")
    message, rule = "a person refused this call", question.rule if question else ""
    return Refusal(Status.DENIED, "refusal", message, rule, remedy, approval_id=id)


def _spend(state: State, candidate: Candidate, question: Question) -> bool:
    """An answer holds only for the arguments, and the unknown writes, that the person was shown."""
    consent = candidate.consent
    if consent is None or consent.digest != candidate.checked.digest:
        return False
    if consent.unknown_writes != question.unknown_writes:
        return False
    return consent.id is None or state.shared.use_approval(consent.id, candidate.name)


def _take_rate(state: State, effects: Effects, tool: Tool) -> Refusal | None:
    assert tool.rate is not None
    if not (wait := state.shared.take_rate(tool.rate)):
        return None
    message = f"{tool.name} is limited to {tool.rate.text}; "
    message += f"there is room again in {math.ceil(wait)} s"
    where = effects.policy.source.cite("tools", tool.name, "rate")
    return Refusal(
        Status.LIMITED, "rate", message, where, "raise the rate if the service allows it"
    )


def _timeout(state: State, run: RunIdentity, tool: Tool) -> float:
    """A child's work is one call of its parent, so its deadline cuts off the child's calls."""
    return tool.timeout if run.parent is None else min(tool.timeout, budgets.time_left(state, run))
