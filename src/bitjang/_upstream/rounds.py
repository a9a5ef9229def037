"""A stateless server asks for input with a result, and its request is then sent again."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from .messages import BadAnswer, Message, member

_MAX_ROUNDS = 10


async def final_reply(
    send: Callable[[Message], Awaitable[Message]], ask: Callable[[Message], Awaitable[Any]]
) -> Message:
    """`send` takes the parameters that continue the request. `ask` gives `inputResponses`."""
    continuation: Message = {}
    for _ in range(_MAX_ROUNDS):
        reply = await send(continuation)
        if member(reply, "result", "resultType") != "input_required":
            return reply
        result = reply["result"]
        given = {"inputResponses": await ask(result), "requestState": result.get("requestState")}
        # Even with nothing to say, a later round must not look like a first one.
        continuation = {k: v for k, v in given.items() if v is not None} or {"inputResponses": {}}
    raise BadAnswer(f"the server asked for input more than {_MAX_ROUNDS} times")
