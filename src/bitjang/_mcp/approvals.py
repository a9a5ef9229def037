"""Puts a call that needs approval to the client's user, as an elicitation."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._base.attempt import Attempt
from .._base.errors import ApprovalError
from .._base.printable import printable
from .._runtime.control import Approvals
from .._upstream.messages import Message, NoAnswer, member, new_message
from .._upstream.peer import Peer

# Nobody approves what they were not shown, so a longer call is left `pending`.
_MAX_SHOWN = 20_000
_KEY = "bitjang_approval"
# The form has a box to tick, since some clients accept an empty form without showing it.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call", "default": False}},
    "required": ["approve"],
}


def user_of(client: Any) -> str:
    """Who the audit trail says decided, given the client's description of itself."""
    name = member(client, "name")
    return f"the user of {printable(name[:100]) if isinstance(name, str) else 'an MCP client'}"


def _question(agent: str, tool: str, args: Mapping[str, Any], reason: str) -> Message | None:
    lines = [
        f"Bitjang: may {agent} call {tool}?",
        *(f"  {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in args.items()),
        f"You are asked because {reason}.",
    ]
    text = "\n".join(map(printable, lines))
    return {"message": text, "requestedSchema": _FORM} if len(text) <= _MAX_SHOWN else None


def _decision(answer: Any) -> bool | None:
    """Whether the person approved, or None if they did not decide, as by closing the dialog."""
    action = member(answer, "action")
    if action not in ("accept", "decline"):
        return None
    return action == "accept" and member(answer, "content", "approve") is True


class ElicitationApprover:
    """An approver, for revisions in which a server may send requests to its client."""

    def __init__(self, client: Peer, by: str) -> None:
        self._client, self.by = client, by

    async def __call__(
        self, agent: str, tool: str, args: dict[str, Any], reason: str
    ) -> bool | Attempt:
        decision = None
        if question := _question(agent, tool, args, reason):
            with suppress(NoAnswer):
                reply = await self._client.request(new_message("elicitation/create", question))
                decision = _decision(reply.get("result"))
        # The guard makes a call `pending` when its approver times out, which is what we want here.
        return Attempt("timeout") if decision is None else decision


async def input_required(approvals: Approvals, id: str) -> Message | None:
    """For revisions with no handshake: the result that asks the user about a stored request."""
    for each in await asyncio.to_thread(approvals.list):
        if each.id == id and (asked := _question(each.agent, each.tool, each.args, each.reason)):
            request = {"method": "elicitation/create", "params": {"mode": "form", **asked}}
            return {"inputRequests": {_KEY: request}}
    return None


async def record_decision(approvals: Approvals, id: str, responses: Any, by: str) -> None:
    """Stores the user's answer to the question that `input_required` asked."""
    decision = _decision(member(responses, _KEY))
    if decision is not None:
        # If it has expired, or was decided elsewhere, the repeated call finds that out.
        with suppress(ApprovalError):
            await asyncio.to_thread(approvals.approve if decision else approvals.reject, id, by=by)
