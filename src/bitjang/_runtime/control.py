"""What an operator does from outside a run: decide approvals, stop an agent, forget a customer."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping
from typing import Any

from .._audit import Subject, open_trail
from .._base.approval import Approval, Memo, Remembered, memo_of
from .._base.labels import Labels, checked_where, selects
from .._base.policy import Policy
from .._store import Forgotten, open_store
from .driver import off_the_loop

Where = Mapping[str, Any] | None
MAX_NOTE = 2_000


def audit_head(policy: Policy) -> dict[str, Any]:
    """The fields by which every audit record names the policy that it was written under."""
    return {"policy": policy.hash} | ({"mode": "observe"} if policy.observe else {})


def memo_in_record(memo: Memo) -> dict[str, Any]:
    return {"per": dict(memo.per), "values": [list(each) for each in memo.values]}


class Control:
    """A policy's audit trail and store. It needs none of the tools' code."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.trail = open_trail(policy.audit, rotate_at=policy.audit_rotate)
        self.store = open_store(policy.store, retention=policy.retention)
        self.approvals = Approvals(self)

    def where(self, where: Where) -> dict[str, str]:
        """Raises ValueError for a label that the policy does not declare."""
        return checked_where(where, self.policy.labels)

    def stop(self, agent: str, *, by: str, where: Where = None) -> None:
        """The stop holds even if it cannot be recorded, which then raises."""
        labels = self.where(where)
        self.store.stop(agent, labels)
        self.record({"agent": agent}, "stop", {"by": by}, labels)

    def resume(self, agent: str, *, by: str, where: Where = None) -> None:
        """Lifts the stop that had exactly this `where`."""
        labels = self.where(where)
        self.record({"agent": agent}, "resume", {"by": by}, labels)
        self.store.resume(agent, labels)

    def stops(self, agent: str) -> list[Labels]:
        """The `where` of each stop of this agent that is in force."""
        switch = self.store.kill_switches().get(agent)
        switches = [({}, switch), *switch.narrower] if switch else []
        return [where for where, each in switches if each.active]

    def forget(self, where: Where, *, by: str) -> Forgotten:
        if not (labels := self.where(where)):
            raise ValueError("say which runs to forget, by at least one label")
        self.record({}, "forget", {"by": by}, labels)
        return self.store.forget(labels)

    def record(
        self, head: dict[str, Any], event: str, fields: dict[str, Any], labels: Labels | None = None
    ) -> None:
        head = audit_head(self.policy) | head | ({"labels": dict(labels)} if labels else {})
        self.trail.write(Subject(head), event, fields, durable=True)

    def close(self) -> None:
        self.trail.close()
        self.store.close()


class Approvals:
    """The calls that wait for a person, in any process on the store.

    Each method waits for the store, and has an async twin whose name begins with `a`.
    """

    def __init__(self, control: Control) -> None:
        self._control = control

    def list(self, where: Where = None) -> builtins.list[Approval]:
        """The requests that are pending and have not expired, oldest first."""
        labels = self._control.where(where)
        return [each for each in self._control.store.approvals() if selects(labels, each.labels)]

    def get(self, id: str) -> Approval | None:
        """A request in any state, or None if the store has none with this id."""
        return self._control.store.approval(str(id))

    def approve(
        self, id: str, *, by: str, roles: Iterable[str] = (), remember: bool = False
    ) -> Approval:
        """Lets the call run once. Raises `ApprovalError` if it is too late, or not for `by` to say.

        With `remember`, the values that lacked a voucher vouch in later runs too.
        """
        return self._decide(id, True, by, roles, None, bool(remember))

    def reject(
        self, id: str, *, by: str, roles: Iterable[str] = (), note: str | None = None
    ) -> Approval:
        """The call is `denied` until the request would have expired. The model reads `note`."""
        if note is not None and not (isinstance(note, str) and len(note) <= MAX_NOTE):
            raise ValueError(f"a note is text of at most {MAX_NOTE:,} characters")
        return self._decide(id, False, by, roles, (note or "").strip() or None, False)

    def remembered(self) -> builtins.list[Remembered]:
        """The values that were approved "always" and have not expired, oldest first."""
        return self._control.store.remembered()

    def revoke(self, id: str, *, by: str) -> Remembered:
        """Ends a remembered value. Raises `ApprovalError` if there is none with this id."""
        _need_name(by)

        def record(entry: Remembered) -> None:
            value = memo_in_record(Memo(entry.per, [[entry.kind, entry.value]], 0))
            fields = {"id": entry.id, "by": by, "remembered": value}
            self._control.record({}, "revoke", fields, entry.labels)

        return self._control.store.revoke(str(id), record)

    async def alist(self, where: Where = None) -> builtins.list[Approval]:
        return await off_the_loop(lambda: self.list(where))

    async def aget(self, id: str) -> Approval | None:
        return await off_the_loop(lambda: self.get(id))

    async def aapprove(
        self, id: str, *, by: str, roles: Iterable[str] = (), remember: bool = False
    ) -> Approval:
        return await off_the_loop(lambda: self.approve(id, by=by, roles=roles, remember=remember))

    async def areject(
        self, id: str, *, by: str, roles: Iterable[str] = (), note: str | None = None
    ) -> Approval:
        return await off_the_loop(lambda: self.reject(id, by=by, roles=roles, note=note))

    async def aremembered(self) -> builtins.list[Remembered]:
        return await off_the_loop(self.remembered)

    async def arevoke(self, id: str, *, by: str) -> Remembered:
        return await off_the_loop(lambda: self.revoke(id, by=by))

    def _decide(
        self, id: str, approve: bool, by: str, roles: Iterable[str], note: str | None, always: bool
    ) -> Approval:
        _need_name(by)
        held = builtins.list(roles)
        if isinstance(roles, str) or not all(isinstance(role, str) for role in held):
            raise TypeError("`roles` takes a list of names")
        always = always and self._control.policy.remember is not None

        def record(approval: Approval) -> None:
            memo = memo_of(approval) if always else None
            fields = {"id": approval.id, "decision": approval.state, "by": by}
            more = {"roles": held, "note": note, "remembered": memo and memo_in_record(memo)}
            head = {"run": approval.run, "agent": approval.agent, "tool": approval.tool}
            given = {name: value for name, value in more.items() if value}
            self._control.record(head, "approval", fields | given, approval.labels)

        return self._control.store.decide(
            str(id), approve=approve, by=by, record=record, roles=held, note=note, remember=always
        )


def _need_name(by: object) -> None:
    if not isinstance(by, str) or not by.strip():
        raise ValueError("`by` must name the person who decides")


def control_behind(approvals: Approvals) -> Control:
    """For the package's own entry points, since `Control` is no part of the public API."""
    return approvals._control
