"""One agent's conversation with its model, as steps for either driver."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .._arguments.describe import describe_tool
from .._base.binding import Call, Steps
from .._base.conversation import WHOLE, TurnEnd
from .._base.errors import Denied, Unavailable
from .._base.outcome import Outcome, Refusal, Status
from .._base.printable import printable
from .._base.values import digest
from .._output import ending
from .._runtime.conversation import Overtaken, Progress, SavedTurn, WaitingCall
from .._runtime.driver import blocking
from .._runtime.session import Session
from .._wire import history as histories
from .._wire.format import (
    Answer,
    Message,
    Reply,
    Stop,
    ToolCall,
    accepted_arguments,
    read,
    stop_for,
)
from .._wire.model import Model, ModelError
from ._history import History
from ._opening import Opening, Situation, opening
from ._result import AgentResult
from ._team import Team
from ._waiting import EXPIRED, WaitingCalls, notice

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
                error.history = self.history.messages
            yield from self._close(None)
            raise
        yield from self._close(stop)
        return AgentResult(
            text=self.text,
            stop=stop,
            reason=reason,
            usage=self.team.usage,
            approval_ids=() if stop in ("halted", "limit") else tuple(self.waiting.undecided()),
            outcomes=tuple(self.outcomes),
            history=self.history.messages,
        )

    def _open(self, given: object) -> Steps[Opening]:
        session, format = self.session, self.format
        self.prompts, prompt = yield from session.latest_prompt()
        # Half of a surrogate pair, as from a command line in another encoding, cannot be sent.
        prompt = prompt.encode(errors="replace").decode() if prompt.strip() else ""
        progress = yield from self.store.take_over()
        self.waiting = WaitingCalls(progress.waiting)
        yield from self._look_at_requests()
        known = History.continuing(format, given, progress.length, progress.digest)
        held: list[Message] | None
        if known is not None:
            held, kept = known.messages, known.messages[: known.saved]
        else:
            held = None if given is None else histories.checked(given, format)
            kept = (yield from self.store.messages()) if progress.length else []
        undecided = progress.pending and bool(self.waiting.undecided())
        situation = Situation(held, kept, progress, prompt, self.prompts, self.keep, undecided)
        start = opening(situation, format)
        idle = start.answered and start.answer is None and not self.waiting.all()
        if idle and (yield from session.halt()) is None:
            raise NothingToAnswer("there is no new prompt; give one to start() or add_prompt()")
        self.prompts_read = self.prompts if start.prompt is None else progress.prompts
        if start.answered:
            self.text = progress.answer or ""
        if known is not None:
            # What was saved has been judged. Its last message may name the tools of what follows.
            self.history, unjudged = known, known.messages[known.saved - 1 :]
        else:
            unjudged = histories.checked(start.messages, format)
            self.history = History(format, unjudged)
            self.history.saved = len(kept) if unjudged[: len(kept)] == kept else 0
        yield from session.open_history(histories.events(unjudged))
        return start

    def _close(self, stop: Stop | None) -> Steps[None]:
        answer = self.text if stop == "done" or (stop == "pending" and not self.blocking) else None
        # A child that has answered is still on its parent's time.
        pause = self.session.identity.parent is None or stop in (None, "pending")
        progress = Progress(self.prompts_read, stop is None, bool(self.blocking), answer)
        with suppress(Overtaken, Refusal, Unavailable):
            yield from self._save(progress=progress, pause=pause)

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
            waiting=self.waiting.all(), length=len(history), digest=history.digest
        )
        added, history.saved = history.messages[history.saved :], len(history)
        return self.store.save(progress, added, turn, results, pause=pause)

    def _converse(self, start: Opening) -> Steps[tuple[Stop, str]]:
        prompt, messages = start.prompt, self.history.messages
        if messages and (calls := self.format.calls(messages[-1])):
            yield from self._resume_turn(calls, has_prompt=prompt is not None)
        told = not self.blocking and (yield from self._make_decided_calls())
        if prompt is not None:
            self.history.extend([{"role": "user", "content": prompt}])
            self.prompts_read = self.prompts
        if start.answered and not told and (yield from self.session.halt()) is None:
            if undecided := self.waiting.undecided():
                return "pending", f"a person has yet to decide: {', '.join(undecided)}"
            return "done", ""
        self.text = ""
        # These are the same in every request, since thinking blocks are signed over them.
        system, tools = self._system(), self._tools()
        reply: Reply | None = None
        while True:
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
            request = self.format.body(system, messages) | ({"tools": tools} if tools else {})
            reply = yield from self._ask(request, seconds)
            if reply is not None:
                yield from self._take_reply(reply)

    def _system(self) -> str:
        run = self.session.identity
        parts = [run.agent.instructions.strip(), self.session.system_notice()]
        if run.parent is not None and run.agent.returns is not None:
            schema = json.dumps(dict(run.agent.returns), ensure_ascii=False)
            parts.append(f"Your last message must be only JSON that fits this schema: {schema}")
        return "\n\n".join(filter(None, parts))

    def _tools(self) -> list[dict[str, Any]]:
        bindings = (self._call(name, {}, "", "").binding for name in self.delegates)
        delegations = [describe_tool(binding, {}) for binding in bindings if binding]
        return self.format.tools([*self.session.schemas(), *delegations])

    def _ask(self, request: dict[str, Any], seconds: float) -> Steps[Reply | None]:
        """None if the run's time ran out first."""
        label = self.model._label
        self.team.watcher.asking(self.session.identity, label)
        send = self.model._sender()
        attempt = yield from self.session.timed(f"the model {label}", send, seconds, request)
        if attempt.kind in ("timeout", "late", "expired"):
            return None
        problem = attempt.value if attempt.kind == "returned" else ModelError(attempt.detail)
        if not isinstance(problem, ModelError):
            try:
                reply: Reply = yield blocking(read, self.format, attempt.value, self.history)
                return reply
            except ValueError as error:
                problem = error
        raise ModelError(printable(f"{label}: {problem}"))

    def _take_reply(self, reply: Reply) -> Steps[None]:
        """Adds a turn to the history, with the answers to its calls."""
        session, tokens = self.session, (reply.input_tokens, reply.output_tokens)
        self.team.count(reply, (yield from session.record_turn(self.model._label, *tokens)))
        self.text = reply.text if reply.stop is not None else ""
        if reply.message is None:
            return
        yield from session.read_history(histories.events([reply.message]))
        self.history.extend([reply.message])
        if not reply.calls:
            return
        self.team.watcher.calling(session.identity, reply)
        key, sent = self.history.digest, [(call.tool, call.id) for call in reply.calls]
        turn = SavedTurn(key, digest(self.prompts, key), sent, [None] * len(sent))
        if reply.runnable:
            # Before any call starts, so that whoever takes the turn up after a crash replays it.
            yield from self._save(turn)
        yield from self._make_calls(turn, reply.calls, reply.end, is_new=True)

    def _resume_turn(self, calls: list[ToolCall], has_prompt: bool) -> Steps[None]:
        """Ends the turn that the history ends with, unless it still has to wait for a person."""
        turn = yield from self.store.turn(self.history.digest)
        # Format 1 had another digest for a history that holds a very large integer.
        turn = turn or (yield from self.store.turn(digest(self.history.messages)))
        if turn is None:
            text = ending.refused(_FOREIGN_CALL).outcome(None).text
            self.history.extend(self.format.answers(calls, [Answer(text, True)] * len(calls)))
            yield from self._save(None, [text])
            return
        for index, (tool, id) in enumerate(turn.sent):
            calls[index] = calls[index]._replace(tool=tool, id=id)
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
            elif wait:
                self.blocking |= requests
        answers = [Answer(*answer) for answer in told if answer is not None]
        if len(answers) == len(calls) and not self.blocking:
            self.history.extend(self.format.answers(calls, answers))
        yield from self._save(turn, [answer.text for answer in answers])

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
            self.waiting.begin(waited)
            yield from self._save()
            call = self._call(waited.tool, waited.args, waited.id, waited.scope)
            call.refusal = EXPIRED.copy() if self.waiting.has_expired(waited) else None
            outcome = yield from self.session.call(call)
            self.outcomes.append(outcome)
            shown = ToolCall(waited.tool, waited.args, waited.id, waited.id)
            self.team.watcher.ended(self.session.identity, shown, outcome)
            requests = list(self._requests_of(waited.scope, waited.id, outcome))
            is_kept = self.waiting.ended(
                waited._replace(approval_ids=requests), outcome, is_delegation=bool(call.binding)
            )
            text = notice(waited, outcome, is_kept)
            self.history.extend([{"role": "user", "content": text}])
            yield from self._save(None, [text])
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
        call = Call(tool, args, id, turn=scope, ended=ended)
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
            return (yield from session.answer((yield from _answer_of(child))))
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


def _answer_of(child: Conversation) -> Steps[str]:
    name = child.session.identity.agent.name
    unanswered = Refusal(Status.ERROR, "answer", f"{name} gave no whole answer")
    try:
        result = yield from child.run()
    except NothingToAnswer:  # The same call was made before, and ended that way.
        raise unanswered from None
    # An approved call that could not be made yet keeps the task open, or it would be lost.
    if result.stop in ("pending", "done") and (ids := child.waiting.ids()):
        what = (
            "for a person to approve a call" if result.approval_ids else "to make an approved call"
        )
        first = (*result.approval_ids, *ids)[0]
        raise Refusal(Status.PENDING, "approval", f"{name} waits {what}", approval_id=first)
    if result.stop in ("truncated", "refused"):
        raise replace(unanswered, remedy=result.reason)
    if result.stop == "limit" and (yield from child.session.time_left()) <= 0:
        message = f"{name} did not answer in time, and was stopped"
        raise Refusal(Status.TIMEOUT, "limit", message, "", result.reason)
    # If it was stopped otherwise, `Session.answer` refuses this, and says why.
    return result.text
