"""One guarded call, from what the model sent to its one outcome.

Theory of operation
-------------------
Every entry point makes its calls through this file. The kernel does no I/O and has no clock: it is
written as generators that ask `Effects` for what they need, so sync and async callers run the same
code. A run's state changes only in `effects.transact`, which applies one function atomically.

`begin` takes a call through these steps. The first that objects decides, except that a run which
has already stopped always says so.

1. Turn (turn.py). A call from a model turn that was cut off is `invalid`, and so is a write that a
   framework brings after a later write of its turn.
2. Grant and arguments (`check`). An unlisted tool or a value outside its rule is a violation: it is
   `denied`, and halts the whole tree unless the agent is set to go on. Malformed arguments are
   `invalid`.
3. Admission (admission.py), in one transaction, so that nothing is checked without being reserved:
   a. A write that comes again with the same call id and arguments gets its first outcome
      (writes.py). So does a call that waited for a person and has been made since (requests.py).
   b. A run that is halted, paused, killed or finished makes no calls (state.py).
   c. A spent limit (budgets.py) or a loop (loops.py) is `limited`.
   d. If another process has a write of the same tool open, and no `identity` tells the two apart,
      the call waits to see that the other process lives.
   e. The business rules (business.py): an unmet requirement is `denied`, a total past its `max` is
      `limited`, and then the validator has its say.
   f. A person is asked (questions.py, approval.py) if a write may be a repeat, if the policy says
      so, or if the run is tainted and the call is one that a misled model could abuse
      (provenance.py). With no answer yet the call is `pending`.
   g. A spent rate is `limited`.
   After any wait, for a process, a validator or a person, the call starts again from step 2.
4. Intent. The call is on the audit trail, or it does not start.

`begin` gives an outcome or a `Ticket`. Whoever holds the ticket runs the tool, and gives the
`Attempt` to `finish`, which saves what the result does to the run (settlement.py) before it lets
the model read it. `make` does all three, and tries a failed read again.

If the store or the trail cannot be used, no tool starts. A change that would restrict the run and
could not be saved is kept in this process, and is applied ahead of any later one.
"""

from __future__ import annotations

import math
from dataclasses import replace
from difflib import get_close_matches

from .._arguments.checking import Checked, carry_over, check_arguments, within
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.business import Rate
from .._base.errors import Unavailable
from .._base.identity import RunIdentity
from .._base.outcome import Decision, Outcome, Ran, Refusal, Status, Verdict, quoted
from .._base.policy import Policy, Tool
from .._base.printable import printable
from .._base.ticket import Consent, Grounds, OpenWrite, Question, Ticket
from .._output import ending
from .._output.ending import CallEnd
from .._output.render import encode
from . import admission, approval, provenance, requests, settlement, writes
from .candidate import Candidate, uses_store
from .effects import Cancelled, Effects
from .state import State
from .validation import ToValidate, Validated, validate

# An approval can be outdated by the time that it is spent. After this many, the call gives up.
_MOST_QUESTIONS = 3
# The same for a validator's answers, which are outdated when a record or the taint changes.
_MOST_VALIDATIONS = 12
# How long a call waits for a sign of another process's write, and how often it looks, in seconds.
_LEASE_WAIT, _LEASE_POLL = 2.0, 0.02


class GuardedCall:
    """Provenance ignores what the run read after tick `as_of`, when the model chose the call."""

    def __init__(self, effects: Effects, call: Call, as_of: float = math.inf) -> None:
        self._effects, self._run, self.call, self.as_of = effects, effects.run, call, as_of
        self.tool = _entry_for(effects.policy, call)
        self._log = effects.open_log(call, self.tool)
        self.grounds = Grounds()
        self.checked: Checked | None = None
        self._binding = call.binding
        self.refusal = call.refusal
        self._ticket: Ticket | None = None
        self._replay: writes.Replay | None = None
        self._validated: Validated | None = None
        self._validations = 0
        self._rate: Rate | None = None
        # What is true of the tool if the caller gives up now.
        self._ran: Ran = "no"

    def make(self) -> Steps[Outcome]:
        """The whole call. A cancellation or Ctrl-C is recorded, and then propagates."""
        try:
            begun = yield from self.begin()
            if isinstance(begun, Ticket):
                begun = yield from self._close((yield from self._run_tool(begun)))
            if self._unheld_writes():
                yield from self._effects.raise_if_cancelled()
            return begun
        except GeneratorExit:
            raise
        except BaseException:
            yield from self.abandon()
            raise

    def begin(self) -> Steps[Ticket | Outcome]:
        """A ticket to run the tool, with the intent recorded; or else the recorded outcome."""
        self._log.start_timer()
        try:
            ticket = yield from self._admit()
            if isinstance(ticket, writes.Replay):
                self._replay = ticket
                return (yield from self._log.replayed(self.grounds, ticket.outcome))
            self._ticket = ticket
            if ticket.dry_run:
                return (yield from self._close(ending.dry_run(self._passed()[0].tool)))
            yield from self._log.intent(ticket)
        except (Refusal, Unavailable) as refusal:
            return (yield from self._close(ending.refused(refusal)))
        self._ran = "maybe"
        return ticket

    def abandon(self) -> Steps[None]:
        """The caller has given up, and will never pass an outcome on to the model."""
        unheld = self._unheld_writes()
        if not self._log.closed:
            yield from self._close(ending.cancelled(self._ran))
        elif unheld and self._log.status is Status.OK and self.call.ended is None:
            yield from self._effects.save(lambda state: state.tree.open_writes.update(unheld))

    def _unheld_writes(self) -> dict[str, OpenWrite]:
        """The writes that are closed on the understanding that the model reads this outcome."""
        if self._ticket is not None and self._ticket.write is not None:
            return {str(self._ticket.tick): self._ticket.write}
        return self._replay.closed if self._replay else {}

    def check(self) -> Steps[None]:
        """Sets `checked` or `refusal`. It is repeated after any wait, since a path may change."""
        if self.refusal is None:
            try:
                self.checked = yield from self._effects.compute(self.call.args, self._check)
                self._log.args = self.checked.values
            except Refusal as refusal:
                if refusal.violation and self._run.agent.on_violation != "continue":
                    refusal.halts = self._run.root.id
                    refusal.pauses = self._run.agent.on_violation == "pause"
                self.checked, self.refusal, self._log.args = None, refusal, None

    def decide(self) -> Steps[Decision]:
        """What `begin` would say, apart from rates and replays. It counts and records nothing."""
        may_wait = True

        def decide(state: State) -> Decision | ToValidate | writes.Leased:
            try:
                state.need_open(self._run)
                return admission.decide(state, self._candidate(None), may_wait)
            except Refusal as refusal:
                return Decision(Verdict.DENY, refusal.reason, refusal.rule)

        try:
            while True:
                yield from self.check()
                tool = self.tool
                found = yield from self._effects.transact(
                    decide,
                    kill_switch=True,
                    shared=tool is not None and uses_store(self._effects.policy, tool),
                    reads=self.call.args if tool is not None and tool.is_judged_by_values else None,
                )
                if isinstance(found, Decision):
                    return found
                if isinstance(found, ToValidate):
                    yield from self._validate(found)
                else:
                    may_wait = False
                    yield from self._wait_for_writes(found)
        except Unavailable as error:
            return Decision(Verdict.DENY, printable(str(error)))
        except Refusal as refusal:
            return Decision(Verdict.DENY, refusal.reason, refusal.rule)

    def _validate(self, shown: ToValidate) -> Steps[None]:
        binding, checked = self._passed()
        self._validations += 1
        if self._validations > _MOST_VALIDATIONS:
            message = "the run kept changing while the call was validated"
            self.refusal = Refusal(Status.ERROR, "validator", message)
        else:
            self._validated = yield from validate(
                self._effects, binding.tool, checked.values, shown
            )

    def _candidate(self, consent: Consent | None) -> Candidate:
        binding, checked = self._passed()
        return Candidate(
            self._effects,
            self.call,
            self._log.name,
            binding.tool,
            checked,
            self.as_of,
            self.grounds,
            consent,
            self._validated,
        )

    def _check(self) -> Checked:
        effects, binding = self._effects, self._granted()
        context = effects.context(binding.tool)
        checked = check_arguments(binding, self.call.args, context, effects.policy.observe)
        return checked if self.call.scope is None else within(self.call.scope, checked)

    def _granted(self) -> Binding:
        name, binding = self.call.tool, self._binding
        if not isinstance(name, str):
            raise Refusal(Status.INVALID, "argument", "a tool's name must be a string")
        if not (name in self._run.tools or (binding is not None and binding.implied)):
            raise _unlisted(self._effects.policy, self._run, name)
        self._binding = binding = binding or self._effects.binding(name)
        if binding.refusal is not None:
            raise binding.refusal.copy()
        return binding

    def _passed(self) -> tuple[Binding, Checked]:
        if self.refusal is not None:
            raise self.refusal
        assert self._binding is not None and self.checked is not None
        return self._binding, self.checked

    def _admit(self) -> Steps[Ticket | writes.Replay]:
        consent, questions, may_wait = None, 0, True
        while True:
            yield from self.check()
            if self.refusal is not None:
                return (yield from self._refuse(self.refusal))
            candidate = self._candidate(consent)
            if consent is not None and consent.digest == candidate.checked.digest:
                carry_over(*self._passed(), consent.args)
            answer = yield from admission.admit(candidate, may_wait)
            if isinstance(answer, writes.Leased):
                # Only once: a write that begins after this call came cannot be what it repeats.
                may_wait = False
                yield from self._wait_for_writes(answer)
            elif isinstance(answer, ToValidate):
                yield from self._validate(answer)
            elif not isinstance(answer, Question):
                self._rate = candidate.rate
                return answer
            elif (questions := questions + 1) > _MOST_QUESTIONS:
                message = "the call kept changing while it was approved"
                raise Refusal(Status.ERROR, "approval", message)
            else:
                consent = yield from approval.obtain(candidate, answer)
                self._validated = None
                self._log.start_timer()  # The wait for a person is no part of the call's duration.

    def _refuse(self, refusal: Refusal) -> Steps[writes.Replay]:
        """Raises it, with the halt that it brings, unless the run has stopped already.

        An approved call that has been made gets its first outcome, whatever would refuse it now.
        """
        waited_for = self.call.approval_id

        def refuse(state: State) -> writes.Replay:
            state.need_current(self._run)
            provenance.note(state, self._run, self.as_of, self.grounds)
            if waited_for is not None and (made := requests.first_outcome(state, waited_for)):
                return made
            state.need_open(self._run)
            raise refusal

        halts = refusal.halts is not None
        try:
            return (yield from self._effects.transact(refuse, kill_switch=True, durable=halts))
        except Unavailable:
            if halts:
                self._effects.save_later(refuse)
            raise refusal from None

    def _wait_for_writes(self, leased: writes.Leased) -> Steps[None]:
        """Waits for a sign of life from these writes. Without one, their effect is unknown."""
        effects = self._effects
        until = effects.clock() + _LEASE_WAIT

        def accounted_for(state: State) -> bool:
            return writes.are_accounted_for(state, leased, give_up=effects.clock() > until)

        while not (yield from effects.transact(accounted_for)):
            yield from effects.sleep(_LEASE_POLL)

    def _run_tool(self, ticket: Ticket) -> Steps[CallEnd]:
        binding, checked = self._passed()
        try:
            if binding.steps is not None:
                return ending.returned(binding.tool, (yield from binding.steps(checked.values)))
            attempt = yield from self._invoke(binding, checked, ticket.timeout)
        except (Refusal, Unavailable) as refusal:
            return ending.refused(refusal, self._ran)
        except Cancelled:
            self._ran = "no"
            raise
        if binding.tool.retries and attempt.may_pass:
            return (yield from self._retry(attempt, ticket.timeout))
        return (yield from _ended(self._effects, binding.tool, attempt, ticket.timeout))

    def _retry(self, attempt: Attempt, timeout: float) -> Steps[CallEnd]:
        """Tries again for as long as the failure may pass and the tool has retries left."""
        effects, (binding, checked) = self._effects, self._passed()
        tool, made = binding.tool, [attempt]
        while attempt.may_pass and len(made) <= tool.retries:
            yield from effects.back_off(len(made))
            try:
                # Checked afresh, since the last attempt may have changed its arguments, or a link.
                again = yield from effects.compute(self.call.args, self._check)
                if again.digest != checked.digest:
                    break
                carry_over(binding, again, checked.values)
                time_left = yield from admission.admit_retry(effects, tool, self._rate)
            except (Refusal, Unavailable):
                break
            retry = yield from self._invoke(binding, again, time_left)
            if retry.kind in ("unstarted", "expired"):
                break
            made.append(retry)
            # A try that was turned away does not undo what an earlier one may have done.
            if retry.kind != "busy":
                attempt, timeout = retry, time_left
        end = yield from _ended(effects, tool, attempt, timeout)
        end.attempts, end.timeouts = len(made), sum(each.kind == "timeout" for each in made)
        end.had_no_effect = all(each.had_no_effect for each in made)
        return end

    def _invoke(self, binding: Binding, checked: Checked, timeout: float) -> Steps[Attempt]:
        if not self._effects.swaps_possible(binding.tool):
            return self._log.invoke(binding, checked.typed, timeout)

        def check_and_invoke() -> Steps[Attempt]:
            """A job may have swapped a link between the first check and the freeze."""
            try:
                again = yield from self._effects.compute(self.call.args, self._check)
            except Refusal:
                again = None
            if again is None or again.digest != checked.digest:
                return Attempt("unstarted", detail="a path changed after it was checked")
            return (yield from self._log.invoke(binding, checked.typed, timeout))

        return self._effects.with_jobs_frozen(timeout, check_and_invoke())

    def _close(self, end: CallEnd) -> Steps[Outcome]:
        return settlement.close(self._effects, self._log, self.grounds, self._ticket, end)


def finish(effects: Effects, ticket: Ticket, attempt: Attempt) -> Steps[Outcome]:
    """Ends a call that `begin` admitted, perhaps in another process. Call it once for a ticket."""
    # If the policy has lost the tool since, nothing speaks for its result.
    tool = effects.policy.tools.get(ticket.tool) or Tool(ticket.tool, "", ticket.effect, math.inf)
    log = effects.open_log(Call(ticket.tool, ticket.args, ticket.call_id), tool, ticket)
    if attempt.kind == "unreported":
        # It holds no later write: most often the other program's user has said no.
        refusal = Refusal(Status.ERROR, "unreported", "its result never came", ran="maybe")
        end = replace(ending.refused(refusal), output=encode(None), effect_untold=False)
    else:
        end = yield from _ended(effects, tool, attempt, ticket.timeout)
    return (yield from settlement.close(effects, log, ticket.grounds, ticket, end))


def _ended(effects: Effects, tool: Tool, attempt: Attempt, timeout: float) -> Steps[CallEnd]:
    return effects.compute(attempt.value, ending.attempted, tool, attempt, timeout)


def _entry_for(policy: Policy, call: Call) -> Tool | None:
    if call.binding is not None and call.binding.implied:
        return call.binding.tool
    return policy.tools.get(call.tool) if isinstance(call.tool, str) else None


def _unlisted(policy: Policy, run: RunIdentity, name: str) -> Refusal:
    agent = run.agent
    if name in agent.tools:
        remedy = "its delegator narrowed this run to other tools"
    elif name in policy.tools:
        remedy = f"to allow it, add {name} to agents.{agent.name}.tools"
    else:
        close = get_close_matches(name[:100], agent.tools, 1)
        remedy = f"to allow it, define it under `tools` and add it to agents.{agent.name}.tools"
        remedy += f", unless {close[0]} was meant" if close else ""
    message = f"{agent.name} may not call {quoted(name)}"
    where = policy.source.cite("agents", agent.name, "tools")
    return Refusal(Status.DENIED, "unlisted_tool", message, where, remedy, violation=True)
