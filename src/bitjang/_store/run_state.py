"""How a named run's state is stored among its facts, and how format 1 of it is read.

The fact `tree` holds the `TreeState` and the number of the format, and `run:ID` each `RunState`.
"""

from __future__ import annotations

from typing import Any, TypeVar

from .._base.errors import Unavailable
from .._base.prompts import TextLog
from .._base.store import Facts
from .._base.ticket import Lease, OpenWrite
from .._core.state import RecentCall, RunState, State, TreeState

T = TypeVar("T")
_FORMAT = 2


def always_read(root: str) -> list[str]:
    """The facts that nearly every transaction needs."""
    return ["tree", f"run:{root}"]


def load_tree(facts: Facts, root: str) -> TreeState:
    stored, _ = facts.get_many(always_read(root))
    if stored is None:
        return TreeState()
    if (format := stored.pop("format", 1)) == 1:
        return _from_format_1(stored, facts)
    if format != _FORMAT:
        raise _unreadable(f"it has format {format}")
    tree = _typed(TreeState, stored)
    tree.prompts, tree.results = (_typed(TextLog, stored[log]) for log in ("prompts", "results"))
    for tick, write in stored["open_writes"].items():
        lease = write["lease"] and Lease(*write["lease"])
        tree.open_writes[tick] = _typed(OpenWrite, write | {"lease": lease})
    return tree


def load_run(facts: Facts, id: str) -> RunState | None:
    if (stored := facts.get(f"run:{id}")) is None:
        return None
    return _typed(RunState, stored | {"recent": [RecentCall(*call) for call in stored["recent"]]})


def save(state: State) -> None:
    tree = state.tree
    writes = {tick: _members(write) for tick, write in tree.open_writes.items()}
    nested = {
        "prompts": _members(tree.prompts),
        "results": _members(tree.results),
        "open_writes": writes,
    }
    state.facts["tree"] = {"format": _FORMAT, **_members(tree), **nested}
    for id, run in state.runs.items():
        # Up to twelve of these are written with every call, so they go without their names.
        recent = [list(_members(call).values()) for call in run.recent]
        state.facts[f"run:{id}"] = _members(run) | {"recent": recent}


def _from_format_1(stored: dict[str, Any], facts: Facts) -> TreeState:
    """There, all the prompts were one fact, and a write was owned by the id of a process."""
    tree = TreeState(stored["tick"], stored["bind"], stored["vouchers"])
    for tick, text in facts.get("prompts") or ():
        tree.prompts.add(facts, tick, text)
    facts["prompts"] = None
    for tick, old in stored["open_writes"].items():
        lease = Lease(old["owner"], 0.0, old["deadline"]) if old["owner"] else None
        # Its identity was hashed as it was spelt, so only that spelling is known to be the same.
        write = OpenWrite("", old["tool"], old["identity_args"], old["identity"], lease)
        tree.open_writes[tick] = write
    return tree


def _typed(kind: type[T], stored: dict[str, Any]) -> T:
    try:
        return kind(**stored)
    except TypeError as error:
        # To drop a member could be to drop a restriction.
        raise _unreadable(error) from None


def _unreadable(why: object) -> Unavailable:
    return Unavailable(
        f"the store holds a run that this version cannot read ({why}). Upgrade Bitjang."
    )


def _members(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__slots__}
