"""What the guard must know about the Anthropic SDK's tool runner, found through its public API.

The runner keeps these facts in private members, which change from one release to the next.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any, NoReturn

from .._wire import history
from .._wire.format import ToolCall, as_mapping


class _ChangeNothing(Exception):
    pass


def current_params(runner: Any) -> dict[str, Any]:
    """The parameters of the runner's requests. `messages` lacks the reply that is being handled.

    The runner shows them only to a function that is to change them. This one raises instead of
    returning, so the runner stays exactly as it was.
    """
    params: dict[str, Any] = {}

    def copy(current: Mapping[str, Any]) -> NoReturn:
        params.update(current)
        raise _ChangeNothing

    with suppress(_ChangeNothing):
        runner.set_messages_params(copy)
    return params


def messages_in(params: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The history as plain data, since it may hold the SDK's own objects."""
    return [
        {**message, "content": list(map(as_mapping, history.blocks(message)))}
        for message in map(as_mapping, params["messages"])
    ]


def record_arguments(stream: Any) -> dict[str, str]:
    """Gives a mapping that fills, as the stream is read, with each call's id and its JSON text.

    The SDK completes broken JSON, and keeps no public copy of what was sent. All its ways to read
    a stream iterate over the stream itself, so the stream becomes a subclass that sees each event.
    """
    texts: dict[str, str] = {}
    ids: dict[int, str] = {}

    def note(event: Any) -> Any:
        if event.type == "content_block_start" and event.content_block.type == "tool_use":
            ids[event.index] = event.content_block.id
            texts[ids[event.index]] = ""
        elif event.type == "content_block_delta" and event.index in ids:
            texts[ids[event.index]] += getattr(event.delta, "partial_json", "")
        return event

    base: Any = type(stream)

    class Sync(base):  # type: ignore[misc]
        def __next__(self) -> Any:
            return note(super().__next__())

        def __iter__(self) -> Any:
            return self

    class Async(base):  # type: ignore[misc]
        async def __anext__(self) -> Any:
            return note(await super().__anext__())

        def __aiter__(self) -> Any:
            return self

    stream.__class__ = Async if hasattr(stream, "__anext__") else Sync
    return texts


class Progress:
    """Follows the runner from one request to the next."""

    def __init__(self, max_iterations: object) -> None:
        self._max_iterations = max_iterations
        self._iterations = 0
        self._summary_wanted = self._summarising = False
        # The latest whole message from the model.
        self._message: Any = None
        # If the latest request resumes a paused turn, the blocks that the turn already has.
        self._resumed_blocks: list[dict[str, Any]] = []

    @property
    def out_of_iterations(self) -> bool:
        """Whether `max_iterations` keeps the runner from making another request."""
        return self._iterations == self._max_iterations

    def summary_requested(self) -> None:
        """Notes a call of `compact_before_next_turn`, which does nothing during a summary."""
        self._summary_wanted = not self._summarising

    def request_sent(self, runner: Any) -> None:
        """Must be called before the application sees the reply and can change the history."""
        previous = self._message
        paused = previous is not None and previous.stop_reason in ("pause_turn", "compaction")
        # The runner finishes a paused turn before it asks for a summary, which is no iteration.
        self._summarising = self._summary_wanted and not paused
        if self._summarising:
            self._summary_wanted = False
        else:
            self._iterations += 1

        params = current_params(runner)
        # A request resumes a turn by sending a token: the last reply's, or the application's own.
        source = params if previous is None else as_mapping(previous).get("stop_details") or {}
        self._resumed_blocks = []
        if (source.get("resumption") or {}).get("token"):
            turn = takewhile(lambda each: each["role"] == "assistant", messages_in(params)[::-1])
            self._resumed_blocks = [block for each in [*turn][::-1] for block in each["content"]]

    def reply_received(self, message: Any) -> None:
        self._message = message

    def calls_to_answer(self) -> list[ToolCall]:
        """The calls for which the API expects results, in the turn that the latest reply ends."""
        # Only replies under the resumption beta have this field. Under that beta, a model that
        # declined and handed over to a fallback model gets no results for its calls.
        drops_declined = getattr(self._message, "incomplete_content", None) is not None
        calls: list[ToolCall] = []
        for block in (*self._resumed_blocks, *map(as_mapping, self._message.content)):
            if block["type"] == "tool_use":
                name, id = block.get("name", ""), block.get("id", "")
                calls.append(ToolCall(name, block.get("input"), id, id))
            elif block["type"] == "fallback" and drops_declined:
                calls.clear()
        return calls
