"""Puts questions to a client of revision 2026-07-28, to which a server cannot send requests.

A question goes to the client as an `input_required` result, and the client repeats the request with
its answer and our `requestState`. That is a random name for state which never leaves this process,
so it cannot be forged; it is good for one use, with the request that it was issued for.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, NamedTuple

from .._upstream.messages import INVALID_PARAMS, Message, error_reply
from .._upstream.peer import Peer

_MAX_OPEN = 1_000

Resume = Callable[[Message], Awaitable[Message]]


class _OpenQuestion(NamedTuple):
    about: list[Any]
    expires: float
    resume: Resume


class OpenQuestions:
    """The questions that the client has yet to answer. Each expires after `lasts` seconds."""

    def __init__(self, lasts: float) -> None:
        self._lasts = lasts
        self._open: dict[str, _OpenQuestion] = {}

    def ask(self, request: Message, result: Message, resume: Resume) -> Message:
        """The reply that asks the question in `result`. `resume` handles the repeated request."""
        if len(self._open) >= _MAX_OPEN:
            del self._open[next(iter(self._open))]
        state = secrets.token_urlsafe(24)
        self._open[state] = _OpenQuestion(_about(request), monotonic() + self._lasts, resume)
        return {"result": {**result, "resultType": "input_required", "requestState": state}}

    async def resume(self, request: Message) -> Message:
        state = request["params"]["requestState"]
        found = self._open.pop(state, None) if isinstance(state, str) else None
        if found is None or found.expires < monotonic() or found.about != _about(request):
            why = "this requestState is unknown, used, expired, or for another request"
            return error_reply(INVALID_PARAMS, why)
        return await found.resume(request)


def _about(request: Message) -> list[Any]:
    """The parts of a request that must be the same when it is repeated."""
    params = request["params"]
    return [request["method"], params.get("name"), params.get("uri"), params.get("arguments") or {}]


class MultiRoundCall:
    """One guarded call, kept open while its server puts questions to the client.

    So the rounds are one call, with one record and one deadline; and a client cannot make the
    server run a write again by sending a continuation twice.
    """

    def __init__(self, questions: OpenQuestions, client: Peer, request: Message) -> None:
        self._questions, self._client = questions, client
        task = asyncio.current_task()
        assert task is not None
        # The task of the first request does the work of every round.
        self.task = task
        # This is replaced by the client's repeated request in each round.
        self.request = request
        # Once the first request has been answered with a question, later replies go through here.
        self._replies: asyncio.Queue[Message | Exception] | None = None

    def end(self, reply: Message | Exception) -> Message:
        """Answers the last round. Gives, or raises, the first request's reply if it awaits one."""
        if self._replies is not None:
            self._replies.put_nowait(reply)
            return {}
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def ask(self, result: Message) -> Any:
        """Puts a question to the client, and gives the client's `inputResponses`."""
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        async def resume(request: Message) -> Message:
            self.request = request
            if not answer.done():  # It is done already if the attempt that asked has timed out.
                answer.set_result(request["params"].get("inputResponses"))
            return await self._next_reply()

        question = self._questions.ask(self.request, result, resume)
        if self._replies is None:
            self._replies = asyncio.Queue()
            self._client.reply(self.request["id"], question)
        else:
            self._replies.put_nowait(question)
        return await answer

    async def _next_reply(self) -> Message:
        assert self._replies is not None
        try:
            reply = await self._replies.get()
        except asyncio.CancelledError:
            self.task.cancel()
            await asyncio.wait([self.task])
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply
