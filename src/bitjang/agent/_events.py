"""What a stream tells its reader. `agent` is the name of the agent or sub-agent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from .._base.outcome import Outcome
from ._result import AgentResult


@dataclass(frozen=True, slots=True)
class TextEvent:
    agent: str
    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class CallEvent:
    """A call as the model sent it. It has not been checked yet."""

    agent: str
    tool: str
    args: dict[str, Any]
    call_id: str
    type: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class OutcomeEvent:
    agent: str
    tool: str
    call_id: str
    outcome: Outcome
    type: Literal["outcome"] = "outcome"


@dataclass(frozen=True, slots=True)
class DoneEvent:
    agent: str
    result: AgentResult
    type: Literal["done"] = "done"


AgentEvent = TextEvent | CallEvent | OutcomeEvent | DoneEvent
