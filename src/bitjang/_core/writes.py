"""Keeps a write from being repeated silently.

A write is open from before it starts until its outcome is saved, so one that a crash or an outage
cut short is still found. While it runs, its process keeps renewing a lease on it. An open write
with no live lease is held: a call that may repeat it needs a person. A write is also held if its
model is not told what it did, or if it was a sub-agent's whose task then failed. Apart from that,
the outcome of a write that has a call id is kept, and is given again if that id comes again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from typing import Any, NamedTuple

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


class Replay(NamedTuple):
    """An earlier outcome, to be given again, and the held write that this closes, by its tick."""

    outcome: Outcome
    closed: dict[str, OpenWrite]


def replay_keys(run: RunIdentity, call: Call, checked: Checked) -> Sequence[str]:
    """The facts that may hold this call's outcome. A new outcome goes under the first."""
    digests = dict.fromkeys([checked.digest, checked.spelt_digest]) if call.id else {}
    return [f"write:{digest(run.id, call.turn, call.id, each)}" for each in digests]


def replayed(state: State, keys: Sequence[str], tool: Tool) -> Replay | None:
    key = next((key for key in keys if state.facts.get(key)), None)
    if key is None:
        return None
    kept = state.facts.get(key)
    if "status" not in kept:
        # This caller's model is told that the effect is unknown, however the write then ends.
        state.facts[key] = kept | {"doubted": True}
        if write := state.tree.open_writes.get(str(kept.get("tick"))):
            write.lease = None
        raise started_already(tool)
    return replay(state, key)


def replay(state: State, key: str) -> Replay:
    """Gives the outcome that `keep` put under `key`."""
    kept, open_writes = state.facts.get(key), state.tree.open_writes
    tick = str(kept.get("tick"))
    # The model is now told that it worked.
    is_told = kept["status"] == Status.OK and tick in open_writes
    closed = {tick: open_writes.pop(tick)} if is_told else {}
    return Replay(from_kept(kept, state.values.get(key)), closed)


def keep(state: State, key: str, ticket: Ticket, outcome: Outcome) -> None:
    state.facts[key] = {"tick": ticket.tick, **to_kept(outcome)}
    state.values.keep(key, outcome.value)


def started_already(tool: Tool) -> Refusal:
    message = f"this call of {tool.name} was already started, and is not known to have ended"
    return Refusal(Status.ERROR, "unknown_effect", message, tool.where, ran="maybe")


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


def end(state: State, run: RunIdentity, ticket: Ticket, outcome: Outcome, untold: bool) -> None:
    open_writes, consent, key = state.tree.open_writes, ticket.grounds.consent, ticket.replay_key
    if ticket.write is not None:
        open_writes.pop(str(ticket.tick), None)
        # A person let this call repeat those writes, and now it is known to have worked.
        for tick in consent.unknown_writes if consent and outcome.status is Status.OK else ():
            if tick in open_writes and open_writes[tick].identity == ticket.write.identity:
                del open_writes[tick]
        doubted = key is not None and (state.facts.get(key) or {}).get("doubted")
        if untold or (doubted and outcome.status is Status.OK):
            open_writes[str(ticket.tick)] = ticket.write
        elif outcome.status is Status.OK:
            _await_report(state, run, {str(ticket.tick): astuple(ticket.write)})
    if key is not None:
        keep(state, key, ticket, outcome)


def end_task(state: State, child: RunIdentity, *, reported: bool) -> None:
    """A parent that gets no answer may hand the task out again, so the child's writes are held."""
    made = state.facts.get(f"unreported:{child.id}")
    if not made or child.parent is None:
        return
    state.facts[f"unreported:{child.id}"] = None
    if reported:
        _await_report(state, child.parent, made)
    else:
        state.tree.open_writes |= {tick: OpenWrite(*write) for tick, write in made.items()}


def _await_report(state: State, run: RunIdentity, made: dict[str, Any]) -> None:
    if run.parent is not None:
        state.facts[f"unreported:{run.id}"] = (state.facts.get(f"unreported:{run.id}") or {}) | made


def _open_writes(state: State, tool: Tool) -> Iterator[tuple[str, OpenWrite]]:
    if not tool.idempotent:
        yield from (each for each in state.tree.open_writes.items() if each[1].tool == tool.name)


def _has_identity(tool: Tool, write: OpenWrite) -> bool:
    """If the policy now names other arguments, two writes cannot be told apart by them."""
    return bool(tool.identity) and write.identity_args == list(tool.identity)
