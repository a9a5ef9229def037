"""Sends a checked call to its server, and relays the questions that the server asks about it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._base.attempt import Attempt, failed
from .._base.binding import Binding, Shaped
from .._upstream.messages import (
    CAPABILITIES_KEY,
    CONTINUATION_KEYS,
    INTERNAL_ERROR,
    LOG_LEVEL_KEY,
    BadAnswer,
    Message,
    NoAnswer,
    error_reply,
    has_lookalike,
    is_stateless,
    member,
    new_message,
)
from .._upstream.rounds import final_reply
from .backend import SERVER_QUESTIONS, Backend
from .client import Client
from .questions import MultiRoundCall
from .replies import OUTCOME_KEY

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
_QUESTION_LASTS = 3_600.0

Start = Callable[[Message], Awaitable[Shaped | Attempt]]


class Forwarder:
    """Serves one call of the client's, through all of its attempts."""

    def __init__(self, client: Client, rounds: MultiRoundCall) -> None:
        self._client, self._rounds = client, rounds
        self._backend: Backend | None = None
        # The server's own error, or why there was no answer, for the client's reply to quote.
        self.failure: Message | NoAnswer | None = None
        # The request that the server is working on.
        self._sent: Message | None = None
        self._asking = asyncio.Lock()

    def use(self, backend: Backend | None) -> None:
        """Names the call's server, which a new policy then does not end under it."""
        if self._backend is not None:
            self._backend.calls.remove(self)
        self._backend = backend
        if backend is not None:
            backend.calls.append(self)

    def bound(self, binding: Binding, start: Start) -> Binding:
        """`binding`, for this one call. `start` begins an attempt with the checked arguments."""

        async def attempt(checked: Message, seconds: float) -> Attempt:
            try:
                async with asyncio.timeout(seconds):
                    ended = await start(checked)
            except TimeoutError:
                return Attempt("timeout")
            except Exception as error:
                return failed(error)
            if isinstance(ended, Shaped):
                self.failure = None
                return Attempt("returned", ended)
            # As in the guard, an attempt that never ran does not replace an earlier one's failure.
            if self.failure is None or ended.kind not in ("busy", "unstarted"):
                assert isinstance(ended.value, dict | NoAnswer)
                self.failure = ended.value
            return ended

        tool, signature, refusal = binding.tool, binding.signature, binding.refusal
        return Binding(tool, signature, attempt=attempt, implied=binding.implied, refusal=refusal)

    def send(self, checked: Message) -> Awaitable[Message]:
        """Sends the client's request with the `checked` parameters, and gives the final reply."""
        return final_reply(partial(self._send_round, checked), self._ask_client)

    async def _send_round(self, checked: Message, continuation: Message) -> Message:
        assert self._backend is not None
        request, connection = self._rounds.request, self._backend.connection
        if not continuation and connection.stateless:
            continuation = _answers_in_advance(request)
        params = request["params"] | checked
        for key in CONTINUATION_KEYS:
            params.pop(key, None)
        self._sent = {**request, "params": params | continuation}
        try:
            reply = await connection.request(self._sent)
        finally:
            self._sent = None
        # A server must not pass its reply off as one that the guard wrote.
        holder = reply["result"].get("_meta") if "result" in reply else reply["error"].get("data")
        if isinstance(holder, dict):
            holder.pop(OUTCOME_KEY, None)
        return reply

    @property
    def is_asking(self) -> bool:
        return self._asking.locked()

    def can_ask(self, question: Message) -> bool:
        feature = question["method"].partition("/")[0]
        return self._sent is not None and self._meta(CAPABILITIES_KEY, feature) is not None

    async def ask_for_server(self, question: Message) -> Message:
        """Puts an older server's request to a stateless client, and gives the reply to it."""
        asked = {key: question[key] for key in ("method", "params") if key in question}
        answers = None
        # The answer may come after this call has ended, if the question was really another call's.
        with suppress(TimeoutError):
            async with asyncio.timeout(_QUESTION_LASTS), self._asking:
                if self._sent is not None:
                    answers = await self._ask_client({"inputRequests": {"question": asked}})
        if type(answer := member(answers, "question")) is not dict:
            return error_reply(INTERNAL_ERROR, "the client gave no answer")
        return {"result": answer}

    def report_progress(self, notification: Message) -> None:
        """Passes it on if it is about this call. Each round of a call has a token of its own."""
        token, now = member(notification, "params", "progressToken"), self._meta("progressToken")
        sent = member(self._sent, "params", "_meta", "progressToken")
        if None not in (token, now) and token == sent:
            params = {**notification["params"], "progressToken": now}
            self._client.notify({**notification, "params": params})

    def wants_log(self, notification: Message) -> bool:
        least, level = self._meta(LOG_LEVEL_KEY), member(notification, "params", "level")
        return least in LOG_LEVELS and level in LOG_LEVELS[LOG_LEVELS.index(least) :]

    def _meta(self, *path: str) -> Any:
        return member(self._rounds.request, "params", "_meta", *path)

    async def _ask_client(self, result: Message) -> Any:
        """Puts the questions in a result to the client, and gives its answers."""
        assert self._backend is not None
        questions = result.get("inputRequests") or {}
        if not isinstance(questions, dict) or not all(map(_is_relayed, questions.values())):
            raise BadAnswer("the server asked the client for something that is not relayed")
        questions = {key: self._backend.signed(each) for key, each in questions.items()}
        if not is_stateless(self._rounds.request):
            return {key: await self._answer(each) for key, each in questions.items()} or None
        # Any other member of the result could be output that the guard has not seen.
        asked = {"inputRequests": questions} if questions else {}
        asked |= {"_meta": result["_meta"]} if "_meta" in result else {}
        return await self._rounds.ask(await self._client.cleaned_questions(asked))

    async def _answer(self, question: Message) -> Any:
        params = question.get("params")
        request = new_message(question["method"], params if type(params) is dict else None)
        if member(params, "mode") == "url":  # Only the older revision has this id, and needs it.
            request["params"] = {"elicitationId": os.urandom(8).hex(), **request["params"]}
        reply = await self._client.ask(request)
        if "error" in reply:
            raise NoAnswer(f"the client did not answer the server's {question['method']}")
        return reply["result"]


def _answers_in_advance(request: Message) -> Message:
    """A new request may bring answers. Those that come with a `requestState` were meant for us."""
    answers = request["params"].get("inputResponses")
    is_new = request["params"].get("requestState") is None
    return {"inputResponses": answers} if is_new and answers and is_stateless(request) else {}


def _is_relayed(question: Message) -> bool:
    allowed = member(question, "method") in SERVER_QUESTIONS
    return allowed and not has_lookalike(question, {"method"})
