"""Which run a call belongs to, and what that run may do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .policy import Agent


@dataclass(slots=True)
class Attached:
    """Tells a handle whose tree has been forgotten, or rebound, since."""

    life: str | None = None
    rebound_at: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class RunIdentity:
    """A run's place in its delegation tree, and its rights under one policy."""

    id: str
    agent: Agent
    tools: frozenset[str]
    bind: Mapping[str, Any]
    parent: RunIdentity | None = None
    # The tools that a delegator narrowed this run to. That holds for every descendant too.
    ceiling: frozenset[str] | None = None
    # Its answer admits no free text, so what it reads cannot reach its parent.
    quarantined: bool = False
    # If set on a root, its approvals hold in every run with the same scope, not just in its tree.
    approval_scope: str | None = None
    # The bound values that the policy's `labels` names, as text.
    labels: Mapping[str, str] = field(default_factory=dict)
    provided: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # What its tree was when this handle of it was attached.
    attached: Attached = field(default_factory=Attached)
    # False in a tree whose client also acts unseen, so that a repeated call may be no loop at all.
    sees_all_calls: bool = True

    def chain(self) -> Iterator[RunIdentity]:
        """This run, then its ancestors."""
        run: RunIdentity | None = self
        while run is not None:
            yield run
            run = run.parent

    @property
    def root(self) -> RunIdentity:
        return self if self.parent is None else self.parent.root
