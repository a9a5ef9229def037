"""Sends a checked call to the server, and relays the questions that the server asks about it."""

from __future__ import annotations

from collections.abc import Callable

from .._base.attempt import Attempt
from .._base.binding import Shaped
from .._upstream.connection import Connection
from .._upstream.messages import (
    CONTINUATION_KEYS,
    BadAnswer,
    Message,
    NoAnswer,
    has_lookalike,
    is_stateless,
    member,
)
from .._upstream.results import failed_attempt
from .content import clean
from .questions import MultiRoundCall
from .replies import OUTCOME_KEY

# What a server may ask of the client.
SERVER_QUESTIONS = ("elicitation/create", "roots/list")
MAX_QUESTION_BYTES = 100_000
_MAX_ROUNDS = 10
# Anything else in such a result could be output that the guard has not seen.
_IN_A_QUESTION = ("inputRequests", "_meta")


class Forwarding:
    """It keeps how the last attempt went wrong: the server's own `error`, or what was `lost`."""

    def __init__(self, connection: Connection, exchange: MultiRoundCall) -> None:
        self._connection, self._exchange = connection, exchange
        self.error: Message | None = None
        self.lost: NoAnswer | None = None

    async def send(self, checked: Message, read: Callable[[Message], Shaped]) -> Shaped | Attempt:
        """`checked` replaces what the client sent; the rest of its request goes as it came."""
        self.error = self.lost = None
        try:
            reply = await self._rounds(checked)
            for holder in (member(reply, "result", "_meta"), member(reply, "error", "data")):
                if isinstance(holder, dict):
                    holder.pop(OUTCOME_KEY, None)
            if "result" in reply:
                return read(reply["result"])
        except NoAnswer as lost:
            self.lost = lost
            raise
        self.error = reply["error"]
        return failed_attempt(reply["error"])

    async def _rounds(self, checked: Message) -> Message:
        continuation: Message = {}
        for _ in range(_MAX_ROUNDS):
            request = self._exchange.request
            params = {k: v for k, v in request["params"].items() if k not in CONTINUATION_KEYS}
            params |= checked | continuation
            reply = await self._connection.request({**request, "params": params})
            result = reply.get("result", {})
            if result.get("resultType") != "input_required" or not is_stateless(request):
                return reply
            state, questions = result.get("requestState"), result.get("inputRequests") or {}
            if not isinstance(questions, dict) or not all(map(_is_relayed, questions.values())):
                raise BadAnswer("the server asked the client for something that is not relayed")
            asked = {key: result[key] for key in _IN_A_QUESTION if key in result}
            answers = await self._exchange.ask(clean(asked, MAX_QUESTION_BYTES))
            given = zip(CONTINUATION_KEYS, (answers, state), strict=True)
            continuation = {key: value for key, value in given if value is not None}
            # Even with nothing to say, a later round must not look like a first one.
            continuation = continuation or {"inputResponses": {}}
        raise BadAnswer(f"the server asked for input more than {_MAX_ROUNDS} times")


def _is_relayed(question: Message) -> bool:
    allowed = member(question, "method") in SERVER_QUESTIONS
    return allowed and not has_lookalike(question, {"method"})
