"""The calls that wait for a person. They outlast their turn, since the user may go on talking."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.outcome import Outcome, Status
from .._runtime.conversation import WaitingCall
from .._wire.history import NOTICE

# With one of these and `ran: no`, a call has not spent its approval, and may succeed later.
_MAY_PASS = (Status.ERROR, Status.TIMEOUT, Status.LIMITED)


class WaitingCalls:
    def __init__(self, calls: Sequence[WaitingCall] = ()) -> None:
        self._calls = {(call.scope, call.id): call for call in calls}
        # What has become of each request, as last read.
        self.standings: dict[str, Any] = {}

    def all(self) -> list[WaitingCall]:
        return list(self._calls.values())

    def ids(self) -> list[str]:
        return [id for call in self._calls.values() for id in call.approval_ids]

    def undecided(self) -> list[str]:
        return list(dict.fromkeys(id for id in self.ids() if self.standings.get(id) == "pending"))

    def approval_of(self, scope: str, id: str) -> str | None:
        call = self._calls.get((scope, id))
        return call.approval_ids[0] if call else None

    def forget_made(self) -> None:
        """Forgets the calls that the model has just asked for again, and that were made then."""
        for key, call in list(self._calls.items()):
            if not call.begun and self._standings_of(call) == {"made"}:
                del self._calls[key]

    def due(self) -> list[WaitingCall]:
        """Those that the loop has to make, or to refuse, now."""
        return [
            call
            for call in self._calls.values()
            if call.begun
            or "decided" in (found := self._standings_of(call))
            or "pending" not in found
        ]

    def has_expired(self, call: WaitingCall) -> bool:
        found = self._standings_of(call)
        return "expired" in found and "decided" not in found

    def begin(self, call: WaitingCall) -> None:
        self._calls[call.scope, call.id] = call._replace(begun=True)

    def ended(self, call: WaitingCall, outcome: Outcome, *, is_delegation: bool) -> bool:
        """Notes any call's outcome, and the requests that it waits for. True if it is kept."""
        earlier = self._calls.pop((call.scope, call.id), None)
        if outcome.status is Status.PENDING:
            # If the model has repeated a call that waits, only the repeat is made.
            same = [
                key for key, each in self._calls.items() if each.approval_ids == call.approval_ids
            ]
            for key in same:
                del self._calls[key]
            self._calls[call.scope, call.id] = call._replace(begun=False)
            self.standings |= dict.fromkeys(call.approval_ids, "pending")
        elif earlier is not None and is_delegation and outcome.ran == "maybe":
            # It was cancelled, and its child may still have approved calls to make.
            self._calls[call.scope, call.id] = earlier._replace(begun=True)
        elif earlier is not None and outcome.ran == "no" and outcome.status in _MAY_PASS:
            self._calls[call.scope, call.id] = earlier._replace(begun=False)
        return (call.scope, call.id) in self._calls

    def _standings_of(self, call: WaitingCall) -> set[str | None]:
        return set(map(self.standings.get, call.approval_ids))


def notice(call: WaitingCall, outcome: Outcome, is_kept: bool) -> str:
    """What the model is told of a call that waited beyond its own turn."""
    again = (
        "\nIt will be tried again later."
        if is_kept and outcome.status is not Status.PENDING
        else ""
    )
    return (
        f"{NOTICE} Your earlier call of {call.tool} was waiting for approval. "
        f"This is what has come of it; do not make it again.\n{outcome.text}{again}"
    )
