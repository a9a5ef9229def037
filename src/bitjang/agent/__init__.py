"""The built-in agent loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._runtime.driver import adrive, drive
from .._runtime.run import Run, session_of
from .._wire.format import Message
from .._wire.model import Model, ModelError
from ._loop import Conversation
from ._models import AnthropicModel, OpenAIModel
from ._result import AgentResult
from ._team import Team, Watcher, delegate_models

__all__ = ["AgentResult", "AnthropicModel", "ModelError", "OpenAIModel", "arun_agent", "run_agent"]


def run_agent(
    run: Run,
    model: Model,
    *,
    history: Sequence[Message] | None = None,
    models: Mapping[str, Model] | None = None,
) -> AgentResult:
    """Has `model` answer the run's latest prompt, or go on where it was interrupted.

    `history` is that of an earlier result. `models` gives sub-agents their models, by name; one
    that is not in it runs on the policy's `model`, through its parent's client. Raises
    `ModelError`, and `BitjangError` if another caller goes on with the run meanwhile.
    """
    return drive(_conversation(run, model, models).run(history))


async def arun_agent(
    run: Run,
    model: Model,
    *,
    history: Sequence[Message] | None = None,
    models: Mapping[str, Model] | None = None,
) -> AgentResult:
    """`run_agent`, on an event loop. Either takes a sync or an async client."""
    return await adrive(_conversation(run, model, models).run(history))


def _conversation(run: Run, model: Model, models: Mapping[str, Model] | None) -> Conversation:
    session = session_of(run)
    delegates = delegate_models(session.policy, session.identity.agent, model, models or {})
    return Conversation(session, model, Team(delegates, Watcher()))
