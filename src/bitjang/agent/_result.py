"""What the loop gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .._base.outcome import Outcome
from .._wire.format import Message, Stop


@dataclass(frozen=True, slots=True)
class Usage:
    """What one `run_agent` spent, with its sub-agents. `cost` is in US dollars, if it is known."""

    turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentResult:
    """`text` is the model's answer, and `reason` tells the developer why `stop` is not `done`."""

    text: str
    stop: Stop
    reason: str
    usage: Usage
    # The requests that a person has yet to decide, also those of calls in earlier turns.
    approval_ids: tuple[str, ...]
    # Those of this agent's own calls, in the order in which the model made them.
    outcomes: tuple[Outcome, ...] = field(repr=False)
    history: list[Message] = field(repr=False)


_HISTORY_SLOT = vars(AgentResult)["history"]


def _history(result: AgentResult) -> Any:
    """The loop gives a function in its place, since most callers that pass no history read none."""
    if callable(history := _HISTORY_SLOT.__get__(result)):
        _HISTORY_SLOT.__set__(result, history := history())
    return history


AgentResult.history = property(_history, _HISTORY_SLOT.__set__)  # type: ignore[assignment, misc]
