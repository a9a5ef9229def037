"""What an operator does from outside a run: decide approvals, and stop or resume an agent."""

from __future__ import annotations

import builtins
from typing import Any

from .._audit import Subject, open_trail
from .._base.policy import Policy
from .._base.store import Approval
from .._store import open_store


def audit_head(policy: Policy) -> dict[str, Any]:
    """The fields by which every audit record names the policy that it was written under."""
    return {"policy": policy.hash} | ({"mode": "observe"} if policy.observe else {})


class Control:
    """A policy's audit trail and store. It needs none of the tools' code."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.trail = open_trail(policy.audit, rotate_at=policy.audit_rotate)
        self.store = open_store(policy.store, retention=policy.retention)
        self.approvals = Approvals(self)

    def stop(self, agent: str, *, by: str) -> None:
        """The stop holds even if it cannot be recorded, which then raises."""
        self.store.stop(agent)
        self.record({"agent": agent}, "stop", {"by": by})

    def resume(self, agent: str, *, by: str) -> None:
        self.record({"agent": agent}, "resume", {"by": by})
        self.store.resume(agent)

    def record(self, head: dict[str, Any], event: str, fields: dict[str, Any]) -> None:
        self.trail.write(Subject(audit_head(self.policy) | head), event, fields, durable=True)

    def close(self) -> None:
        self.trail.close()
        self.store.close()


class Approvals:
    """The calls that wait for a person, in any process on the store."""

    def __init__(self, control: Control) -> None:
        self._control = control

    def list(self) -> builtins.list[Approval]:
        """The requests that are pending and have not expired, oldest first."""
        return self._control.store.approvals()

    def approve(self, id: str, *, by: str) -> Approval:
        """Lets the call run once, when it is repeated. Raises `ApprovalError` if it is too late."""
        return self._decide(id, True, by)

    def reject(self, id: str, *, by: str) -> Approval:
        """The call is `denied` whenever it is repeated, until the request would have expired."""
        return self._decide(id, False, by)

    def _decide(self, id: str, approve: bool, by: str) -> Approval:
        if not isinstance(by, str) or not by.strip():
            raise ValueError("`by` must name the person who decides")

        def record(approval: Approval) -> None:
            self._control.record(
                {"run": approval.run, "agent": approval.agent, "tool": approval.tool},
                "approval",
                {"id": approval.id, "decision": "approved" if approve else "rejected", "by": by},
            )

        return self._control.store.decide(str(id), approve=approve, by=by, record=record)
