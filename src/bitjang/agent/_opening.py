"""Where a conversation starts, given the caller's history and the one that was saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._base.policy import Policy
from .._runtime.conversation import Progress
from .._wire import history
from .._wire.format import Format, Message
from .._wire.history import NOTICE, users_text


class Opening(NamedTuple):
    messages: list[Message]
    # The user's message, if it has to be added.
    prompt: str | None = None
    # The model has said all that it had to. If the caller did not hear that, `answer` is it.
    answered: bool = False
    answer: str | None = None


class Situation(NamedTuple):
    """`given` is the caller's history, if it passed one, and `kept` is the saved one."""

    given: list[Message] | None
    kept: list[Message]
    progress: Progress
    # The run's latest prompt, and how many it has had.
    prompt: str
    prompts: int
    # A new prompt adds to the saved conversation even though no history is given.
    keep: bool
    # The loop stopped for a person, who has not decided yet.
    undecided: bool
    policy: Policy


def opening(situation: Situation, format: Format) -> Opening:
    given, kept, progress, prompt, prompts, keep, undecided, policy = situation

    def repeats(messages: Sequence[Message]) -> bool:
        return prompt in ("", _last_prompt(messages))

    def is_open(messages: Sequence[Message]) -> bool:
        return history.is_open(messages, format)

    held, prompt_was_read = given or [], progress.prompts == prompts
    unfinished = progress.interrupted or progress.pending
    if given is None and not keep and (unfinished or is_open(kept)):
        # A new conversation would know nothing of the writes that nobody has been answered about.
        keep = _may_have_written(kept, policy)
    if kept[: len(held)] != held[: len(kept)]:
        # It may end in a paused turn, which the saved one has had to end since.
        over = history.with_turn_over(held)
        held = over if kept[: len(over)] == over else held
    # A caller that was interrupted, or comes back twice, holds an earlier history or none. Starting
    # from that again would have the model repeat what was done since.
    if kept and kept[: len(held)] == held and (given is not None or keep or repeats(kept)):
        behind = len(held) < len(kept)
        # An application that tries again sends the same prompt again. But while a call waits for a
        # person nothing has failed, so the same words are the user's next message.
        tries_again = repeats(kept) and not undecided and (unfinished or (behind and is_open(held)))
        if prompt_was_read or tries_again:
            if progress.answer is not None:
                return Opening(kept, answered=True, answer=progress.answer if behind else None)
            return Opening(kept, answered=not (progress.paused or is_open(kept)))
        held = kept if unfinished or keep else held
    elif repeats(held) and is_open(held):
        return Opening(held)
    elif repeats(held) and prompt_was_read:
        return Opening(held, answered=True)
    return Opening(held, prompt) if prompt else Opening(held, answered=True)


def _may_have_written(messages: Sequence[Message], policy: Policy) -> bool:
    """A delegate may write too, and a notice tells of a call that was made after its own turn."""
    called = {str(tool) for kind, tool in history.events(messages) if kind == "call" and tool}
    reads = {name for name, tool in policy.tools.items() if tool.effect == "read"}
    has_notice = any(users_text(message).startswith(NOTICE) for message in messages)
    return has_notice or not called <= reads


def _last_prompt(messages: Sequence[Message]) -> str | None:
    texts = map(users_text, reversed(messages))
    return next((text for text in texts if text and not text.startswith(NOTICE)), None)
