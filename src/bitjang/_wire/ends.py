"""Which of the providers' stop reasons say that a turn's calls are whole."""

from __future__ import annotations

from .._base.conversation import WHOLE, TurnEnd

# Any other reason counts as a cut, since providers add new ones. Anthropic's `end_turn` is left
# out because its API ends whole calls with `tool_use`.
_WHOLE = {
    "tool_use",  # Anthropic, Bedrock
    "tool_calls",  # Chat Completions
    "stop",  # Gemini, Ollama, and Chat Completions when a tool is forced
    "completed",  # Responses
    "tool_call",  # Cohere, and Pydantic AI for any provider
    "complete",  # Cohere
}


def turn_end(stop_reason: object) -> TurnEnd:
    """For a provider that gives stop reasons. `None` means that the response broke off."""
    if stop_reason is None:
        return TurnEnd(False, "no stop reason")
    return WHOLE if str(stop_reason).lower() in _WHOLE else TurnEnd(False, str(stop_reason)[:64])
