"""For a hand-written loop on Anthropic's Messages API, or OpenAI's Chat Completions."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.binding import Call, Steps
from .._base.outcome import Outcome, Refusal, Status
from .._base.values import digest
from .._runtime.driver import adrive, drive
from .._runtime.run import Run, session_of
from .._runtime.session import Session
from .._wire import anthropic, history, openai
from .._wire.format import Answer, Format, Stop, as_mapping, read, stop_for

__all__ = ["Turn", "aanswer", "answer", "anthropic_tools", "openai_tools"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One response, answered. `stop` is None while the model should be asked again."""

    stop: Stop | None
    text: str
    # To add to the history: the model's own message, then a result for each of its calls.
    messages: list[Any] = field(repr=False)
    outcomes: tuple[Outcome, ...]


def anthropic_tools(run: Run) -> list[Any]:
    """The run's tools, for `messages.create(tools=...)`."""
    return anthropic.tools(run.schemas)


def openai_tools(run: Run) -> list[Any]:
    """The run's tools, for `chat.completions.create(tools=...)`."""
    return openai.tools(run.schemas)


def answer(run: Run, response: Any) -> Turn:
    """Records the turn and makes its calls. `response` is either SDK's, or the same as a dict.

    Answering a response again does not repeat its writes, and tries its pending calls again.
    """
    return drive(_answer(session_of(run), response))


async def aanswer(run: Run, response: Any) -> Turn:
    """`answer`, on an event loop."""
    return await adrive(_answer(session_of(run), response))


def _answer(session: Session, response: Any) -> Steps[Turn]:
    response = as_mapping(response)
    if not isinstance(response, Mapping) or not response.keys() & {"choices", "content"}:
        raise TypeError("`response` takes a whole Message or ChatCompletion, not a stream")
    format: Format = openai if "choices" in response else anthropic
    reply = read(format, response)
    model = str(response.get("model") or "unknown")
    yield from session.record_turn(model, reply.input_tokens, reply.output_tokens)
    said = [reply.message] if reply.message is not None else []
    yield from session.read_history(history.events(said))

    turn = digest(json.dumps([response.get("id"), reply.input_tokens, said], sort_keys=True))
    calls = [Call(call.tool, call.args, call.id, turn=turn) for call in reply.calls]
    outcomes = yield from session.turn(calls, reply.end).make_all()
    answers = [Answer(outcome.text, outcome.is_error) for outcome in outcomes]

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
    messages = said + format.answers(reply.calls, answers)
    return Turn(stop=stop, text=reply.text, messages=messages, outcomes=tuple(outcomes))
