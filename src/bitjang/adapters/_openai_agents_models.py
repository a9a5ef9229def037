"""Finds out how a model's turn ended, which the Agents SDK tells no hook.

The SDK's model classes get the provider's response from their private `_fetch_response`, and drop
its stop reason. So a run uses copies of them in which that method reports the reason first.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from copy import copy
from typing import Any

from agents import Model, ModelProvider, OpenAIChatCompletionsModel, OpenAIResponsesModel

from .._base.conversation import TurnEnd
from .._wire.ends import turn_end
from ._versions import require_members

require_members("openai-agents", OpenAIChatCompletionsModel, "_fetch_response")
require_members("openai-agents", OpenAIResponsesModel, "_fetch_response")

Report = Callable[[TurnEnd], None]


def reporting(model: Any, report: Report) -> Any:
    """A model that calls `report` as its turns end. A name or a custom model is left as it is."""
    fetch = getattr(model, "_fetch_response", None)
    if fetch is None:
        return model
    if isinstance(model, OpenAIResponsesModel) and type(model) is not OpenAIResponsesModel:
        # A copy would lose its WebSocket. The SDK itself raises if such a response is incomplete.
        return model

    async def fetch_and_report(*args: Any, **kwargs: Any) -> Any:
        fetched = await fetch(*args, **kwargs)
        if isinstance(fetched, tuple):
            # For streamed Chat Completions: an empty response, and the chunks to fill it with.
            report(turn_end(None))
            return fetched[0], _ReportingStream(fetched[1], report)
        if getattr(fetched, "choices", None):
            report(turn_end(fetched.choices[0].finish_reason))
        elif hasattr(fetched, "output"):
            report(turn_end(fetched.status))
        # A stream of the Responses API needs no report: the SDK raises unless it is completed.
        return fetched

    copied = copy(model)
    copied._fetch_response = fetch_and_report
    return copied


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
                    self._report(turn_end(choice.finish_reason))
            yield chunk
