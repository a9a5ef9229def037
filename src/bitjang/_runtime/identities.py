"""Gives a run the rights that a snapshot of the policy grants it."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._base.errors import Denied
from .._base.identity import RunIdentity
from .._base.labels import labels_in
from .._base.values import Invalid, plain
from .._core import runs
from .snapshot import Snapshot

_MAX_ID_LENGTH = 200
_CHILD_ID = re.compile(r"/[^/]+-(?:[0-9a-f]{12}|[0-9a-f]{20})\Z")


def root_identity(
    snapshot: Snapshot, agent: str, id: str | None, bind: Mapping[str, Any] | None
) -> RunIdentity:
    if (spec := snapshot.policy.agents.get(agent)) is None:
        raise Denied(
            f"{snapshot.policy.source.cite('agents')}: there is no agent called {agent!r} "
            f"(there are: {', '.join(snapshot.policy.agents) or 'none'})"
        )
    if id is not None and not (isinstance(id, str) and 0 < len(id) <= _MAX_ID_LENGTH):
        raise ValueError(f"a run's id is a string of 1 to {_MAX_ID_LENGTH} characters")
    if id is not None and _CHILD_ID.search(id):
        raise ValueError(f"{id!r} is a child's id; resume its root, and delegate again")
    try:
        bound = plain(dict(bind)) if bind else {}
    except Invalid as error:
        raise ValueError(f"`bind` takes JSON values: {error}") from None
    name, tools = id or os.urandom(8).hex(), snapshot.grants[agent]
    return RunIdentity(name, spec, tools, bound, labels=labels_in(bound, snapshot.policy.labels))


def identity_under(snapshot: Snapshot, run: RunIdentity, uncapped: bool) -> RunIdentity:
    """The same run, with the rights that this snapshot of the policy gives it."""
    parent = run.parent and identity_under(snapshot, run.parent, uncapped)
    agent = snapshot.policy.agents.get(run.agent.name)
    if agent is None or (parent is not None and agent.name not in parent.agent.delegates):
        agent = replace(run.agent, tools=(), delegates=())
    if parent is not None:
        return runs.child(run.id, agent, parent, run.ceiling)
    if uncapped and not agent.limits.calls_stated:
        agent = replace(agent, limits=replace(agent.limits, calls=None))
    labels = labels_in(run.bind, snapshot.policy.labels)
    return replace(run, agent=agent, tools=frozenset(agent.tools), labels=labels)
