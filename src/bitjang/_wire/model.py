"""What the agent loop needs of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .._base.errors import BitjangError
from .._base.policy import Agent
from .format import Format, Message
from .incoming import Incoming


class ModelError(BitjangError):
    """A model is missing, or gave no response. Pass `history` to `run_agent` to try again."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.history: list[Message] = []


class Model(ABC):
    name: str
    _format: Format

    @property
    def _label(self) -> str:
        """As a policy names it."""
        return f"{self._format.name}:{self.name}"

    @abstractmethod
    def _sender(self, agent: Agent, incoming: Incoming) -> Callable[[dict[str, Any]], Any]:
        """A sync or async function from a request to its response, or to a `ModelError`.

        If someone listens to `incoming`, it gives that the response as it arrives.
        """

    def _sibling(self, label: str) -> Model | None:
        """Another model on the same client, if that is one of its provider's."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"
