"""The state of a delegation tree: a root run, and every run that it handed work to.

Rights are not state. They come from the policy as a `RunIdentity`, so no change here widens them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._base.errors import BitjangError
from .._base.identity import RunIdentity
from .._base.outcome import KeptValues, Refusal, Status
from .._base.prompts import TextLog
from .._base.store import Facts, KillSwitch, Shared
from .._base.ticket import OpenWrite

_MOST_SOURCES = 8
# So many of the latest results are kept, to show a person where a value came from.
_MOST_RESULTS = 200
_FORGOTTEN = "the store no longer holds this run"
_REBOUND = "the run has been resumed with other bound values"


@dataclass(slots=True)
class RecentCall:
    tick: int
    digest: str
    # The digest of its result, once it has ended.
    result: str | None = None
    # For a tool with `poll`: until this time, repeating it is no loop.
    polls_until: float | None = None
    at: float = 0.0


@dataclass(slots=True)
class RunState:
    """One run. What it has used includes its descendants' use, apart from `iterations`."""

    agent: str
    halt: str | None = None
    halt_cause: str | None = None
    finished: bool = False
    # How often its agent had been stopped when the run began. Only a later stop halts it.
    stop_generation: int | None = None
    prompts: int = 0
    iterations: int = 0
    turns: int = 0
    tokens: int = 0
    cost: float = 0.0
    calls: int = 0
    calls_by_tool: dict[str, int] = field(default_factory=dict)
    # Its active seconds so far, and since when more have passed; None while it waits for a person.
    active: float = 0.0
    active_since: float | None = None
    # The ticks at which it first read something untrusted, and something secret.
    tainted: int | None = None
    secret: int | None = None
    # Where the untrusted text came from, for the person who is asked.
    sources: list[str] = field(default_factory=list)
    # Its last calls, in the order of admission, and the tick at which a loop was first refused.
    recent: list[RecentCall] = field(default_factory=list)
    loop_refused: int | None = None


@dataclass(slots=True)
class TreeState:
    """What the whole tree has once."""

    # A counter that orders events, so that a turn can be judged by what was known before it.
    tick: int = 0
    # A digest of the bound values, which may be secret.
    bind: str = ""
    # A random name, by which it differs from a forgotten tree that had the same id.
    life: str = ""
    vouchers: int = 0
    prompts: TextLog = field(default_factory=TextLog)
    results: TextLog = field(default_factory=lambda: TextLog("heard", _MOST_RESULTS))
    # How many records of required calls it keeps, and how many links it has followed this prompt.
    records: int = 0
    followed: int = 0
    # The tick of the last rebind. Records, and vouchers other than prompts, lapse there.
    rebound_at: int = 0
    # The reason and the cause, while the tree refuses every call until the user's next prompt.
    pause: Sequence[str] | None = None
    has_requests: bool = False
    # By the tick of their admission.
    open_writes: dict[str, OpenWrite] = field(default_factory=dict)


class StaleHandle(Refusal, BitjangError):
    """The run is forgotten or rebound. Outside a call, this reaches the application."""

    def __str__(self) -> str:
        return self.reason


class Halt(NamedTuple):
    run: RunIdentity
    reason: str
    cause: str
    # The tree goes on at the user's next prompt.
    is_pause: bool = False


@dataclass(slots=True)
class State:
    """What one transaction can read and change."""

    tree: TreeState
    # The runs that have been read so far, and how to read another.
    runs: dict[str, RunState]
    load_run: Callable[[str], RunState | None]
    # Whatever grows with the tree, such as vouchers and kept outcomes, each under a key of its own.
    facts: Facts
    # What holds across trees: rates and requests for approval.
    shared: Shared
    # The name on this process's leases, and the results of the writes made through this handle.
    lease_holder: str
    values: KeptValues
    # In seconds. A named run has the store's clock, so that its hosts need not agree on the time.
    now: float = 0.0
    # By agent. None in a transaction that did not ask for them.
    kill_switches: Mapping[str, KillSwitch] | None = None
    new_halts: list[Halt] = field(default_factory=list)

    def find(self, run: RunIdentity) -> RunState | None:
        if run.id not in self.runs and (stored := self.load_run(run.id)) is not None:
            self.runs[run.id] = stored
        return self.runs.get(run.id)

    def of(self, run: RunIdentity) -> RunState:
        try:
            return self.runs[run.id]
        except KeyError:
            if (own := self.find(run)) is None:
                raise StaleHandle(Status.HALTED, "halted", _FORGOTTEN) from None
            return own

    def need_alive(self, run: RunIdentity) -> None:
        """Raises for a handle of a forgotten tree, which may change nothing at all."""
        if run.attached.life != self.tree.life and run.attached.life is not None:
            raise StaleHandle(Status.HALTED, "halted", _FORGOTTEN)

    def need_current(self, run: RunIdentity) -> None:
        """Raises for a handle from before a rebind, which may only end the calls it has begun."""
        if run.attached.rebound_at != self.tree.rebound_at:
            raise StaleHandle(Status.HALTED, "halted", _REBOUND)

    def next_tick(self) -> int:
        self.tree.tick += 1
        return self.tree.tick

    def halt(self, run: RunIdentity, reason: str, cause: str) -> None:
        """Stops this run and its descendants for good."""
        own = self.of(run)
        if own.halt is None:
            own.halt, own.halt_cause = reason, cause
            self.new_halts.append(Halt(run, reason, cause))

    def pause(self, run: RunIdentity, reason: str, cause: str) -> None:
        """Stops the whole tree until the user's next prompt."""
        if self.tree.pause is None:
            self.tree.pause = reason, cause
            self.new_halts.append(Halt(run.root, reason, cause, is_pause=True))

    def halted(self, run: RunIdentity) -> Halt | None:
        """What stops this run, if anything. A kill switch becomes a halt here."""
        own = self.of(run)
        if run.attached.rebound_at != self.tree.rebound_at:
            return Halt(run, _REBOUND, "halted")
        if self.kill_switches is not None and own.halt is None:
            switch = self.kill_switches.get(own.agent)
            switch = switch and switch.for_labels(run.labels)
            if own.stop_generation is None:
                own.stop_generation = switch.generation if switch else 0
            if switch is not None and switch.stops(own.stop_generation):
                self.halt(run, f"the agent {own.agent} was stopped with `bitjang stop`", "stop")
        above = self.halted(run.parent) if run.parent is not None else None
        if own.halt is not None and (above is None or above.is_pause):
            return Halt(run, own.halt, own.halt_cause or "")
        if above is None and self.tree.pause is not None:
            return Halt(run, self.tree.pause[0], self.tree.pause[1], is_pause=True)
        return above

    def need_running(self, run: RunIdentity) -> None:
        if (halt := self.halted(run)) is None:
            return
        what = "is paused until the user's next message" if halt.is_pause else "has been stopped"
        raise Refusal(Status.HALTED, "halted", f"the run {what}", "", halt.reason)

    def need_open(self, run: RunIdentity, *, even_if_finished: bool = False) -> None:
        """Raises unless the run may make calls."""
        self.need_running(run)
        if run.parent is None or even_if_finished:
            return
        if any(self.of(each).finished for each in run.chain()):
            raise Refusal(Status.HALTED, "halted", "the run has given its answer")

    def taint(self, run: RunIdentity, source: str) -> None:
        """The run has read outside text, and may pass it to any ancestor that takes free text."""
        own = self.of(run)
        own.tainted = own.tainted or self.next_tick()
        if source not in own.sources and len(own.sources) < _MOST_SOURCES:
            own.sources.append(source)
        if run.parent is not None and not run.quarantined:
            self.taint(run.parent, source)

    def mark_secret(self, run: RunIdentity) -> None:
        """A quarantine does not stop this, since a number can hold a secret too."""
        for own in map(self.of, run.chain()):
            own.secret = own.secret or self.next_tick()
