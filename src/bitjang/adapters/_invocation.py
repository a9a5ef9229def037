"""One invocation of a framework's agent, as a run."""

from __future__ import annotations

import math
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from .._arguments.describe import describe_tool
from .._base.attempt import Attempt
from .._base.binding import Binding, Call, Steps
from .._base.errors import Denied, Unavailable
from .._base.outcome import Outcome, Refusal
from .._base.values import digest
from .._core.life import Life
from .._core.state import Tree
from .._runtime.deadline import CALLER, is_async
from .._runtime.session import Session
from .._wire.format import accepted_arguments
from ._order import Once, Slot
from ._reading import Reading
from ._tools import Catalog, Signature

# A framework may complete the arguments of a call that was cut off, and run it.
_CUT_OFF = ("length", "max_tokens", "content_filter", "refusal")
_CHANGED = Attempt("unstarted", detail="its own validation would change what a rule has checked")
# Is given the checked arguments, and calls the framework's tool.
Invoke = Callable[[dict[str, Any]], Any]


@dataclass
class _Turn:
    as_of: float = math.inf
    slots: dict[Any, Slot] = field(default_factory=dict)


class Invocation:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self.session, self.catalog = session, catalog
        self.reading = Reading(session, CALLER.get())
        self.once = Once()
        # The tools that the framework offers now, for calls that bring no binding.
        self.bindings: dict[str, Binding] = {}
        # By name, since a graph's branches can each be in one.
        self._turns: dict[str, _Turn] = {}
        self.latest_turn = ""

    def describe(self, binding: Binding) -> tuple[str, dict[str, Any]]:
        """The description and the schema to give the model."""
        described = describe_tool(binding, self.session.place.bind)
        return described["description"], described["input_schema"]

    def is_new(self, key: str) -> Steps[bool]:
        """True the first time, over all the invocations of a named run."""
        name = f"seen:{digest(self.session.place.id, key)}"

        def see(tree: Tree) -> bool:
            seen, tree.facts[name] = tree.facts.get(name), True
            return not seen

        return (yield self.session.world.transact(see))  # type: ignore[no-any-return]

    def begin_turn(self) -> Steps[None]:
        """Raises `Denied` if the model may not be asked again."""
        try:
            yield from self.session.begin_turn()
        except Refusal as refusal:
            raise Denied(refusal.reason) from None

    def screen(self, calls: Sequence[Call], name: str, stop_reason: Any = None) -> Steps[None]:
        """Checks a turn's calls before the framework starts any. Raises `Denied` on a halt."""
        turn = self._turns[name] = _Turn()
        self.latest_turn = name
        if not calls:
            return
        session = self.session
        calls = [replace(self.bound(call), turn=name) for call in calls]
        if stop_reason in _CUT_OFF:
            skipped = yield from session.skip(calls, stop_reason)
            for call, outcome in zip(calls, skipped, strict=True):
                yield from self._answer_early(turn, call, outcome)
            return
        lives = [Life(session.world, session.place, call) for call in calls]
        halts = [life.refusal.reason for life in lives if life.refusal and life.refusal.halts]
        if (halt := (yield from session.halt())) is not None or halts:
            # Nothing in it can start, but each call is owed its record.
            yield from session.batch(calls)
            raise Denied((halt or halts)[0])
        with suppress(Unavailable):
            turn.as_of = yield session.world.transact(lambda tree: tree.common.tick)
        for life in lives:
            if life.refusal is not None:
                yield from self._answer_early(turn, life.call, (yield from life.live(turn.as_of)))
            elif life.tool is not None:
                slot = Slot(life.call, life.tool.effect == "read", list(turn.slots.values()))
                turn.slots.setdefault(life.call.id, slot)

    def _answer_early(self, turn: _Turn, call: Call, outcome: Outcome) -> Steps[None]:
        """The framework may never bring us a call of an unknown tool, or a malformed one."""
        slot = turn.slots.setdefault(call.id, Slot(call, True, ()))
        if slot.call is call:
            slot.outcome = outcome
            slot.leave()
        yield from self.reading.remember(outcome.text)

    def refusal(self, id: Any) -> Outcome | None:
        """The outcome of a call of the latest turn that did not pass `screen`."""
        slot = self._turns.get(self.latest_turn, _Turn()).slots.get(id)
        return slot.outcome if slot is not None else None

    def checked(self, call: Call) -> dict[str, Any] | None:
        """The values that the tool would get, unless they are refused."""
        checked = Life(self.session.world, self.session.place, self.bound(call)).checked
        return checked.values if checked is not None else None

    def bound(self, call: Call, invoke: Invoke | None = None) -> Call:
        binding = call.binding or self.bindings.get(call.tool)
        if binding is None:
            return replace(call, binding=self.catalog.absent(call.tool))
        if invoke is not None and isinstance(binding.signature, Signature):
            function = _as_tool(invoke, binding.signature)
            binding = replace(binding, function=function, is_async=is_async(invoke))
        return replace(call, binding=binding)

    def call(self, call: Call, invoke: Invoke) -> Steps[Outcome]:
        """Makes a call when the framework comes to it. Its turn is the latest, unless it says."""
        name = call.turn or self.latest_turn
        turn = self._turns.get(name, _Turn())
        slot = turn.slots.get(call.id)
        if slot is not None and slot.outcome is not None and _same(slot.call, call):
            return slot.outcome
        call = replace(self.bound(call, invoke), turn=name)
        if slot is None:
            outcome = yield from self.session.call(call)
        else:
            outcome = yield from self._in_its_place(slot, call, turn.as_of)
        yield from self.reading.remember(outcome.text)
        return outcome

    def _in_its_place(self, slot: Slot, call: Call, as_of: float) -> Steps[Outcome]:
        world, place = self.session.world, self.session.place
        try:
            try:
                yield from slot.enter()
            except (CancelledError, KeyboardInterrupt):
                yield from Life(world, place, call).abandon()
                raise
            return (yield from Life(world, place, call).live(as_of))
        finally:
            slot.leave()


def _same(one: Call, other: Call) -> bool:
    """A person may have edited the call since."""
    same_tool: bool = one.tool == other.tool
    return same_tool and accepted_arguments(one.args) == accepted_arguments(other.args)


def _as_tool(invoke: Invoke, signature: Signature) -> Callable[..., Any]:
    def call(**args: Any) -> Any:
        return invoke(args) if signature.keeps(args) else _CHANGED

    async def acall(**args: Any) -> Any:
        return await invoke(args) if signature.keeps(args) else _CHANGED

    return acall if is_async(invoke) else call
