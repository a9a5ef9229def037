"""What a conversation's history does to the run whose model reads it.

A history comes from outside the guard, so anything may be in it. The run is tainted by all of it
but the user's own words, the model's, and the results that came through this run. If a foreign
result may be that of a tool marked `secret`, the run has read a secret too.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._base.binding import Steps
from .._base.conversation import Event, quotes_a_result, tools_quoted_in
from .._base.identity import RunIdentity
from .._base.policy import Policy
from .._base.values import digest
from .effects import Effects
from .state import State


class HistoryReader:
    """Judges the history of one invocation, as often as it is shown to the model."""

    def __init__(self) -> None:
        self.opened = False
        # The user's words are those that the invocation began with. Nobody else can add to them.
        self._words: set[str] = set()
        self._judged: set[str] = set()

    def open(self, effects: Effects, events: Sequence[Event]) -> Steps[None]:
        """Takes the history that the invocation began with."""
        self.opened = True
        self._words = {event.content for event in events if event.kind == "words"}
        return self.read(effects, events, opening=True)

    def read(self, effects: Effects, events: Sequence[Event], opening: bool = False) -> Steps[None]:
        run, policy, kinds = effects.run, effects.policy, {event.kind for event in events}
        words = [event.content for event in events if event.kind == "words"]
        results = [event.content for event in events if event.kind == "result"]
        # A result that came through a run is always text.
        opaque = "summary" in kinds or not all(isinstance(each, str) for each in results)
        texts = (*results, *filter(quotes_a_result, words))
        new = [each for each in texts if isinstance(each, str) and each not in self._judged]
        sources = []
        if "attachment" in kinds:
            sources.append("an attachment, or a message that is not the user's")
        elif not self._words.issuperset(words):
            sources.append("a message that was added in the user's name")
        if not (sources or new or opaque):
            return

        def judge(state: State) -> None:
            foreign = _foreign(state, run, new, opening)
            if foreign or opaque:
                state.taint(run, "the tool results in its history")
                called = {str(event.content) for event in events if event.kind == "call"}
                quoting = (*foreign, *(each for each in results if not isinstance(each, str)))
                called.update(tool for each in quoting for tool in tools_quoted_in(each))
                # A summary of turns that this run never saw may hold any tool's result.
                if "summary" in kinds and opening and state.of(run).turns == 0:
                    called.update(run.tools, (f"delegate_to_{n}" for n in run.agent.delegates))
                if _any_secret(policy, called):
                    state.mark_secret(run)
            for source in sources:
                state.taint(run, source)

        yield from effects.transact(judge, reads=new, retry_if_store_down=True)
        self._judged.update(new)


def remember(state: State, run: RunIdentity, results: Iterable[str]) -> None:
    """These results came through the run, so they taint no later history of it."""
    for result in results:
        state.facts[_fact(run, result)] = True


def _foreign(state: State, run: RunIdentity, results: list[str], opening: bool) -> list[str]:
    """Those that did not come through the run, less those that an earlier opening has judged."""
    if opening and results:
        count, judged = state.facts.get(f"history:{run.id}") or (0, "")
        state.facts[f"history:{run.id}"] = [len(results), digest(results)]
        if count and digest(results[:count]) == judged:
            results = results[count:]
    known = state.facts.get_many([_fact(run, result) for result in results])
    return [result for result, is_known in zip(results, known, strict=True) if not is_known]


def _fact(run: RunIdentity, result: str) -> str:
    return f"read:{digest(run.id, result)}"


def _any_secret(policy: Policy, called: set[str]) -> bool:
    """Whether one of these tools has a `secret` result, or is an agent that can reach one."""
    agents = (name for name in policy.agents if f"delegate_to_{name}" in called)
    reached = {tool for name in agents for agent in policy.team(name) for tool in agent.tools}
    return any(
        policy.tools[name].result.secret for name in (called | reached) & policy.tools.keys()
    )
