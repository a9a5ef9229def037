"""Keeps a write from being repeated silently.

`Common.open_writes` holds each write from before it starts until its effect is known, so one that
was cut short by a crash is found there. The fact `write:KEY` holds the outcome of a write that has
a call id, for when that id comes again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._arguments.checking import Checked
from .._base.binding import Call
from .._base.outcome import NOT_KEPT, Outcome, Refusal, Status
from .._base.policy import Tool
from .._base.values import digest
from .state import Place, Tree

# A write that is this far past its deadline has lost its caller, even if the process lives.
_GRACE = 5.0


def replay_key(place: Place, call: Call, checked: Checked) -> str | None:
    return f"write:{digest(place.id, call.turn, call.id, checked.digest)}" if call.id else None


def replayed(tree: Tree, key: str, tool: Tool) -> Outcome | None:
    stored = tree.facts.get(key)
    if not stored:
        return None
    if "status" not in stored:
        message = f"this call of {tool.name} was already started, and is not known to have ended"
        raise Refusal(Status.ERROR, "unknown_effect", message, tool.where, ran="maybe")
    status, ran, text, reason, note = (
        stored[name] for name in ("status", "ran", "text", "reason", "note")
    )
    return Outcome(Status(status), ran, text, reason, None, NOT_KEPT, note)


def unknown(tree: Tree, tool: Tool, checked: Checked, alive: Callable[[str], bool]) -> list[str]:
    """The ticks of the earlier writes that this call might repeat."""
    if tool.idempotent:
        return []
    found, identity = [], _identity(tool, checked)
    for tick, write in tree.common.open_writes.items():
        if write["tool"] != tool.name:
            continue
        # If the policy now names other arguments, the two cannot be told apart.
        if tool.identity and write["identity_args"] == list(tool.identity):
            repeats = write["identity"] == identity
        else:
            owner = write["owner"]
            repeats = owner is None or tree.now > write["deadline"] or not alive(owner)
        if repeats:
            found.append(tick)
    return found


def begin(tree: Tree, tick: int, key: str | None, tool: Tool, checked: Checked, owner: str) -> None:
    if not tool.idempotent:
        tree.common.open_writes[str(tick)] = {
            "tool": tool.name,
            "identity_args": list(tool.identity),
            "identity": _identity(tool, checked),
            "owner": owner,
            "deadline": tree.now + tool.timeout + _GRACE,
        }
    if key is not None:
        tree.facts[key] = {"tick": tick}


def end(tree: Tree, tick: int, key: str | None, outcome: Outcome, released: list[str]) -> None:
    """`released` are the unknown writes in spite of which a person approved this one."""
    open_writes = tree.common.open_writes
    write = open_writes.get(str(tick))
    if write is not None:
        # A tool that ended late did run, but the model was told of a timeout and will ask again.
        if outcome.ran == "maybe" or (outcome.ran == "yes" and outcome.status is Status.TIMEOUT):
            write["owner"] = None
        else:
            del open_writes[str(tick)]
        if outcome.status is Status.OK:
            for earlier in released:
                if open_writes.get(earlier, {}).get("identity") == write["identity"]:
                    del open_writes[earlier]
    if key is not None:
        tree.facts[key] = _stored(outcome) if outcome.ran != "no" else {}


def _stored(outcome: Outcome) -> dict[str, Any]:
    return {
        "status": outcome.status.value,
        "ran": outcome.ran,
        "text": outcome.text,
        "reason": outcome.reason,
        "note": outcome._note,
    }


def _identity(tool: Tool, checked: Checked) -> str:
    if not tool.identity:
        return checked.digest
    assert checked.stable_args is not None
    return digest([checked.stable_args.get(name) for name in tool.identity])
