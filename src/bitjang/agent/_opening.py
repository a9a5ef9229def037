"""Where a conversation starts, given what the caller holds and what the run remembers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._base.policy import Policy
from .._wire.format import Format, Message
from .._wire.history import last_prompt
from ._memory import Talk


class Opening(NamedTuple):
    history: Sequence[Message]
    # To add to the history, unless it is there already.
    prompt: str | None = None
    # The model's, if it has answered and the caller did not hear it.
    answer: str | None = None


def opening(
    talk: Talk, given: list[Message] | None, prompt: str, prompts: int, format: Format, keep: bool
) -> Opening | None:
    """None if there is nothing to answer. `prompt` is the last of the run's `prompts`."""

    def repeats(history: Sequence[Message]) -> bool:
        return prompt in ("", last_prompt(history))

    def is_open(history: Sequence[Message]) -> bool:
        return any(last["role"] != "assistant" or format.calls(last) for last in history[-1:])

    held, kept = given or [], talk.history
    heard = talk.prompts == prompts
    # A caller that was interrupted, or comes back twice, holds an earlier history or none. Starting
    # from that again would have the model repeat what was done since.
    if kept and kept[: len(held)] == held and (given is not None or keep or repeats(kept)):
        behind = len(held) < len(kept)
        if heard or (repeats(kept) and (talk.unfinished or (behind and is_open(held)))):
            if talk.answer is not None:
                return Opening(kept, answer=talk.answer) if behind else None
            return Opening(kept) if is_open(kept) else None
        held = list(kept) if talk.unfinished or keep else held
    elif repeats(held) and is_open(held):
        return Opening(held)
    elif repeats(held) and heard:
        return None
    return Opening(held, prompt) if prompt else None


def may_hold_a_secret(policy: Policy, history: Sequence[Message], format: Format) -> bool:
    """Whether a tool with a `secret` result was called, or an agent that can reach one."""
    called = {call.tool for message in history for call in format.calls(message)}
    for agent in policy.agents:
        if f"delegate_to_{agent}" in called:
            called.update(name for each in policy.team(agent) for name in each.tools)
    return any(tool.result.secret for name, tool in policy.tools.items() if name in called)
