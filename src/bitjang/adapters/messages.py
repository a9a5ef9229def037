"""For a hand-written loop on Anthropic's Messages API, Chat Completions or the Responses API."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.binding import Call, Steps
from .._base.outcome import Outcome, Refusal, Status
from .._base.tokens import api_of
from .._base.values import digest
from .._runtime.driver import adrive, blocking, drive
from .._runtime.run import Run, session_of
from .._runtime.session import Session
from .._wire import anthropic, history, openai, responses
from .._wire.format import Answer, Format, Stop, as_mapping, read, stop_for
from .._wire.schemas import restored

__all__ = ["Turn", "aanswer", "answer", "anthropic_tools", "openai_tools", "responses_tools"]
_TELLING_KEYS = ("choices", "content", "output", "error")
_FORMATS: dict[str, Format] = {"anthropic": anthropic, "chat": openai, "responses": responses}


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One response, answered. `stop` is None while the model should be asked again."""

    stop: Stop | None
    text: str
    # To add to the history: the model's own messages, then a result for each of its calls.
    messages: list[Any] = field(repr=False)
    outcomes: tuple[Outcome, ...]


def anthropic_tools(run: Run) -> list[Any]:
    """The run's tools, for `messages.create(tools=...)`."""
    return anthropic.tools(run.schemas)


def openai_tools(run: Run) -> list[Any]:
    """The run's tools, for `chat.completions.create(tools=...)`."""
    return openai.tools(run.schemas)


def responses_tools(run: Run) -> list[Any]:
    """The run's tools, for `responses.create(tools=...)`."""
    return responses.tools(run.schemas)


def answer(run: Run, response: Any) -> Turn:
    """Records the turn and makes its calls. `response` is either SDK's, or the same as a dict.

    Answering a response again does not repeat its writes, and tries its pending calls again.

    Its reads run again, and its turn is counted again. It takes no stream, and an error that came
    with HTTP 200 raises `ValueError`. It offers no delegation tools: use `run.delegate`.
    """
    return drive(_answer(session_of(run), response))


async def aanswer(run: Run, response: Any) -> Turn:
    """`answer`, on an event loop."""
    return await adrive(_answer(session_of(run), response))


def _answer(session: Session, response: Any) -> Steps[Turn]:
    response = as_mapping(response)
    if not isinstance(response, Mapping) or response.keys().isdisjoint(_TELLING_KEYS):
        raise TypeError("`response` takes a whole Message, ChatCompletion or Response")
    format = _FORMATS[api_of(response)]
    reply = read(format, response)
    model, said = str(response.get("model") or "unknown"), reply.messages
    yield from session.record_turn(model, *reply.tokens, response)
    yield from session.read_history(history.events(said))

    turn = digest(json.dumps([response.get("id"), reply.input_tokens, said], sort_keys=True))
    tools = session.policy.tools
    calls = [
        Call(tool, restored(args, tools.get(tool)), id, turn=turn)
        for tool, args, id, _ in reply.calls
    ]
    outcomes = yield from session.turn(calls, reply.end).make_all()
    answers = [Answer(outcome.text, outcome.is_error, outcome.media) for outcome in outcomes]

    stop = reply.stop
    if (halt := (yield from session.halt())) is not None:
        stop = stop_for(halt[1])
    elif any(outcome.status is Status.PENDING for outcome in outcomes):
        stop = "pending"
    elif stop is None:
        try:
            yield from session.begin_turn()
        except Refusal as refusal:
            stop = stop_for(refusal.cause)
    if any(answer.media for answer in answers):  # It is too large to encode on an event loop.
        messages = said + (yield blocking(format.answers, reply.calls, answers))
    else:
        messages = said + format.answers(reply.calls, answers)
    return Turn(stop=stop, text=reply.text, messages=messages, outcomes=tuple(outcomes))
