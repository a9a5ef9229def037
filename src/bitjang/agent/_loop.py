"""One agent's conversation with its model, as steps for either driver."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from .._arguments.describe import describe_tool
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.errors import Denied, Unavailable
from .._base.outcome import Outcome, Refusal, Status
from .._base.printable import printable
from .._base.values import digest
from .._core import budgets
from .._output import ending
from .._runtime.session import Session
from .._wire import history as histories
from .._wire.format import Answer, Message, Reply, Stop, ToolCall, read, stop_for
from .._wire.model import Model, ModelError
from ._memory import Memory, Overtaken, Talk, Turn
from ._opening import Opening, may_hold_a_secret, opening
from ._result import AgentResult
from ._team import Team

_STRANGE_CALL = Refusal(
    Status.ERROR, "unknown_effect", "this call belongs to another run, and may have taken effect"
)


class Conversation:
    """With `keep`, a new prompt adds to the run's conversation though no history is given."""

    def __init__(self, session: Session, model: Model, team: Team, *, keep: bool = False) -> None:
        self.session, self.model, self.team, self.keep = session, model, team, keep
        self.format, self.memory = model._format, Memory(session, team.id)
        self.history: list[Message] = []
        self.prompts = 0
        self.text = ""
        self.outcomes: list[Outcome] = []
        # For each request that the current turn waits on, why.
        self.waiting: dict[str, str] = {}
        agents = [name for name in session.place.agent.delegates if name in team.delegates]
        self.delegates = {f"delegate_to_{name}": name for name in agents}

    def hold(self, history: object = None) -> Steps[AgentResult]:
        """Goes on until the model has answered the run's latest prompt, or cannot."""
        start = yield from self._open(history)
        try:
            stop, reason = yield from self._converse(start)
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, ModelError):
                error.history = self._copy()
            yield from self._close(None)
            raise
        yield from self._close(stop)
        return AgentResult(
            text=self.text,
            stop=stop,
            reason=reason,
            usage=self.team.usage,
            approval_ids=tuple(self.waiting) if stop == "pending" else (),
            outcomes=tuple(self.outcomes),
            history=self._copy(),
        )

    def _copy(self) -> list[Message]:
        """The caller may change it, and the run's memory must not."""
        return histories.checked(self.history, self.format)

    def _open(self, history: object) -> Steps[Opening]:
        session, format = self.session, self.format
        given = None if history is None else histories.checked(history, format)
        self.prompts, prompt = yield from session.latest_prompt()
        # Half of a surrogate pair, as from a command line in another encoding, cannot be sent.
        prompt = prompt.encode(errors="replace").decode() if prompt.strip() else ""
        talk = yield from self.memory.take_over()
        start = opening(talk, given, prompt, self.prompts, format, self.keep)
        if start is None:
            if (yield from session.halt()) is None:
                raise NothingToAnswer("there is no new prompt; give one to start() or add_prompt()")
            start = Opening(talk.history if given is None else given)
        self.history = histories.checked(start.history, format)
        if not (yield from self.memory.has_read(self.history)):
            yield from session.taint("the tool results in its history")
            if may_hold_a_secret(session.world.policy, self.history, format):
                yield session.world.transact(lambda tree: tree.mark_secret(session.place))
        if histories.quotes_outside_text(given or ()):
            yield from session.taint("the outside text in its history")
        return start

    def _close(self, stop: Stop | None) -> Steps[None]:
        unfinished = stop in (None, "pending")
        talk = Talk(self.prompts, self.history, unfinished, self.text if stop == "done" else None)
        with suppress(Overtaken, Refusal, Unavailable):
            yield from self.memory.save(talk, pause=self.session.place.parent is None or unfinished)

    def _save(self, turn: Turn | None, read: Sequence[Any] = ()) -> Steps[None]:
        return self.memory.save(Talk(self.prompts, self.history, True), turn, read)

    def _converse(self, start: Opening) -> Steps[tuple[Stop, str]]:
        if start.answer is not None and (yield from self.session.halt()) is None:
            self.text = start.answer
            return "done", ""
        prompt = start.prompt
        if self.history and (calls := self.format.calls(self.history[-1])):
            # A new message does not wait for an approval: the model is told that the call does.
            yield from self._take_up(calls, wait=prompt is None)
        if prompt is not None:
            self.history.append({"role": "user", "content": prompt})
        # The same in every request, since thinking blocks are signed over them.
        system, tools = self._system(), self._tools()
        reply: Reply | None = None
        while True:
            if (halt := (yield from self.session.halt())) is not None:
                return stop_for(halt[1]), halt[0]
            if self.waiting:
                return "pending", "\n".join(self.waiting.values())
            if reply is not None and reply.stop is not None:
                why = f"the model's turn ended with {reply.stop_reason}"
                return reply.stop, "" if reply.stop == "done" else why
            try:
                seconds = yield from self.session.begin_turn()
            except Refusal as refusal:
                return stop_for(refusal.cause), refusal.reason
            request = self.format.body(system, self.history) | ({"tools": tools} if tools else {})
            reply = yield from self._ask(request, seconds)
            if reply is not None:
                yield from self._take(reply)

    def _system(self) -> str:
        place = self.session.place
        parts = [place.agent.instructions.strip(), self.session.system_notice()]
        if place.parent is not None and place.agent.returns is not None:
            schema = json.dumps(dict(place.agent.returns), ensure_ascii=False)
            parts.append(f"Your last message must be only JSON that fits this schema: {schema}")
        return "\n\n".join(filter(None, parts))

    def _tools(self) -> list[dict[str, Any]]:
        offers = (self._delegation(name, "") for name in self.delegates.values())
        delegations = [describe_tool(binding, {}) for binding in offers]
        return self.format.tools([*self.session.schemas(), *delegations])

    def _ask(self, request: dict[str, Any], seconds: float) -> Steps[Reply | None]:
        """None if the run's time ran out first."""
        label = self.model._label
        self.team.watcher.asking(self.session.place, label)
        attempt: Attempt = yield self.session.world.timed(
            f"the model {label}", self.model._sender(), seconds, request
        )
        if attempt.kind in ("timeout", "late", "expired"):
            return None
        problem = attempt.value if attempt.kind == "returned" else ModelError(attempt.detail)
        if not isinstance(problem, ModelError):
            try:
                return read(self.format, attempt.value, self.history)
            except ValueError as error:
                problem = error
        raise ModelError(printable(f"{label}: {problem}"))

    def _take(self, reply: Reply) -> Steps[None]:
        """Adds a turn to the history, with the answers to its calls."""
        session, tokens = self.session, (reply.input_tokens, reply.output_tokens)
        self.team.count(reply, (yield from session.record_turn(self.model._label, *tokens)))
        self.text = reply.text if reply.stop is not None else ""
        if reply.message is None:
            return
        if hosted := list(histories.results([reply.message])):
            yield from session.taint("a tool that the provider ran")
        self.history.append(reply.message)
        if not reply.calls:
            if hosted:
                yield from self._save(None, hosted)
            return
        self.team.watcher.calling(session.place, reply)
        key, sent = digest(self.history), [(call.tool, call.id) for call in reply.calls]
        turn = Turn(key, digest(self.prompts, key), sent, [None] * len(sent))
        if reply.runnable:
            # Before any call starts, so that whoever takes the turn up after a crash replays it.
            yield from self._save(turn, hosted)
        yield from self._answer(turn, reply.calls, None if reply.runnable else reply.stop_reason)

    def _take_up(self, calls: list[ToolCall], *, wait: bool) -> Steps[None]:
        """Ends the turn that the history ends with."""
        turn = yield from self.memory.turn(self.history)
        if turn is None:
            text = ending.refused(_STRANGE_CALL).outcome(None)[0].text
            self.history += self.format.answers(calls, [Answer(text, True)] * len(calls))
            yield from self._save(None, [text])
            return
        for index, (tool, id) in enumerate(turn.sent):
            calls[index] = calls[index]._replace(tool=tool, id=id)
        yield from self._answer(turn, calls, wait=wait)

    def _answer(
        self, turn: Turn, calls: list[ToolCall], cut_by: str | None = None, *, wait: bool = True
    ) -> Steps[None]:
        """Makes the calls that have no answer. With `wait`, a pending one leaves the turn open."""
        session, ended = self.session, {}

        def end(index: int, outcome: Outcome) -> None:
            ended[index] = outcome
            self.team.watcher.ended(session.place, calls[index], outcome)

        batch = []
        for index, (tool, args, id, _) in enumerate(calls):
            if turn.answers[index] is None:
                agent = self.delegates.get(tool)
                binding = self._delegation(agent, digest(turn.scope, id)) if agent else None
                batch.append(Call(tool, args, id, binding, None, turn.scope, partial(end, index)))
        try:
            yield from session.batch(batch) if cut_by is None else session.skip(batch, cut_by)
            wait = wait and (yield from session.halt()) is None
        except GeneratorExit:
            raise
        except BaseException:
            if cut_by is None:  # A turn that is remembered can be taken up, and this must not be.
                with suppress(Overtaken, Unavailable):
                    yield from self._settle(turn, calls, ended, wait)
            raise
        yield from self._settle(turn, calls, ended, wait)

    def _settle(
        self, turn: Turn, calls: list[ToolCall], ended: dict[int, Outcome], wait: bool
    ) -> Steps[None]:
        told = list(turn.answers)
        for index, outcome in sorted(ended.items()):
            self.outcomes.append(outcome)
            told[index] = Answer(outcome.text, outcome.is_error)
            if outcome.status is not Status.PENDING:
                turn.answers[index] = told[index]
            elif outcome.approval_id is not None:
                self.waiting.setdefault(outcome.approval_id, outcome.reason)
        if not wait:
            self.waiting.clear()
        answers = [answer for answer in told if answer is not None]
        if len(answers) == len(calls) and not self.waiting:
            self.history += self.format.answers(calls, answers)
        yield from self._save(turn, [answer.text for answer in answers])

    def _delegation(self, agent: str, key: str) -> Binding:
        return self.session.delegation(agent, partial(self._delegate, agent, key))

    def _delegate(self, agent: str, key: str, args: dict[str, Any]) -> Steps[Any]:
        """A sub-agent's work. The parent's model reads a refusal's message, so that holds nothing
        that the child or its provider wrote."""
        if not args["task"].strip():
            raise Refusal(Status.INVALID, "argument", "`task` must say what to do")
        try:
            child = yield from self.session.delegate(agent, args["task"], args.get("tools"), key)
        except Denied as denied:
            message = f"the task cannot be handed to {agent}"
            raise Refusal(Status.DENIED, "rule", message, "", str(denied)) from None
        conversation = Conversation(child, self.team.delegates[agent], self.team, keep=True)
        try:
            return (yield from child.answer((yield from self._hear(conversation))))
        except ModelError as error:
            failure = Refusal(Status.ERROR, "model", f"the model of {agent} failed", "", str(error))
        except Refusal as refusal:
            failure = refusal
        # Or the parent would take the task for untouched, and hand its writes out again.
        doubt = "; part of the task may have been done" * (failure.status is not Status.PENDING)
        raise replace(failure, message=failure.message + doubt, ran="yes") from None

    def _hear(self, child: Conversation) -> Steps[str]:
        place = child.session.place
        name = place.agent.name
        unanswered = Refusal(Status.ERROR, "answer", f"{name} gave no whole answer")
        try:
            result = yield from child.hold()
        except NothingToAnswer:  # The same call was made before, and ended that way.
            raise unanswered from None
        if result.stop == "pending":
            self.waiting |= child.waiting
            message, first = f"{name} waits for a person to approve a call", result.approval_ids[0]
            raise Refusal(Status.PENDING, "approval", message, approval_id=first)
        if result.stop in ("truncated", "refused"):
            raise replace(unanswered, remedy=result.reason)
        if result.stop == "limit":
            left = yield child.session.world.transact(lambda tree: budgets.time_left(tree, place))
            if left <= 0:
                message = f"{name} did not answer in time, and was stopped"
                raise Refusal(Status.TIMEOUT, "limit", message, "", result.reason)
        # If it was stopped otherwise, `answer` refuses this, and says why.
        return result.text


class NothingToAnswer(ValueError):
    """The run has no prompt that the history has not answered."""
