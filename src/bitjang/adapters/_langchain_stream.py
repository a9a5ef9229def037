"""Keeps the text of a streamed call's arguments, which LangChain completes and then discards."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk
from langchain_core.tracers.context import register_configure_hook


class StreamRecorder(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        # By request, since middleware may ask the model more than once.
        self._chunks: dict[UUID, list[AIMessageChunk]] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if isinstance(message, AIMessageChunk) and message.tool_call_chunks:
            self._chunks.setdefault(run_id, []).append(message)

    def arguments(self) -> dict[str | None, str]:
        """The text that was sent for each call, by its id."""
        joined = (first + rest for first, *rest in self._chunks.values())
        return {call["id"]: call["args"] or "" for each in joined for call in each.tool_call_chunks}


# LangChain adds the handler in this variable to the callbacks of every model that is asked.
_recorder: ContextVar[StreamRecorder | None] = ContextVar("bitjang_stream_recorder", default=None)
register_configure_hook(_recorder, inheritable=True)


@contextmanager
def recording_streams() -> Iterator[StreamRecorder]:
    token = _recorder.set(recorder := StreamRecorder())
    try:
        yield recorder
    finally:
        _recorder.reset(token)
