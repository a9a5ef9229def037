"""A model that follows a script."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Iterable
from typing import Any

from .._base.policy import Agent
from .._wire import anthropic, history
from .._wire.incoming import Incoming
from .._wire.model import Model, ModelError


class ScriptedModel(Model):
    """A model for `run_agent` that takes each of `turns` in order, whatever it is told.

    A turn is text, which is the answer; a call, as `(tool, args)` or `(tool, args, call_id)`; a
    list of calls; or a function that gives one of those, from the text of the last message.
    Each turn counts as `tokens`, input and output, at the price of `name`. `requests` holds what
    the model was sent, in Anthropic's format. In a stream, text comes a word at a time, each after
    `delay` seconds.
    """

    _format = anthropic

    def __init__(
        self,
        turns: Iterable[Any],
        *,
        name: str = "scripted",
        tokens: tuple[int, int] = (0, 0),
        delay: float = 0,
    ) -> None:
        if isinstance(turns, str):
            raise TypeError("`turns` takes a list of turns")
        self.name, self._delay = name, delay
        self.requests: list[dict[str, Any]] = []
        self._turns, self._numbers = iter(turns), itertools.count(1)
        self._usage = dict(zip(("input_tokens", "output_tokens"), tokens, strict=True))

    @property
    def _label(self) -> str:
        return self.name

    def _sender(self, agent: Agent, incoming: Incoming) -> Callable[[dict[str, Any]], Any]:
        def stream(request: dict[str, Any]) -> Any:
            response = self._respond(request)
            text = "" if isinstance(response, ModelError) else history.text_of(response)
            for word in re.findall(r"\S+\s*|\s+", text):
                time.sleep(self._delay)
                if incoming.abandoned:
                    break
                incoming.say(word)
            return response

        return stream if incoming.streams else self._respond

    def _respond(self, request: dict[str, Any]) -> Any:
        self.requests.append(request)
        turn = next(self._turns, None)
        if turn is None:
            return ModelError(f"the script has no turn {len(self.requests)}")
        if callable(turn):
            last = request["messages"][-1]
            results = [str(e.content) for e in history.events([last]) if e.kind == "result"]
            turn = turn("\n".join(results) or history.text_of(last))
        if isinstance(turn, str):
            content, stop = [{"type": "text", "text": turn}], "end_turn"
        else:
            calls = turn if isinstance(turn, list) else [turn]
            content, stop = [self._tool_use(call) for call in calls], "tool_use"
        return {"content": content, "stop_reason": stop, "usage": self._usage}

    def _tool_use(self, call: object) -> dict[str, Any]:
        if not isinstance(call, tuple) or len(call) not in (2, 3):
            raise TypeError(f"a call is (tool, args) or (tool, args, call_id), not {call!r}")
        tool, args, id = (*call, f"call_{next(self._numbers)}")[:3]
        return {"type": "tool_use", "id": id, "name": tool, "input": args}
