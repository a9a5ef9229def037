"""Keeps a write from being repeated silently.

A write is open from before it starts until the model is told what it did, so one that a crash or an
outage cut short is still found. While it runs, its process keeps renewing a lease on it. Without a
live lease its effect is unknown, and a call that may repeat it needs a person. Apart from that, the
outcome of a write that has a call id is kept, and is given again if that id comes again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._arguments.checking import Checked
from .._base.binding import Call
from .._base.identity import RunIdentity
from .._base.outcome import Outcome, Refusal, Status, from_kept, to_kept
from .._base.policy import Tool
from .._base.ticket import Lease, OpenWrite, Ticket
from .._base.values import digest
from .state import State

# A write that is this many seconds past its deadline has lost its caller.
_GRACE = 5.0


class Leased(NamedTuple):
    """The ticks of writes that other processes claimed to be making at the time `seen`."""

    ticks: frozenset[str]
    seen: float


def replay_keys(run: RunIdentity, call: Call, checked: Checked) -> Sequence[str]:
    """The facts that may hold this call's outcome. A new outcome goes under the first."""
    digests = dict.fromkeys([checked.digest, checked.spelt_digest]) if call.id else {}
    return [f"write:{digest(run.id, call.turn, call.id, each)}" for each in digests]


def replayed(state: State, keys: Sequence[str], tool: Tool) -> Outcome | None:
    kept = next(filter(None, map(state.facts.get, keys)), None)
    if kept is None:
        return None
    if "status" not in kept:
        message = f"this call of {tool.name} was already started, and is not known to have ended"
        raise Refusal(Status.ERROR, "unknown_effect", message, tool.where, ran="maybe")
    if kept["status"] == Status.OK:
        # The model is now told that it worked.
        state.tree.open_writes.pop(str(kept.get("tick")), None)
    return from_kept(kept, state.values.get(keys[0]))


def unknown(state: State, tool: Tool, checked: Checked) -> list[str]:
    """The ticks of the earlier writes whose effect is unknown, and that this call may repeat."""
    return [
        tick
        for tick, write in _open_writes(state, tool)
        if (
            write.identity in (checked.identity, checked.spelt_identity)
            if _has_identity(tool, write)
            else write.lease is None or state.now > write.lease.until
        )
    ]


def elsewhere(state: State, tool: Tool) -> Leased | None:
    """The writes under another process's lease. It may have died, or failed to save their end."""
    ticks = frozenset(
        tick
        for tick, write in _open_writes(state, tool)
        if not _has_identity(tool, write)
        and write.lease is not None
        and write.lease.holder != state.lease_holder
        and state.now <= write.lease.until
    )
    return Leased(ticks, state.now) if ticks else None


def are_accounted_for(state: State, leased: Leased, give_up: bool) -> bool:
    """Whether each has since ended or been renewed. With `give_up`, the others lose their lease."""
    silent = [
        write
        for tick, write in state.tree.open_writes.items()
        if tick in leased.ticks and write.lease and write.lease.renewed <= leased.seen
    ]
    for write in silent if give_up else ():
        write.lease = None
    return give_up or not silent


def renew_leases(state: State) -> bool:
    """True if this process holds any. Its unsaved changes come first, so these writes still run."""
    holds = False
    for write in state.tree.open_writes.values():
        lease = write.lease
        if lease and lease.holder == state.lease_holder and state.now <= lease.until:
            write.lease, holds = lease._replace(renewed=state.now), True
    return holds


def begin(state: State, ticket: Ticket, tool: Tool, checked: Checked, keys: Sequence[str]) -> None:
    if not tool.idempotent:
        ticket.write = OpenWrite(ticket.name, tool.name, list(tool.identity), checked.identity)
        lease = Lease(state.lease_holder, state.now, state.now + tool.timeout + _GRACE)
        state.tree.open_writes[str(ticket.tick)] = replace(ticket.write, lease=lease)
    if keys:
        ticket.replay_key = keys[0]
        state.facts[keys[0]] = {"tick": ticket.tick, "call": ticket.name}


def cancel(state: State, ticket: Ticket) -> None:
    """The write did not start. If its admission was rolled back, another may have its tick."""
    write = state.tree.open_writes.get(str(ticket.tick))
    if write is not None and write.call == ticket.name:
        del state.tree.open_writes[str(ticket.tick)]
    key = ticket.replay_key
    if key is not None and (state.facts.get(key) or {}).get("call") == ticket.name:
        state.facts[key] = None


def end(state: State, ticket: Ticket, outcome: Outcome, untold: bool) -> None:
    open_writes, consent = state.tree.open_writes, ticket.grounds.consent
    if ticket.write is not None:
        open_writes.pop(str(ticket.tick), None)
        # A person let this call repeat those writes, and now it is known to have worked.
        for tick in consent.unknown_writes if consent and outcome.status is Status.OK else ():
            if tick in open_writes and open_writes[tick].identity == ticket.write.identity:
                del open_writes[tick]
    if untold:
        hold(state, ticket)
    if ticket.replay_key is not None:
        state.facts[ticket.replay_key] = {"tick": ticket.tick, **to_kept(outcome)}
        state.values.keep(ticket.replay_key, outcome.value)


def hold(state: State, ticket: Ticket) -> None:
    """The model does not know what this write did, and may well ask for it again."""
    if ticket.write is not None:
        state.tree.open_writes[str(ticket.tick)] = ticket.write


def _open_writes(state: State, tool: Tool) -> Iterator[tuple[str, OpenWrite]]:
    if not tool.idempotent:
        yield from (each for each in state.tree.open_writes.items() if each[1].tool == tool.name)


def _has_identity(tool: Tool, write: OpenWrite) -> bool:
    """If the policy now names other arguments, two writes cannot be told apart by them."""
    return bool(tool.identity) and write.identity_args == list(tool.identity)
