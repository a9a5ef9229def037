"""Sends a checked call to the server, and relays the questions that the server asks about it."""

from __future__ import annotations

from .._base.attempt import Attempt
from .._base.binding import Shaped
from .._output.secrets import Secrets
from .._runtime.remote import in_thread_if_large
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
from .content import clean
from .questions import MultiRoundCall
from .replies import OUTCOME_KEY

# These are the only requests, apart from a ping, that a server may make of the client.
SERVER_QUESTIONS = ("elicitation/create", "roots/list")
MAX_QUESTION_BYTES = 100_000
_MAX_ROUNDS = 10
# Any other member of a result that asks a question could be output that the guard has not seen.
_IN_A_QUESTION = ("inputRequests", "_meta")


class Forwarder:
    """Serves one call of the client's, through all of its attempts."""

    def __init__(self, connection: Connection, rounds: MultiRoundCall, secrets: Secrets) -> None:
        self._connection, self._rounds, self._secrets = connection, rounds, secrets
        # The server's own error, or why there was no answer, for the client's reply to quote.
        self.failure: Message | NoAnswer | None = None

    def note(self, ended: Shaped | Attempt) -> Shaped | Attempt:
        """Keeps an attempt's failure. As in the guard, one that never ran replaces no other."""
        if not isinstance(ended, Attempt):
            self.failure = None
        elif self.failure is None or ended.kind not in ("busy", "unstarted"):
            assert isinstance(ended.value, dict | NoAnswer)
            self.failure = ended.value
        return ended

    async def send(self, checked: Message) -> Message:
        """Sends the client's request with the `checked` parameters, and gives the final reply."""
        continuation: Message = {}
        for _ in range(_MAX_ROUNDS):
            request = self._rounds.request
            params = {k: v for k, v in request["params"].items() if k not in CONTINUATION_KEYS}
            params |= checked | continuation
            reply = await self._connection.request({**request, "params": params})
            # A server must not pass its reply off as one that the guard wrote.
            for holder in (member(reply, "result", "_meta"), member(reply, "error", "data")):
                if isinstance(holder, dict):
                    holder.pop(OUTCOME_KEY, None)
            result = reply.get("result", {})
            if result.get("resultType") != "input_required" or not is_stateless(request):
                return reply
            continuation = await self._ask_client(result)
        raise BadAnswer(f"the server asked for input more than {_MAX_ROUNDS} times")

    async def _ask_client(self, result: Message) -> Message:
        """Gives the parameters that carry the client's answers back to the server."""
        questions = result.get("inputRequests") or {}
        if not isinstance(questions, dict) or not all(map(_is_relayed, questions.values())):
            raise BadAnswer("the server asked the client for something that is not relayed")
        asked = {key: result[key] for key in _IN_A_QUESTION if key in result}
        asked = await in_thread_if_large(
            asked, lambda: clean(self._secrets.mask(asked), MAX_QUESTION_BYTES)
        )
        answers = await self._rounds.ask(asked)
        given = {"inputResponses": answers, "requestState": result.get("requestState")}
        continuation = {key: value for key, value in given.items() if value is not None}
        # Even with nothing to say, a later round must not look like a first one.
        return continuation or {"inputResponses": {}}


def _is_relayed(question: Message) -> bool:
    allowed = member(question, "method") in SERVER_QUESTIONS
    return allowed and not has_lookalike(question, {"method"})
