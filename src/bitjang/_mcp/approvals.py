"""Puts a call that needs approval to the client's user, as an elicitation."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._base.approval import REMEMBER, Approval, terms_of
from .._base.attempt import Attempt
from .._base.errors import ApprovalError
from .._base.printable import printable
from .._runtime.asking import always_means, evidence_lines, question_of
from .._runtime.control import Approvals
from .._upstream.messages import Message, NoAnswer, member, new_message
from .._upstream.peer import Peer

# Nobody approves what they were not shown, so a longer call is left `pending`.
_MAX_SHOWN = 20_000
_KEY = "bitjang_approval"
# The form has a box to tick, since some clients accept an empty form without showing it.
_APPROVE = {"type": "boolean", "title": "Run this call", "default": False}
_ALWAYS = {"type": "boolean", "title": "Always allow these values", "default": False}


def user_of(client: Any) -> str:
    """Who the audit trail says decided, given the client's description of itself."""
    name = member(client, "name")
    return f"the user of {printable(name[:100]) if isinstance(name, str) else 'an MCP client'}"


def _question(
    agent: str, tool: str, args: Mapping[str, Any], request: Approval | str
) -> Message | None:
    """`request` is a stored request, or the reason that an approver is given."""
    lines = [
        f"Bitjang: may {agent} call {tool}?",
        *(f"  {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in args.items()),
        question_of(request),
        *evidence_lines(request),
    ]
    boxes: Message = {"approve": _APPROVE}
    if always := always_means(request):
        lines.append(f"If you choose always: {always}")
        boxes["always"] = _ALWAYS
    text = "\n".join(map(printable, lines))
    form = {"type": "object", "properties": boxes, "required": ["approve"]}
    return {"message": text, "requestedSchema": form} if len(text) <= _MAX_SHOWN else None


def _wants_always(answer: Any) -> bool:
    return member(answer, "content", "always") is True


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

    async def __call__(self, agent: str, tool: str, args: dict[str, Any], reason: str) -> object:
        answer = None
        if question := _question(agent, tool, args, reason):
            with suppress(NoAnswer):
                reply = await self._client.request(new_message("elicitation/create", question))
                answer = reply.get("result")
        if (decision := _decision(answer)) is None:
            # The guard makes a call `pending` when its approver times out, which is what we want.
            return Attempt("timeout")
        return REMEMBER if decision and _wants_always(answer) else decision


async def input_required(approvals: Approvals, id: str) -> Message | None:
    """For revisions with no handshake: the result that asks the user about a stored request."""
    stored = await approvals.aget(id)
    # A client cannot say who its user is, so it is not asked where only certain people may decide.
    if stored is None or stored.state != "pending" or terms_of(stored).deciders is not None:
        return None
    if (asked := _question(stored.agent, stored.tool, stored.args, stored)) is None:
        return None
    request = {"method": "elicitation/create", "params": {"mode": "form", **asked}}
    return {"inputRequests": {_KEY: request}}


async def record_decision(approvals: Approvals, id: str, responses: Any, by: str) -> None:
    """Stores the user's answer to the question that `input_required` asked."""
    answer = member(responses, _KEY)
    # If it has expired, or was decided elsewhere, the repeated call finds that out.
    with suppress(ApprovalError):
        if decision := _decision(answer):
            await approvals.aapprove(id, by=by, remember=_wants_always(answer))
        elif decision is not None:
            await approvals.areject(id, by=by)
