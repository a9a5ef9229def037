"""What a hook needs of a run, beyond what the other entry points do.

A client runs its tool between two events, and another process may answer the second. So each
ticket waits in the run's own state.
"""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter

from .._base.attempt import Attempt
from .._base.binding import Steps
from .._base.outcome import Outcome
from .._base.ticket import Ticket
from .._core.state import State
from .session import Session

_TICKET = TypeAdapter(Ticket)
_OPEN_CALLS, _LATER_PROMPTS = "hook:calls", "hook:prompts"
_MOST_OPEN_CALLS = 100
_MOST_LATER_PROMPTS, _PROMPT_START = 1_000, 80


class HookSession(Session):
    def keep(self, key: str, subject: str, ticket: Ticket) -> Steps[None]:
        """Keeps a ticket for the event that has this `key`. A retry has the same `subject`."""
        stored, run = _TICKET.dump_python(ticket, mode="json"), self.identity
        tool = self.policy.tools.get(ticket.tool)
        is_secret = tool is not None and tool.result.secret

        def keep(state: State) -> None:
            # The model may read the result though no event ever tells of it.
            if is_secret:
                state.mark_secret(run)
            call = {"subject": subject, "holder": state.lease_holder, "ticket": stored}
            call["until"] = state.now + ticket.timeout
            state.facts[_OPEN_CALLS] = (state.facts.get(_OPEN_CALLS) or {}) | {key: call}

        return self._effects.transact(keep, durable=is_secret)

    def report(self, key: str, attempt: Attempt) -> Steps[Outcome | None]:
        """Finishes the call that `keep` has under `key`. None if it is finished already."""

        def take(state: State) -> Any:
            calls = dict(state.facts.get(_OPEN_CALLS) or {})
            call = calls.pop(key, None)
            state.facts[_OPEN_CALLS] = calls or None
            return call

        if (call := (yield from self._effects.transact(take))) is None:
            return None
        return (yield from self.finish(_TICKET.validate_python(call["ticket"]), attempt))

    def overdue(self, key: str = "", subject: str = "", *, every: bool = False) -> Steps[list[str]]:
        """The keys of the calls whose result is no longer expected, now that another call comes.

        A client says nothing of a call that its user, or one of its own rules, has refused.
        """

        def find(state: State) -> list[str]:
            calls = state.facts.get(_OPEN_CALLS) or {}
            return [
                each
                for age, (each, call) in enumerate(reversed(calls.items()))
                if every
                or age >= _MOST_OPEN_CALLS
                or each == key
                or call["subject"] == subject
                or call["holder"] != state.lease_holder
                or call["until"] < state.now
            ]

        return self._effects.transact(find)

    def expect_prompt(self, text: str) -> Steps[None]:
        """The model has scheduled `text` to come back as a prompt."""

        def expect(state: State) -> None:
            starts = [*(state.facts.get(_LATER_PROMPTS) or ()), _visible(text)[:_PROMPT_START]]
            # Every prompt holds the empty text, so past the limit none is taken for the user's.
            state.facts[_LATER_PROMPTS] = starts if len(starts) <= _MOST_LATER_PROMPTS else [""]

        return self._effects.transact(expect, durable=True)

    def model_wrote(self, prompt: str) -> Steps[bool]:
        """Whether the model scheduled this prompt, or a guarded tool started the run."""
        text = _visible(prompt)
        return self._effects.transact(
            lambda state: (
                self._model_wrote_prompt
                or any(start in text for start in state.facts.get(_LATER_PROMPTS) or ())
            )
        )


def _visible(text: str) -> str:
    """A client may trim a prompt, or change its line ends, before it sends it back."""
    return "".join(filter(str.isprintable, text)).replace(" ", "")
