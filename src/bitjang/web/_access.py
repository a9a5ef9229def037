"""What one person may see and do. The page reads and decides only through this.

Its methods wait for the store or the trail, so none may be called on an event loop.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from .._audit.reading import read_runs, stamp
from .._audit.timeline import Step, timelines
from .._base.approval import Approval, Remembered, memo_of, terms_of
from .._base.errors import ApprovalError
from .._base.labels import Labels, selects
from .._base.values import digest
from .._runtime.control import MAX_NOTE, Control
from ._person import Person

LATELY = timedelta(days=7)
_LAST_RECORDS = 200


class Refused(Exception):
    """Nothing was done. The message is for the person, and `request` is the one it is about."""

    def __init__(self, status: int, message: str, request: Approval | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.request = status, message, request


def as_shown(request: Approval) -> str:
    """A form carries this, so that it can decide nothing but what stood above it."""
    memo = memo_of(request)
    return digest(request.id, request.tool, request.args, memo and [memo.per, memo.values])


class Access:
    def __init__(self, control: Control, person: Person) -> None:
        """Raises ValueError if the person's `where` has a label that the policy does not."""
        self._control, self._store = control, control.store
        self.policy, self.person, self.where = control.policy, person, control.where(person.where)

    def waiting(self, narrower: Labels) -> list[str]:
        return self._store.waiting_ids({**narrower, **self.where})

    def decided(self, narrower: Labels) -> list[str]:
        return self._store.decided_ids({**narrower, **self.where}, LATELY.total_seconds())

    def requests(self, ids: Sequence[str]) -> list[Approval]:
        found = self._store.approvals_by_id(ids)
        return [each for each in found if selects(self.where, each.labels)]

    def request(self, id: str) -> Approval:
        """Somebody else's request is answered like one that does not exist."""
        for found in self.requests([id]):
            return found
        raise Refused(404, "There is no such request, or it is not yours to see.")

    def remembered(self) -> list[Remembered]:
        return self._store.remembered(self.where)[::-1]

    def timeline(self, request: Approval) -> tuple[list[Step], bool]:
        """The last steps of the request's whole tree, and whether earlier ones are left out."""
        runs = {request.run, *(each[0] for each in terms_of(request).runs)}
        since = request.created - LATELY
        kept: deque[dict[str, Any]] = deque(maxlen=_LAST_RECORDS)
        low, count = stamp(since), 0
        for _, record in read_runs([self.policy.audit], runs, since=since):
            # A sub-agent's record comes once for each run above it.
            if (kept and record is kept[-1]) or record.get("event") == "turn":
                continue
            # A run's name may have been another tenant's before, so each record is judged.
            if selects(self.where, record.get("labels", {})) and record.get("time", "") >= low:
                kept.append(record)
                count += 1
        return [step for run in timelines(kept) for step in run.steps()], count > len(kept)

    def objection(self, request: Approval) -> str | None:
        """Why the tool's `approvers` do not let this person decide."""
        deciders, name = terms_of(request).deciders, self.person.name
        why = deciders.objection(name, self.person.roles) if deciders else None
        return why and f"{name} may not decide this: {why}."

    def may_remember(self, request: Approval) -> bool:
        memo = memo_of(request)
        return bool(self.policy.remember and memo and self.answers_for(memo.per))

    def answers_for(self, per: Labels) -> bool:
        """Whether every run with these `per` values is one that this person may see."""
        return selects(self.where, per)

    def decide(self, id: str, answer: str, shown: str, note: str) -> Approval:
        request, approvals = self.request(id), self._control.approvals
        if answer not in ("once", "always", "reject"):
            raise Refused(400, "Choose whether to approve or reject.", request)
        if shown != as_shown(request):
            raise Refused(409, "This is not the request that you saw. Read it again.", request)
        if objection := self.objection(request):
            raise Refused(403, objection, request)
        if answer == "always" and not self.may_remember(request):
            raise Refused(403, "You can approve this only once, and not always.", request)
        if answer == "reject" and len(note) > MAX_NOTE:
            raise Refused(400, f"A note has at most {MAX_NOTE:,} characters.", request)
        by, roles = self.person.name, self.person.roles
        try:
            if answer == "reject":
                return approvals.reject(id, by=by, roles=roles, note=note)
            return approvals.approve(id, by=by, roles=roles, remember=answer == "always")
        except ApprovalError:
            request = self.request(id)
        why = f"{request.by} had already decided" if request.by else "it came too late"
        raise Refused(409, f"Your answer was not used: {why}.", request)

    def revoke(self, id: str) -> None:
        gone = Refused(404, "That value is not remembered any more, or it is not yours to see.")
        entry = next((each for each in self.remembered() if each.id == id), None)
        if entry is None:
            raise gone
        if not self.answers_for(entry.per):
            raise Refused(403, "That value also holds for others, so you cannot revoke it.")
        try:
            self._control.approvals.revoke(id, by=self.person.name)
        except ApprovalError:
            raise gone from None
