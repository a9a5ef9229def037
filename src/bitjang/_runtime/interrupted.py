"""The calls at which a framework has paused, kept with the run so that any process can resume."""

from __future__ import annotations

from typing import NamedTuple

from .._base.attempt import Attempt
from .._base.binding import Call, Steps
from .._base.errors import Unavailable
from .._base.outcome import Outcome, Status, Verdict
from .._base.values import Invalid, as_sent, digest, parse
from .._core import requests
from .._core.call import GuardedCall
from .._core.state import State
from .session import Session


class Interrupted(NamedTuple):
    request: str
    standing: requests.Standing
    # The name of the call's turn, and the id and tool of each of its calls that has not ended.
    turn: str
    unfinished: list[list[str]]


class InterruptedCalls:
    """`scope` is the name of a call's turn, if the framework still knows that on resuming."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def find(self, call: Call, scope: str) -> Steps[Interrupted | None]:
        """Raises `Unavailable`. A call whose arguments were edited meanwhile is not found."""

        def find(state: State) -> Interrupted | None:
            if (kept := state.facts.get(self._call_key(call, scope))) is None:
                return None
            request, turn = kept
            unfinished = state.facts.get(self._turn_key(turn)) or []
            return Interrupted(request, requests.standing(state, request), turn, unfinished)

        return self._session._effects.transact(find, shared=True, reads=call.args)

    def note(self, call: Call, scope: str, outcome: Outcome) -> Steps[None]:
        """Takes the outcome of a call that is pending, or that was."""
        entry, key = [call.id, call.tool], self._turn_key(call.turn)

        def note(state: State) -> None:
            unfinished = state.facts.get(key) or []
            if outcome.status is Status.PENDING:
                state.facts[self._call_key(call, scope)] = [outcome.approval_id, call.turn]
                state.facts[key] = unfinished if entry in unfinished else [*unfinished, entry]
            else:
                state.facts[key] = [each for each in unfinished if each != entry] or None

        return self._session._effects.save(note)

    def forget(self, call: Call, scope: str) -> Steps[None]:
        """For a new call, since some servers use the same ids in every turn."""

        def forget(state: State) -> None:
            state.facts[self._call_key(call, scope)] = None

        return self._session._effects.save(forget)

    def ask_ahead(self, call: Call, as_of: float) -> Steps[Outcome | None]:
        """Stores the request of a call that would be pending. The tool never runs."""
        effects = self._session._effects
        guarded = GuardedCall(effects, call, as_of)
        if (tool := guarded.tool) is None or (effects.dry_run and tool.effect != "read"):
            return None
        if effects.approver is not None and tool.approvers is None:
            return None  # It is asked when the call is made.

        def is_decided(state: State) -> bool:
            assert guarded.checked is not None
            request = requests.latest(state, effects.run, guarded.checked.digest)
            return request is not None and requests.standing(state, request) == "decided"

        try:
            if (yield from guarded.decide()).verdict is not Verdict.ASK:
                return None
            if (yield from effects.transact(is_decided, shared=True)):
                return None
        except Unavailable:
            return None  # The call itself will fail, and say why.
        begun = yield from GuardedCall(effects, call, as_of).begin()
        if isinstance(begun, Outcome):
            return begun
        # It was approved this very moment. This gives the approval back, for the call itself.
        yield from self._session.finish(begun, Attempt("unstarted", detail="it is made next"))
        return None

    def _call_key(self, call: Call, scope: str) -> str:
        try:
            args = parse(call.args)
        except Invalid:
            args = as_sent(call.args)
        return f"interrupted:{digest(self._session.identity.id, scope, call.id, call.tool, args)}"

    def _turn_key(self, turn: str) -> str:
        return f"interrupted-turn:{digest(self._session.identity.id, turn)}"
