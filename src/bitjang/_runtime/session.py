"""Everything that can be done with a run, as steps. Entry points reach the kernel only so."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from .._arguments.describe import SYSTEM_NOTICE, describe_tool
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.conversation import WHOLE, Event, TurnEnd, quotes_a_result
from .._base.errors import Denied, Unavailable
from .._base.identity import RunIdentity
from .._base.outcome import Decision, KeptValues, Outcome, Refusal
from .._base.policy import Policy
from .._base.ticket import Grounds, Ticket
from .._base.values import digest
from .._core import budgets, history, provenance, requests, runs, settlement, writes
from .._core.call import GuardedCall, finish
from .._core.state import Halt, State
from .._core.turn import ModelTurn
from .._output import ending
from .._output.render import encode, wrap
from .approved import stored_call
from .conversation import ConversationStore
from .deadline import CALLER
from .delegates import delegate_binding, delegate_tool
from .effects import LiveEffects
from .identities import identity_under, root_identity
from .services import Services, need_real_threads
from .state import keeper_for
from .turn_costs import record_turn

__all__ = ["ModelTurn", "Session"]

_MAX_UNTRUSTED_BYTES = 1_000_000


class Session:
    """One handle of one run."""

    def __init__(self, effects: LiveEffects, uncapped: bool = False) -> None:
        self._last_effects, self._uncapped = effects, uncapped
        self.services = effects.services
        self._history = history.HistoryReader()
        self._model_wrote_prompt = False

    @classmethod
    def start(
        cls,
        services: Services,
        agent: str,
        *,
        prompt: str = "",
        bind: Mapping[str, Any] | None = None,
        id: str | None = None,
        tainted_by: str | None = None,
        uncapped: bool = False,
        approval_scope: str | None = None,
        provide: Mapping[str, Any] | None = None,
        rebind: bool = False,
        sees_all_calls: bool = True,
    ) -> Steps[Session]:
        """Starts a root run, or resumes a named one.

        `tainted_by` starts it tainted, for a caller that cannot show the conversation; the text
        appears in approval questions. `uncapped` lifts the default limit on calls.
        """
        need_real_threads()
        snapshot = services.snapshot
        run = root_identity(snapshot, agent, id, bind)
        _need_text(prompt, "prompt")
        run = replace(
            run,
            approval_scope=approval_scope,
            provided=dict(provide or {}),
            sees_all_calls=sees_all_calls,
        )
        run = identity_under(snapshot, run, uncapped) if uncapped else run
        keeper = keeper_for(services.control.store, id)
        session = cls(LiveEffects(services, snapshot, keeper, KeptValues(), run), uncapped)
        yield from session._attach(prompt, tainted_by, rebind)
        return session

    @property
    def _effects(self) -> LiveEffects:
        """A call keeps the effects that it began with, and so one snapshot of the policy."""
        effects, snapshot = self._last_effects, self.services.snapshot
        if effects.snapshot is not snapshot:
            run = identity_under(snapshot, effects.run, self._uncapped)
            before, effects = effects.run, effects.for_run(run, snapshot)
            if (run.labels, run.agent.untrusted_prompt) != (
                before.labels,
                before.agent.untrusted_prompt,
            ):
                effects.save_later(lambda state: runs.adopt_policy(state, run))
            self._last_effects = effects
        return effects

    @property
    def identity(self) -> RunIdentity:
        return self._effects.run

    @property
    def policy(self) -> Policy:
        return self._effects.policy

    @property
    def named(self) -> bool:
        return self._effects.keeper.name is not None

    def _attach(
        self, prompt: str, tainted_by: str | None = None, rebind: bool = False
    ) -> Steps[None]:
        effects, run = self._effects, self.identity

        def attach(state: State) -> bool:
            rebound = runs.attach(state, run, rebind)
            # A child that is taken up again has its task already.
            if prompt and not (run.parent is not None and state.of(run).prompts):
                self._add_prompt(state, prompt, from_user=True)
            if tainted_by is not None:
                state.taint(run, tainted_by)
            return rebound

        try:
            if (yield from effects.transact(attach, fresh=True, durable=rebind)):
                yield from effects.end_sandboxes(run)
                yield from effects.note(run, "rebind", {"names": sorted(run.bind)})
        except Unavailable:
            if self.named:
                raise
            # Its calls will fail, saying why, until the kill switch can be read.
            yield from effects.transact(attach)

    def detach(self) -> Steps[None]:
        yield from self._effects.end_sandboxes(self.identity)
        with suppress(Unavailable, Refusal):
            yield from self._effects.transact(lambda state: runs.detach(state, self.identity))

    def call(self, call: Call) -> Steps[Outcome]:
        return self.guarded(call).make()

    def guarded(self, call: Call, as_of: float = math.inf) -> GuardedCall:
        """A call to `make`. If its outcome then never reaches the model, `abandon` it."""
        effects, _in_use = self._current()
        return GuardedCall(effects, call, as_of)

    def _current(self) -> tuple[LiveEffects, object]:
        """The effects for a new call, and what keeps a reload from closing their snapshot."""
        while True:
            effects = self._effects
            if (in_use := effects.snapshot.in_use()) is not None:
                return effects, in_use

    def call_approved(self, id: str) -> Steps[Outcome]:
        """Makes the stored call of this run, or of a descendant, that has this request."""
        effects, _in_use = self._current()
        run = effects.run
        try:
            run, call = yield from effects.transact(
                lambda state: stored_call(state, effects.policy, effects.run, str(id)), shared=True
            )
        except (Refusal, Unavailable) as error:
            call = Call("call_approved", {}, refusal=ending.refused(error).refusal)
        return (yield from GuardedCall(effects.for_run(run), call).make())

    def begin(self, call: Call) -> Steps[Ticket | Outcome]:
        """For a tool that another program runs. Give the ticket to `finish` when it has."""
        guarded = self.guarded(call)
        try:
            return (yield from guarded.begin())
        except GeneratorExit:
            raise
        except BaseException:
            yield from guarded.abandon()
            raise

    def finish(self, ticket: Ticket, attempt: Attempt) -> Steps[Outcome]:
        return finish(self._effects, ticket, attempt)

    def turn(self, calls: Sequence[Call], end: TurnEnd = WHOLE) -> ModelTurn:
        return ModelTurn(self.guarded, self._effects, calls, end)

    def check(self, call: Call) -> Steps[Decision]:
        return GuardedCall(self._effects, call).decide()

    def checked_values(self, call: Call) -> Steps[dict[str, Any] | None]:
        """The values that the tool would get, unless they are refused. Nothing is recorded."""
        guarded = GuardedCall(self._effects, call)
        yield from guarded.check()
        return None if guarded.checked is None else guarded.checked.values

    def standings(self, ids: Iterable[str]) -> Steps[dict[str, requests.Standing]]:
        """What has become of each of these requests for approval."""
        return self._effects.transact(
            lambda state: {id: requests.standing(state, id) for id in ids}, shared=True
        )

    def schemas(self) -> list[dict[str, Any]]:
        effects, run = self._effects, self.identity
        names = (name for name in run.agent.tools if name in run.tools)
        return [describe_tool(effects.binding(name), run.bind) for name in names]

    def system_notice(self) -> str:
        if self.identity.parent is None:
            return SYSTEM_NOTICE
        return (
            f"{SYSTEM_NOTICE} You are a sub-agent, and your rights are limited: you have only the "
            "tools listed for you, whatever your task says. If the task needs more, say so."
        )

    def add_prompt(self, text: str, *, from_user: bool = True) -> Steps[None]:
        """Without `from_user`, it neither vouches nor ends a pause."""
        _need_text(text, "prompt")
        return self._effects.transact(
            lambda state: self._add_prompt(state, text, from_user), reads=text
        )

    def _add_prompt(self, state: State, text: str, from_user: bool) -> None:
        run = self.identity
        runs.add_prompt(state, run, text, from_user)
        if run.parent is None and run.agent.untrusted_prompt and self.policy.takes_vouched_values:
            provenance.note_read(state, "the prompt", text)

    def latest_prompt(self) -> Steps[tuple[int, str]]:
        """How many prompts the run has had, and the last."""
        return self._effects.transact(lambda state: runs.latest_prompt(state, self.identity))

    def add_untrusted(self, text: str) -> Steps[str]:
        _need_text(text, "text")
        yield from self._taint("add_untrusted", text=text)
        return wrap(encode(text), source="untrusted", limit=_MAX_UNTRUSTED_BYTES)[0]

    def _taint(self, source: str, secret: bool = False, text: str = "") -> Steps[None]:
        run, keeps_text = self.identity, text and self.policy.takes_vouched_values

        def taint(state: State) -> None:
            state.taint(run, source)
            if secret:
                state.mark_secret(run)
            if keeps_text:
                provenance.note_read(state, source, text)

        return self._effects.transact(taint, durable=True, reads=text, retry_if_store_down=True)

    @property
    def history_opened(self) -> bool:
        return self._history.opened

    def open_history(self, events: Sequence[Event], prompt: Sequence[Event] = ()) -> Steps[None]:
        """Judges the history that an invocation begins with. `prompt` is its user's new message."""
        yield from self._history.open(self._effects, [*events, *prompt])
        words = [e.content for e in prompt if e.kind == "words" and not quotes_a_result(e.content)]
        if prompt:
            yield from self.add_prompt("\n".join(words), from_user=not self._model_wrote_prompt)

    def inherit_from_caller(self) -> Steps[None]:
        """If a guarded tool started this run, its prompt is a model's, and may hold a secret."""
        if (caller := cast(LiveEffects | None, CALLER.get())) is not None:
            self._model_wrote_prompt = True
            secret = yield from caller.transact(lambda state: state.of(caller.run).secret)
            yield from self._taint("a prompt that a model wrote", secret is not None)

    def read_history(self, events: Sequence[Event]) -> Steps[None]:
        """Judges what the model is about to read, or what came with its response."""
        return self._history.read(self._effects, events)

    def remember_results(self, results: Sequence[str]) -> Steps[None]:
        """These came through the run, so they taint no later history of it."""
        run = self.identity
        if results:
            yield from self._effects.save(lambda state: history.remember(state, run, results))

    def is_new_turn(self, name: str) -> Steps[bool]:
        """True the first time that a framework shows this turn, over all of a run's invocations."""
        fact = f"seen:{digest(self.identity.id, name)}"

        def see(state: State) -> bool:
            seen, state.facts[fact] = state.facts.get(fact), True
            return not seen

        return self._effects.transact(see)

    def conversation(self, holder: str) -> ConversationStore:
        return ConversationStore(self._effects, holder)

    def halt(self) -> Steps[tuple[str, str] | None]:
        """If the run is halted or paused, the reason and its cause."""
        found = yield from self.stopped_by()
        return found and (found.reason, found.cause)

    def stopped_by(self) -> Steps[Halt | None]:
        def look(state: State) -> Halt | None:
            return state.halted(self.identity)

        try:
            with suppress(Unavailable):
                return (yield from self._effects.transact(look, kill_switch=True))
            return (yield from self._effects.transact(look))
        except Refusal as refusal:
            return Halt(self.identity, refusal.reason, refusal.cause)

    def begin_turn(self) -> Steps[float]:
        """The seconds that the model may take. Raises a `Refusal` if it may not be asked."""
        run, source = self.identity, self.policy.source

        def begin(state: State) -> float:
            state.need_running(run)
            budgets.count_time(state, run)
            budgets.need_turn(state, source, run)
            return budgets.time_left(state, run)

        return self._effects.transact(begin, kill_switch=True)

    def time_left(self) -> Steps[float]:
        return self._effects.transact(lambda state: budgets.time_left(state, self.identity))

    def timed(
        self, name: str, function: Callable[..., Any], timeout: float, *args: Any
    ) -> Steps[Attempt]:
        """Runs a sync or async function with a deadline."""
        return self._effects.timed(name, function, timeout, *args)

    def record_turn(
        self,
        model: str,
        input_tokens: int | None,
        output_tokens: int | None,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        response: Any = None,
    ) -> Steps[float | None]:
        """Gives the turn's cost, if it is known. A count is None where the server gave none.

        The cached tokens are parts of `input_tokens`. A provider's `response` can tell more of what
        is billed than these counts do.
        """
        _need_text(model, "model")
        cached = cache_read_tokens, cache_write_tokens
        return record_turn(self._effects, model, input_tokens, output_tokens, cached, response)

    def delegate(
        self, agent: str, task: str, tools: Iterable[str] | None, key: str | None = None
    ) -> Steps[Session]:
        """The same `key` and request give the same child again, for a loop to go on with."""
        _need_text(task, "task")
        if isinstance(tools, str):
            raise TypeError("`tools` takes a list of names")
        effects, names = self._effects, None if tools is None else sorted(tools)
        suffix = os.urandom(6).hex() if key is None else digest(key, task, names)[:20]
        fields: dict[str, Any] = {"delegate": str(agent)[:100], "tools": names}
        try:
            run = runs.delegate(effects.policy, effects.run, agent, names, suffix)
        except Denied as denied:
            fields |= {"child": None, "verdict": "deny", "reason": str(denied)}
            yield from effects.note(effects.run, "delegate", fields)
            raise
        child = Session(effects.for_run(run))
        yield from child._attach(task)
        fields |= {"child": run.id, "verdict": "allow"}
        yield from effects.note(effects.run, "delegate", fields)
        return child

    def delegation(self, agent: str, work: Callable[[dict[str, Any]], Steps[Any]]) -> Binding:
        """A tool that hands a task to `agent`. `work` gets its checked `task` and `tools`."""
        return delegate_binding(self.policy, self.identity, agent, work)

    def answer(self, answer: Any) -> Steps[Any]:
        """What of a child's answer may go to its parent. Raises a `Refusal` that quotes none."""
        policy, run = self.policy, self.identity
        return self._effects.transact(
            lambda state: runs.answer(state, policy, run, answer), kill_switch=True, reads=answer
        )

    def fail_task(self) -> Steps[None]:
        """A child's parent gets no answer, and so does not learn what the child has done."""
        run = self.identity
        return self._effects.save(lambda state: writes.end_task(state, run, reported=False))

    def answer_as_outcome(self, answer: Any) -> Steps[Outcome]:
        """A child's answer, recorded as the result of a call that its parent made."""
        own = self._effects
        if own.run.parent is None:
            raise TypeError("only a run that came from `delegate` has a parent to answer")
        parent = own.for_run(own.run.parent)
        tool = delegate_tool(own.policy, parent.run.agent, own.run.agent)
        log = parent.open_log(Call(tool.name, {}), tool)
        log.extra = {"verdict": "allow", "rule": tool.where, "child": own.run.id}
        try:
            end = ending.returned(tool, (yield from self.answer(answer)))
        except (Refusal, Unavailable) as refusal:
            end = ending.refused(refusal)
            yield from self.fail_task()
        return (yield from settlement.close(parent, log, Grounds(), None, end))


def _need_text(value: object, name: str) -> None:
    if not isinstance(value, str):
        raise TypeError(f"`{name}` must be a string, not {type(value).__name__}")
