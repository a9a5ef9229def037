"""What the agents of one `run_agent` share: their models, their usage and who watches them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .._base.binding import Steps
from .._base.identity import RunIdentity
from .._base.outcome import Outcome
from .._base.policy import Agent, Policy
from .._base.tokens import Tokens
from .._wire.format import Reply, ToolCall
from .._wire.model import Model, ModelError
from ._result import Usage


class Watcher:
    """Is told of each step of the loop as it happens. This base class ignores them."""

    # Whether the models are asked for streams, whose text goes to `saying`.
    streams = False

    def asking(self, run: RunIdentity, model: str) -> None: ...

    def saying(self, run: RunIdentity, text: str) -> None: ...

    def said(self, run: RunIdentity) -> None:
        """The model's turn has come to its end."""

    def calling(self, run: RunIdentity, reply: Reply) -> None: ...

    def starting(self, run: RunIdentity, calls: Sequence[ToolCall]) -> None:
        """Unlike `calling`, it is also told of the calls of earlier turns that are made now."""

    def ended(self, run: RunIdentity, call: ToolCall, outcome: Outcome) -> None: ...

    def wait_for_reader(self) -> Steps[None]:
        """The loop waits for this before it asks the model, and before it starts calls."""
        yield from ()


class Team:
    def __init__(self, delegates: Mapping[str, Model], watcher: Watcher) -> None:
        self.delegates, self.watcher = delegates, watcher
        self.usage = Usage()
        self.id = os.urandom(8).hex()

    def count(self, tokens: Tokens, cost: float | None) -> None:
        usage = self.usage
        self.usage = Usage(
            usage.turns + 1,
            usage.input_tokens + (tokens.input or 0),
            usage.output_tokens + (tokens.output or 0),
            None if cost is None or usage.cost is None else usage.cost + cost,
        )


def delegate_models(
    policy: Policy, root: Agent, model: Model, given: Mapping[str, Model]
) -> dict[str, Model]:
    """The model of each agent that work can reach. No client is ever made up for one."""
    for each in (model, *given.values()):
        if not isinstance(each, Model):
            raise TypeError(
                "a model is an AnthropicModel, an OpenAIModel, an OpenAIResponsesModel or a "
                "ScriptedModel"
            )
    if unknown := sorted(given.keys() - policy.agents.keys()):
        raise ValueError(f"`models` names {unknown[0]!r}, which is no agent of the policy")
    models: dict[str, Model] = {}
    reached = [(root, model)]
    for parent, parent_model in reached:
        for agent in (policy.agents[name] for name in parent.delegates if name not in models):
            found = given.get(agent.name)
            if found is None and agent.model is not None:
                found = parent_model._sibling(agent.model) or model._sibling(agent.model)
                if found is None:
                    raise ModelError(
                        f"{policy.source.cite('agents', agent.name, 'model')}: {agent.name} runs "
                        f"on {agent.model}, which the client of {parent.name} does not serve; "
                        f"pass models={{{agent.name!r}: ...}}"
                    )
            if found is not None:
                models[agent.name] = found
                reached.append((agent, found))
    return models
