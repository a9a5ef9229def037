"""One agent's conversation with its model, as steps for either driver."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .._base.binding import Call, Steps
from .._base.conversation import WHOLE, Event, TurnEnd
from .._base.errors import Denied, Unavailable
from .._base.outcome import Outcome, Refusal, Status, approval_expired
from .._base.values import digest
from .._output import ending
from .._runtime.conversation import Overtaken, Progress, SavedTurn, WaitingCall
from .._runtime.driver import blocking, by_size
from .._runtime.session import Session
from .._wire import history as histories
from .._wire.format import (
    Answer,
    Message,
    Reply,
    Stop,
    ToolCall,
    accepted_arguments,
    sendable,
    stop_for,
)
from .._wire.model import Model, ModelError
from .._wire.schemas import restored
from ._asking import Asker
from ._history import History
from ._opening import Opening, Situation, opening
from ._result import AgentResult
from ._saved import find_saved, keep_recent
from ._sub_agent import answer_for_parent, unanswered
from ._team import Team
from ._waiting import WaitingCalls, notice

_FOREIGN_CALL = Refusal(
    Status.ERROR, "unknown_effect", "this call belongs to another run, and may have taken effect"
)


class NothingToAnswer(ValueError):
    """The run has no prompt that the history has not answered."""


class Conversation:
    """With `keep`, a new prompt adds to the run's conversation though no history is given."""

    def __init__(self, session: Session, model: Model, team: Team, *, keep: bool = False) -> None:
        self.session, self.model, self.team, self.keep = session, model, team, keep
        self.format, self.store = model._format, session.conversation(team.id)
        self.history = History(self.format)
        self.waiting = WaitingCalls()
        # How many prompts the run has had, and how many had reached the history when last saved.
        self.prompts = self.prompts_read = 0
        self.text = ""
        self.outcomes: list[Outcome] = []
        # The requests that keep the current turn from ending, each with its reason.
        self.blocking: dict[str, str] = {}
        # The same for each delegation's child, by the delegation's key.
        self._blocking_children: dict[str, dict[str, str]] = {}
        agents = [name for name in session.identity.agent.delegates if name in team.delegates]
        self.delegates = {f"delegate_to_{name}": name for name in agents}

    def run(self, history: object = None) -> Steps[AgentResult]:
        """Goes on until the model has answered the run's latest prompt, or cannot."""
        start = yield from self._open(history)
        try:
            stop, reason = yield from self._converse(start)
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, ModelError):
                error.history = self.history.for_caller()()
            yield from self._close(None)
            raise
        messages: Any = self.history.for_caller()
        yield from self._close(stop)
        return AgentResult(
            text=self.text,
            stop=stop,
            reason=reason,
            usage=self.team.usage,
            approval_ids=() if stop in ("halted", "limit") else tuple(self.waiting.undecided()),
            outcomes=tuple(self.outcomes),
            history=messages,
        )

    def _open(self, given: object) -> Steps[Opening]:
        session, format = self.session, self.format
        self.prompts, prompt = yield from session.latest_prompt()
        prompt = sendable(prompt) if prompt.strip() else ""
        progress = yield from self.store.take_over()
        self.waiting = WaitingCalls(progress.waiting)
        yield from self._look_at_requests()
        kept, known, is_given = yield from find_saved(session, self.store, progress, format, given)
        held: list[Message] | None = None
        if is_given and isinstance(given, list):
            added = given[len(kept) :]
            held = kept + (yield from by_size(added, histories.checked, added, format))
        elif given is not None:
            held = yield from by_size(given, histories.checked, given, format)
        undecided = progress.pending and bool(self.waiting.undecided())
        situation = Situation(
            held, kept, progress, prompt, self.prompts, self.keep, undecided, session.policy
        )
        start = opening(situation, format)
        idle = start.answered and start.answer is None and not self.waiting.all()
        if idle and (yield from session.halt()) is None:
            raise NothingToAnswer("there is no new prompt; give one to start() or add_prompt()")
        self.prompts_read = self.prompts if start.prompt is None else progress.prompts
        if start.answered:
            self.text = progress.answer or ""
        saved = len(kept) if start.messages[: len(kept)] == kept else 0
        if known is not None and saved:
            yield from by_size(added := start.messages[saved:], known.extend, added)
            # What was saved has been judged. Its last calls name the tools of what follows.
            self.history, unjudged = known, known.messages[saved - 1 :]
        else:
            unjudged = yield from by_size(start.messages, histories.checked, start.messages, format)
            self.history = yield from by_size(unjudged, History, format, unjudged)
        self.history.saved = saved
        self.history.paused = progress.paused and saved == len(self.history)
        events = yield from by_size(unjudged, histories.events, unjudged)
        events += [Event("call", c.tool) for c in format.open_calls(kept if saved else ())]
        yield from session.open_history(events)
        return start

    def _close(self, stop: Stop | None) -> Steps[None]:
        answer = self.text if stop == "done" or (stop == "pending" and not self.blocking) else None
        # A child that has answered is still on its parent's time.
        pause = self.session.identity.parent is None or stop in (None, "pending")
        progress = Progress(self.prompts_read, stop is None, bool(self.blocking), answer)
        with suppress(Overtaken, Refusal, Unavailable):
            yield from self._save(progress=progress, pause=pause)
            keep_recent(self.session, self.history)

    def _save(
        self,
        turn: SavedTurn | None = None,
        results: Sequence[str] = (),
        progress: Progress | None = None,
        pause: bool = False,
    ) -> Steps[None]:
        """Until `_close` says otherwise, the conversation is saved as interrupted."""
        history = self.history
        progress = (progress or Progress(self.prompts_read, interrupted=True))._replace(
            waiting=self.waiting.all(),
            length=len(history),
            digest=history.digest,
            paused=history.paused,
        )
        added = history.messages[history.saved :]
        try:
            yield from self.store.save(progress, added, turn, results, pause=pause)
        except Unavailable:  # It is saved once the store is back.
            history.saved = len(history)
            raise
        history.saved = len(history)

    def _converse(self, start: Opening) -> Steps[tuple[Stop, str]]:
        prompt, messages = start.prompt, self.history.messages
        if calls := self.format.open_calls(messages):
            yield from self._resume_turn(calls, has_prompt=prompt is not None)
        told = not self.blocking and (yield from self._make_decided_calls())
        if prompt is not None:
            self.history.add_user_message(prompt)
            self.prompts_read = self.prompts
        if start.answered and not told and (yield from self.session.halt()) is None:
            if undecided := self.waiting.undecided():
                return "pending", f"a person has yet to decide: {', '.join(undecided)}"
            return "done", ""
        self.text = ""
        bindings = (self._call(name, {}, "", "").binding for name in self.delegates)
        asker = Asker(self.session, self.model, self.team, filter(None, bindings))
        reply: Reply | None = None
        while True:
            if reply is None or reply.stop is None:
                yield from self.team.watcher.wait_for_reader()
            if (halt := (yield from self.session.halt())) is not None:
                return stop_for(halt[1]), halt[0]
            if self.blocking:
                return "pending", "\n".join(self.blocking.values())
            if reply is not None and reply.stop is not None:
                why = f"the model's turn ended with {reply.stop_reason}"
                return reply.stop, "" if reply.stop == "done" else why
            try:
                seconds = yield from self.session.begin_turn()
            except Refusal as refusal:
                return stop_for(refusal.cause), refusal.reason
            reply = yield from asker.ask(self.history, seconds)
            if reply is not None:
                yield from self._take_reply(reply)

    def _take_reply(self, reply: Reply) -> Steps[None]:
        """Adds a turn to the history, with the answers to its calls."""
        self.text = reply.text if reply.stop is not None else ""
        yield from self.session.read_history(histories.events(reply.messages))
        if reply.calls:
            self.team.watcher.calling(self.session.identity, reply)
            # If the reader leaves now, the turn is dropped, and so nobody makes its calls later.
            yield from self._announce(reply.calls)
        self.history.extend(reply.messages)
        if not reply.calls:
            self.history.paused = reply.stop is None
            return
        key, sent = self.history.digest, [(call.tool, call.id) for call in reply.calls]
        turn = SavedTurn(key, digest(self.prompts, key), sent, [None] * len(sent), {})
        if reply.runnable:
            # Before any call starts, so that whoever takes the turn up after a crash replays it.
            yield from self._save(turn)
        yield from self._make_calls(turn, reply.calls, reply.end, is_new=True)

    def _announce(self, calls: Sequence[ToolCall]) -> Steps[None]:
        shown = [call._replace(args=self._own_names(call.tool, call.args)) for call in calls]
        self.team.watcher.starting(self.session.identity, shown)
        return self.team.watcher.wait_for_reader()

    def _own_names(self, tool: str, args: Any) -> Any:
        return restored(args, self.session.policy.tools.get(tool))

    def _add_answers(self, calls: Sequence[ToolCall], answers: list[Answer]) -> Steps[list[str]]:
        """Adds them to the history, as a notice if there are no calls. Gives their results."""

        def add() -> list[str]:
            if calls:
                self.history.extend(messages := self.format.answers(calls, answers))
            else:
                messages = [self.history.add_user_message(self.format.content(*answers))]
            return histories.results_in(messages)

        # Media is too large to encode on an event loop.
        results: list[str] = (yield blocking(add)) if any(a.media for a in answers) else add()
        return results

    def _resume_turn(self, calls: list[ToolCall], has_prompt: bool) -> Steps[None]:
        """Ends the turn that the history ends with, unless it still has to wait for a person."""
        turn = yield from self.store.turn(self.history.digest)
        # Format 1 had another digest for a history that holds a very large integer.
        turn = turn or (yield from self.store.turn(digest(self.history.messages)))
        if turn is None:
            text = ending.refused(_FOREIGN_CALL).outcome(None).text
            results = yield from self._add_answers(calls, [Answer(text, True)] * len(calls))
            yield from self._save(None, results)
            return
        for index, (tool, id) in enumerate(turn.sent):
            calls[index] = calls[index]._replace(tool=tool, id=id)
        yield from self._announce([c for c, a in zip(calls, turn.answers, strict=True) if not a])
        # Whatever else the model has to read does not wait: it is told that the call does.
        has_news = has_prompt or any(call.scope != turn.scope for call in self.waiting.due())
        yield from self._make_calls(turn, calls, WHOLE, wait=not has_news)

    def _make_calls(
        self,
        turn: SavedTurn,
        calls: list[ToolCall],
        end: TurnEnd,
        *,
        is_new: bool = False,
        wait: bool = True,
    ) -> Steps[None]:
        """Makes the calls that have no answer. With `wait`, a pending one leaves the turn open."""
        ended: dict[int, Outcome] = {}

        def note(index: int, outcome: Outcome) -> None:
            ended[index] = outcome
            self.team.watcher.ended(self.session.identity, calls[index], outcome)

        batch = [
            self._call(call.tool, call.args, call.id, turn.scope, partial(note, index))
            for index, call in enumerate(calls)
            if turn.answers[index] is None
        ]
        try:
            yield from self.session.turn(batch, end).make_all()
            if is_new:
                yield from self._look_at_requests()
                self.waiting.forget_made()
            wait = wait and (yield from self.session.halt()) is None
        except GeneratorExit:
            raise
        except BaseException:
            if end.whole:  # A turn that is saved can be resumed, and one that was cut off must not.
                with suppress(Overtaken, Unavailable):
                    yield from self._save_answers(turn, calls, ended, wait)
            raise
        yield from self._save_answers(turn, calls, ended, wait)

    def _save_answers(
        self, turn: SavedTurn, calls: list[ToolCall], ended: dict[int, Outcome], wait: bool
    ) -> Steps[None]:
        told = list(turn.answers)
        for index, outcome in sorted(ended.items()):
            tool, args, id, _ = calls[index]
            told[index] = outcome.text, outcome.is_error
            requests = self._requests_of(turn.scope, id, outcome)
            args = accepted_arguments(args) if requests else {}
            call = WaitingCall(tool, args, id, turn.scope, list(requests))
            self.waiting.ended(call, outcome, is_delegation=tool in self.delegates)
            self.outcomes.append(outcome)
            if outcome.status is not Status.PENDING:
                turn.answers[index] = told[index]
                turn.media.update({index: outcome.media} if outcome.media else {})
            elif wait:
                self.blocking |= requests
        answers = [
            Answer(answer[0], answer[1], turn.media.get(index, ()))
            for index, answer in enumerate(told)
            if answer is not None
        ]
        results = [answer.text for answer in answers]
        if len(answers) == len(calls) and not self.blocking:
            results = yield from self._add_answers(calls, answers)
            turn.media.clear()
        yield from self._save(turn, results)

    def _look_at_requests(self) -> Steps[None]:
        if ids := self.waiting.ids():
            self.waiting.standings = yield from self.session.standings(ids)

    def _make_decided_calls(self) -> Steps[bool]:
        """Makes the calls of earlier turns that a person has decided. True if there were any."""
        yield from self._look_at_requests()
        due = self.waiting.due()
        if not due or (yield from self.session.halt()) is not None:
            return False
        for waited in due:
            shown = ToolCall(waited.tool, waited.args, waited.id, waited.id)
            yield from self._announce([shown])
            self.waiting.begin(waited)
            yield from self._save()
            call = self._call(waited.tool, waited.args, waited.id, waited.scope)
            call.refusal = approval_expired() if self.waiting.has_expired(waited) else None
            outcome = yield from self.session.call(call)
            self.outcomes.append(outcome)
            self.team.watcher.ended(self.session.identity, shown, outcome)
            requests = list(self._requests_of(waited.scope, waited.id, outcome))
            is_kept = self.waiting.ended(
                waited._replace(approval_ids=requests), outcome, is_delegation=bool(call.binding)
            )
            told = Answer(notice(waited, outcome, is_kept), False, outcome.media)
            yield from self._save(None, (yield from self._add_answers([], [told])))
        return True

    def _requests_of(self, scope: str, id: str, outcome: Outcome) -> dict[str, str]:
        """The requests that a call waits for, each with its reason."""
        if outcome.status is not Status.PENDING or outcome.approval_id is None:
            return {}
        return self._blocking_children.get(digest(scope, id)) or {
            outcome.approval_id: outcome.reason
        }

    def _call(
        self,
        tool: str,
        args: Any,
        id: str,
        scope: str,
        ended: Callable[[Outcome], None] | None = None,
    ) -> Call:
        call = Call(tool, self._own_names(tool, args), id, turn=scope, ended=ended)
        if (agent := self.delegates.get(tool)) is not None:
            work = partial(self._delegate, agent, digest(scope, id))
            call.binding = self.session.delegation(agent, work)
        else:
            call.approval_id = self.waiting.approval_of(scope, id)
        return call

    def _delegate(self, agent: str, key: str, args: dict[str, Any]) -> Steps[Any]:
        """A sub-agent's work. The parent's model reads a refusal's message, so that holds nothing
        that the child or its provider wrote."""
        if not args["task"].strip():
            raise Refusal(Status.INVALID, "argument", "`task` must say what to do")
        try:
            session = yield from self.session.delegate(agent, args["task"], args.get("tools"), key)
        except Denied as denied:
            message = f"the task cannot be handed to {agent}"
            raise Refusal(Status.DENIED, "rule", message, "", str(denied)) from None
        child = Conversation(session, self.team.delegates[agent], self.team, keep=True)
        try:
            result = yield from child.run()
            return (yield from answer_for_parent(session, result, child.waiting.ids()))
        except NothingToAnswer:  # The same call was made before, and ended that way.
            failure = unanswered(agent)
        except ModelError as error:
            failure = Refusal(Status.ERROR, "model", f"the model of {agent} failed", "", str(error))
        except Refusal as refusal:
            failure = refusal
        if failure.status is Status.PENDING:
            waiting = dict.fromkeys(child.waiting.ids(), failure.reason)
            self._blocking_children[key] = child.blocking or waiting
        else:
            yield from session.fail_task()
        # Otherwise the parent would take the task for untouched, and hand its writes out again.
        doubt = "; part of the task may have been done" * (failure.status is not Status.PENDING)
        raise replace(failure, message=failure.message + doubt, ran="yes") from None
