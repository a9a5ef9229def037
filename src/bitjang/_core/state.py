"""The state of a delegation tree. It changes only inside a transaction, which the runtime opens."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._base.outcome import Refusal, Status
from .._base.policy import Agent
from .._base.store import Facts, Shared, Stop

_MAX_SOURCES = 8


@dataclass(slots=True, eq=False)
class Place:
    """Where a run stands in its tree, and its rights there. It never changes."""

    id: str
    agent: Agent
    tools: Set[str]
    bind: Mapping[str, Any]
    parent: Place | None = None
    # What a delegator narrowed this run to. It holds for every descendant too.
    ceiling: Set[str] | None = None
    # Its answer admits no free text, so what it reads cannot reach its parent.
    quarantined: bool = False
    # Where a root's approvals hold, if not just in its own tree.
    approval_scope: str | None = None

    def chain(self) -> Iterator[Place]:
        """This run, then its ancestors."""
        place: Place | None = self
        while place is not None:
            yield place
            place = place.parent

    @property
    def root(self) -> Place:
        return self if self.parent is None else self.parent.root


@dataclass(slots=True)
class Node:
    """One run. Its use includes its descendants', apart from `iterations`."""

    agent: str
    halt: str | None = None
    halt_cause: str | None = None
    finished: bool = False
    stop_generation: int | None = None
    prompts: int = 0
    iterations: int = 0
    turns: int = 0
    tokens: int = 0
    cost: float = 0.0
    calls: int = 0
    calls_by_tool: dict[str, int] = field(default_factory=dict)
    # Active time so far, and since when more has been passing; None while it waits for a person.
    active: float = 0.0
    active_since: float | None = None
    # The ticks at which it first read something untrusted, and something secret.
    tainted: int | None = None
    secret: int | None = None
    sources: list[str] = field(default_factory=list)
    # See loops.py.
    recent: list[list[Any]] = field(default_factory=list)
    loop_refused: int | None = None


@dataclass(slots=True)
class Common:
    """What the whole tree has once."""

    # Orders events, so that a batch can be judged by what was known before it.
    tick: int = 0
    # A digest of the bound values, which may be secret.
    bind: str = ""
    vouchers: int = 0
    # See writes.py.
    open_writes: dict[str, dict[str, Any]] = field(default_factory=dict)


class Halt(NamedTuple):
    place: Place
    reason: str
    cause: str


class Tree:
    """A view of one tree's facts. The runtime sets the last four fields for each transaction."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.common = Common(**(facts.get("tree") or {}))
        self._nodes: dict[str, Node] = {}
        self.now = 0.0
        # None while the kill switches have not been read.
        self.stops: Mapping[str, Stop] | None = None
        self.shared: Shared | None = None
        self.new_halts: list[Halt] = []
        self.places: dict[str, Place] = {}

    def find(self, id: str) -> Node | None:
        node = self._nodes.get(id)
        if node is None and (stored := self.facts.get(f"run:{id}")) is not None:
            node = self._nodes[id] = Node(**stored)
        return node

    def node(self, place: Place) -> Node:
        self.places[place.id] = place
        try:
            return self._nodes[place.id]
        except KeyError:
            if node := self.find(place.id):
                return node
        raise Refusal(Status.HALTED, "halted", "the store no longer holds this run")

    def create(self, place: Place) -> Node:
        node = self._nodes[place.id] = Node(place.agent.name)
        return node

    def save(self) -> None:
        """Writes the nodes back, for facts that are not kept in memory."""
        self.facts["tree"] = _as_json(self.common)
        for id, node in self._nodes.items():
            self.facts[f"run:{id}"] = _as_json(node)

    def next_tick(self) -> int:
        self.common.tick += 1
        return self.common.tick

    def halt(self, place: Place, reason: str, cause: str) -> None:
        """Stops this run and its descendants for good."""
        node = self.node(place)
        if node.halt is None:
            node.halt, node.halt_cause = reason, cause
            self.new_halts.append(Halt(place, reason, cause))

    def halted(self, place: Place) -> Node | None:
        """The run whose halt stops this one, if any."""
        node = self.node(place)
        if self.stops is not None and node.halt is None:
            stop = self.stops.get(node.agent)
            if node.stop_generation is None:
                node.stop_generation = stop.generation if stop else 0
            if stop is not None and (
                stop.generation > node.stop_generation
                or (stop.active and stop.generation == node.stop_generation)
            ):
                self.halt(place, f"the agent {node.agent} was stopped with `bitjang stop`", "stop")
        if place.parent is not None and (above := self.halted(place.parent)):
            return above
        return node if node.halt is not None else None

    def need_running(self, place: Place) -> Node:
        if (node := self.halted(place)) is not None:
            raise Refusal(Status.HALTED, "halted", "the run has been stopped", "", node.halt or "")
        return self._nodes[place.id]

    def taint(self, place: Place, source: str) -> None:
        """The run has read outside text, and may pass it to any ancestor that takes free text."""
        node = self.node(place)
        if node.tainted is None:
            node.tainted = self.next_tick()
        if source not in node.sources and len(node.sources) < _MAX_SOURCES:
            node.sources.append(source)
        if place.parent is not None and not place.quarantined:
            self.taint(place.parent, source)

    def mark_secret(self, place: Place) -> None:
        """A quarantine does not stop this: a number can hold a secret too."""
        for each in place.chain():
            node = self.node(each)
            if node.secret is None:
                node.secret = self.next_tick()


def _as_json(record: Node | Common) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}
