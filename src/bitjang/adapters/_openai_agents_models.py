"""Finds out how a model's turn ended, which the Agents SDK tells no hook.

The SDK's model classes get the provider's response from their private `_fetch_response`, and drop
its stop reason. So a run uses copies of them in which that method reports the reason first.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from copy import copy
from itertools import groupby
from typing import Any

from agents import Model, ModelProvider, OpenAIChatCompletionsModel, OpenAIResponsesModel

from .._base.conversation import TurnEnd
from .._wire.ends import turn_end
from ._media import MOVED
from ._versions import require_members

require_members("openai-agents", OpenAIChatCompletionsModel, "_fetch_response")
require_members("openai-agents", OpenAIResponsesModel, "_fetch_response")

# Is given how a turn ended, and the provider's response or the chunk of it that has the usage.
Report = Callable[[TurnEnd | None, Any], None]


def reporting(model: Any, report: Report) -> Any:
    """A model that calls `report` as its turns end. A name or a custom model is left as it is."""
    fetch = getattr(model, "_fetch_response", None)
    if fetch is None:
        return model
    if isinstance(model, OpenAIResponsesModel) and type(model) is not OpenAIResponsesModel:
        # A copy would lose its WebSocket. The SDK itself raises if such a response is incomplete.
        return model

    async def fetch_and_report(*args: Any, **kwargs: Any) -> Any:
        if isinstance(model, OpenAIChatCompletionsModel) and len(args) > 1:
            args = args[0], _with_moved_media(args[1]), *args[2:]
        fetched = await fetch(*args, **kwargs)
        if isinstance(fetched, tuple):
            # For streamed Chat Completions: an empty response, and the chunks to fill it with.
            report(turn_end(None), None)
            return fetched[0], _ReportingStream(fetched[1], report)
        if getattr(fetched, "choices", None):
            report(turn_end(fetched.choices[0].finish_reason), fetched)
        elif hasattr(fetched, "output"):
            report(turn_end(fetched.status), fetched)
        # A stream of the Responses API needs no report: the SDK raises unless it is completed.
        return fetched

    copied = copy(model)
    copied._fetch_response = fetch_and_report
    return copied


def _with_moved_media(items: Any) -> Any:
    """Chat Completions takes media only in the user's role, so the SDK drops a tool's."""
    if isinstance(items, str):
        return items
    sent: list[Any] = []
    for kind, group in groupby(items, lambda item: item.get("type")):
        sent += (same := list(group))
        outputs = [each["output"] for each in same if kind == "function_call_output"]
        parts = [part for each in outputs if isinstance(each, list) for part in each]
        if media := [part for part in parts if part.get("image_url") or part.get("file_data")]:
            sent.append(
                {"role": "user", "content": [{"type": "input_text", "text": MOVED}, *media]}
            )
    return sent


class ReportingProvider(ModelProvider):
    """For the models that an agent gives by name."""

    def __init__(self, provider: ModelProvider, report: Report) -> None:
        self._provider, self._report = provider, report

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)

    def get_model(self, model_name: str | None) -> Model:
        model: Model = reporting(self._provider.get_model(model_name), self._report)
        return model


class _ReportingStream:
    def __init__(self, chunks: Any, report: Report) -> None:
        self._chunks, self._report = chunks, report

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chunks, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._chunks:
            for choice in chunk.choices or ():
                if choice.finish_reason and not choice.index:
                    self._report(turn_end(choice.finish_reason), None)
            if getattr(chunk, "usage", None):
                self._report(None, chunk)
            yield chunk
