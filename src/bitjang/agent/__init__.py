"""The built-in agent loop."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping, Sequence

from .._base.binding import Steps
from .._runtime.driver import adrive, drive
from .._runtime.run import Run, session_of
from .._wire.format import Message
from .._wire.model import Model, ModelError
from ._by_label import model_for
from ._events import AgentEvent
from ._loop import Conversation
from ._models import AnthropicModel, OpenAIModel, OpenAIResponsesModel
from ._result import AgentResult
from ._stream import AsyncStream, SyncStream
from ._team import Team, Watcher, delegate_models

__all__ = [
    "AgentResult",
    "AnthropicModel",
    "ModelError",
    "OpenAIModel",
    "OpenAIResponsesModel",
    "arun_agent",
    "astream_agent",
    "model_for",
    "run_agent",
    "stream_agent",
]


def run_agent(
    run: Run,
    model: Model,
    *,
    history: Sequence[Message] | None = None,
    models: Mapping[str, Model] | None = None,
    keep: bool = False,
) -> AgentResult:
    """Has `model` answer the run's latest prompt, or go on where it was interrupted.

    `history` is that of an earlier result. With `keep` none is needed: a new prompt continues the
    conversation that the run has stored. `models` gives sub-agents their models, by name; one
    that is not in it runs on the policy's `model`, through its parent's client. Raises
    `ModelError`, and `BitjangError` if another caller goes on with the run meanwhile.

    A new prompt with no history and no `keep` starts a new conversation, unless the last is
    unfinished and may have written. A finished history with no new prompt raises `ValueError`. The
    system prompt is the agent's `instructions`, then `run.system_notice`. `limits.duration` cuts
    off the model's request too; without it, the client's own timeout and retries apply.

    A sub-agent's call is an `error` if its answer does not fit or its provider fails, a `timeout`
    if it spends its `duration`, and `limited` if it spends another limit. If an agent runs on
    another API than that of its `model`, only the `max_tokens` of its `model_options` is sent.
    """
    return drive(_steps(run, model, history, models, keep, Watcher()))


async def arun_agent(
    run: Run,
    model: Model,
    *,
    history: Sequence[Message] | None = None,
    models: Mapping[str, Model] | None = None,
    keep: bool = False,
) -> AgentResult:
    """`run_agent`, on an event loop. Either takes a sync or an async client."""
    return await adrive(_steps(run, model, history, models, keep, Watcher()))


def stream_agent(
    run: Run,
    model: Model,
    *,
    history: Sequence[Message] | None = None,
    models: Mapping[str, Model] | None = None,
    keep: bool = False,
) -> Generator[AgentEvent, None, None]:
    """`run_agent`, as events. Closing the iterator early is a cancellation.

    Each event has `agent` and a `type`: `text` (with `text`), `call` (`tool`, `args`, `call_id`),
    `outcome` (`tool`, `call_id`, `outcome`), and last `done` (`result`).

    The loop neither asks the model nor starts a turn's calls until you have taken every event.
    Close the iterator before the run. A write that is running then may have taken effect. A stream
    that breaks raises `ModelError`. An unfinished turn is dropped, but counts against the limits,
    at four characters for each token that was not reported.
    """
    stream = SyncStream()
    return stream.events(run.agent, _steps(run, model, history, models, keep, stream))


def astream_agent(
    run: Run,
    model: Model,
    *,
    history: Sequence[Message] | None = None,
    models: Mapping[str, Model] | None = None,
    keep: bool = False,
) -> AsyncGenerator[AgentEvent, None]:
    """`stream_agent`, for `async for`."""
    stream = AsyncStream()
    return stream.events(run.agent, _steps(run, model, history, models, keep, stream))


def _steps(
    run: Run,
    model: Model,
    history: Sequence[Message] | None,
    models: Mapping[str, Model] | None,
    keep: bool,
    watcher: Watcher,
) -> Steps[AgentResult]:
    session = session_of(run)
    delegates = delegate_models(session.policy, session.identity.agent, model, models or {})
    return Conversation(session, model, Team(delegates, watcher), keep=keep).run(history)
