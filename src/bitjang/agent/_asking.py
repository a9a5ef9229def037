"""One request to a model: what it is told, what it answers, and what that costs."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from .._arguments.describe import describe_tool
from .._base.binding import Binding, Steps
from .._base.printable import printable
from .._base.tokens import Tokens
from .._runtime.driver import blocking, by_size
from .._runtime.session import Session
from .._wire.format import Reply
from .._wire.history import read_turn
from .._wire.incoming import Incoming
from .._wire.model import Model, ModelError
from ._history import History
from ._team import Team


class Asker:
    """Sends the same system prompt and tools each time, since thinking is signed over them."""

    def __init__(
        self, session: Session, model: Model, team: Team, delegations: Iterable[Binding]
    ) -> None:
        self._session, self._model, self._team = session, model, team
        self._system = _system_prompt(session)
        described = [describe_tool(binding, {}) for binding in delegations]
        tools = model._format.tools([*session.schemas(), *described])
        self._tools = {"tools": tools} if tools else {}

    def ask(self, history: History, seconds: float) -> Steps[Reply | None]:
        """The model's next turn, which is counted. None if the run's time ran out first."""
        model, run, watcher = self._model, self._session.identity, self._team.watcher
        request = model._format.body(self._system, history.messages) | self._tools
        incoming = Incoming(
            model._format, partial(watcher.saying, run) if watcher.streams else None
        )
        watcher.asking(run, model._label)
        try:
            answered = yield from self._exchange(request, incoming, history, seconds)
        except GeneratorExit:
            raise
        except BaseException:
            yield from self._leave(request, incoming)
            raise
        if answered is None:
            yield from self._leave(request, incoming)
            return None
        reply, response = answered
        incoming.finish(reply.text)
        watcher.said(run)
        yield from self._count(reply.tokens, response)
        return reply

    def _exchange(
        self, request: dict[str, Any], incoming: Incoming, history: History, seconds: float
    ) -> Steps[tuple[Reply, Any] | None]:
        session, model = self._session, self._model
        send = model._sender(session.identity.agent, incoming)
        attempt = yield from session.timed(f"the model {model._label}", send, seconds, request)
        if attempt.kind in ("timeout", "late", "expired"):
            return None
        problem = attempt.value if attempt.kind == "returned" else ModelError(attempt.detail)
        if not isinstance(problem, ModelError):
            try:
                work = read_turn, model._format, attempt.value, history
                return (yield from by_size(attempt.value, *work)), attempt.value
            except ValueError as error:
                problem = error
        raise ModelError(printable(f"{model._label}: {problem}"))

    def _leave(self, request: dict[str, Any], incoming: Incoming) -> Steps[None]:
        """A stream that had begun is billed, so leaving it early is no way around a limit."""
        incoming.abandoned = True
        self._team.watcher.said(self._session.identity)
        if incoming.events:
            yield from self._count((yield blocking(incoming.billed, request)), None)

    def _count(self, tokens: Tokens, response: Any) -> Steps[None]:
        cost = yield from self._session.record_turn(self._model._label, *tokens, response)
        self._team.count(tokens, cost)


def _system_prompt(session: Session) -> str:
    run = session.identity
    parts = [run.agent.instructions.strip(), session.system_notice()]
    if run.parent is not None and run.agent.returns is not None:
        schema = json.dumps(dict(run.agent.returns), ensure_ascii=False)
        parts.append(f"Your last message must be only JSON that fits this schema: {schema}")
    return "\n\n".join(filter(None, parts))
