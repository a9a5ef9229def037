"""Makes a stored request into the call that it stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.approval import Approval, terms_of
from .._base.binding import Call
from .._base.identity import RunIdentity
from .._base.outcome import Refusal, Status, approval_expired, quoted
from .._base.policy import Argument, Policy
from .._core import requests, runs
from .._core.approval import waiting
from .._core.state import State


def stored_call(
    state: State, policy: Policy, caller: RunIdentity, id: str
) -> tuple[RunIdentity, Call]:
    """The run that asked, and its call. That carries a refusal unless a person has decided."""
    state.need_current(caller)
    request = state.shared.get_approval(id)
    run = _run_of(policy, caller, request) if request else None
    if request is None or run is None or state.find(run) is None:
        message = f"this run has no request for approval with the id {quoted(id)}"
        return caller, Call("call_approved", {}, refusal=Refusal(Status.DENIED, "refusal", message))
    args, tool = terms_of(request).sent, policy.tools.get(request.tool)
    if args is None:
        args = _as_chosen(tool.args if tool else {}, request.args)
    call = Call(request.tool, args, approval_id=id)
    standing = requests.standing(state, id)
    if standing == "pending":
        call.refusal = waiting(policy, request)
    elif standing == "expired":
        call.refusal = approval_expired()
    return run, call


def _run_of(policy: Policy, caller: RunIdentity, request: Approval) -> RunIdentity | None:
    """None unless it is the caller, or a run that the caller's work was handed to."""
    if request.run == caller.id:
        return caller
    line = terms_of(request).runs
    ids = [each[0] for each in line]
    if caller.id not in ids:
        return None
    run = caller
    for id, agent, ceiling in line[ids.index(caller.id) + 1 :]:
        if agent not in run.agent.delegates:
            return None
        narrowed = run.ceiling if ceiling is None else frozenset(ceiling)
        run = runs.child(id, policy.agents[agent], run, narrowed)
    return run


def _as_chosen(listed: Mapping[str, Argument], values: Any) -> Any:
    """Checked values, less those that the policy sets. Release 0.1 kept no others."""
    if isinstance(values, list):
        return [_as_chosen(listed, item) for item in values]
    if not isinstance(values, Mapping):
        return values
    entries = ((name, value, listed.get(name)) for name, value in values.items())
    return {
        name: _as_chosen(entry.fields, value) if entry and entry.fields else value
        for name, value, entry in entries
        if not (entry and entry.fixed)
    }
