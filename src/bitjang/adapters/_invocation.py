"""One invocation of a framework's agent, as a run."""

from __future__ import annotations

import math
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from .._core.arguments import digest
from .._core.binding import Binding, Call, Steps
from .._core.describe import describe_tool
from .._core.errors import Denied, Unavailable
from .._core.life import Life
from .._core.outcome import Outcome, Refusal
from .._core.state import Tree
from .._runtime.deadline import is_async
from .._runtime.session import Session
from .._wire.format import accepted_arguments
from ._order import Once, Slot
from ._tools import Catalog

# An agent that a tool invokes gets its prompt from a model, whatever role the message has.
_in_a_tool = ContextVar("bitjang_in_a_tool", default=False)
# A framework may complete the arguments of a call that was cut off, and run it.
_CUT_OFF = ("length", "max_tokens", "content_filter", "refusal")
# Is given the checked arguments, and calls the framework's tool.
Invoke = Callable[[dict[str, Any]], Any]


class Invocation:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self.session, self.catalog = session, catalog
        self.once = Once()
        # The tools that the framework offers now.
        self.bindings: dict[str, Binding] = {}
        self.prompted = False
        self._nested = _in_a_tool.get()
        # The tool results that are accounted for.
        self._read: set[str] = set()
        self._slots: dict[Any, Slot] = {}
        self._turn, self._as_of = "", math.inf

    def describe(self, binding: Binding) -> tuple[str, dict[str, Any]]:
        """The description and the schema to give the model."""
        described = describe_tool(binding, self.session.place.bind)
        return described["description"], described["input_schema"]

    def add_prompt(self, parts: Sequence[str | None]) -> Steps[None]:
        """The user's new words. None stands for what is not, such as an attached file."""
        self.prompted = True
        if self._nested:
            yield from self.session.taint("a prompt that a model wrote")
        elif None in parts:
            yield from self.session.taint("an attachment to its prompt")
        if parts:
            yield from self.session.add_prompt(
                "" if self._nested else "\n".join(filter(None, parts))
            )

    def read(self, results: Iterable[Any]) -> Steps[None]:
        """Taints the run unless each of a history's tool results came through it."""
        names = {self._fact(each if isinstance(each, str) else "") for each in results} - self._read

        def check(tree: Tree) -> None:
            if not all(map(tree.facts.get, names)):
                tree.taint(self.session.place, "the tool results in its history")

        if names:
            yield self.session.world.transact(check, owed=True)
            self._read |= names

    def remember(self, *results: str) -> Steps[None]:
        names = list(map(self._fact, results))
        self._read.update(names)

        def keep(tree: Tree) -> None:
            for name in names:
                tree.facts[name] = True

        if self.session.world.named:
            with suppress(Unavailable):
                yield self.session.world.transact(keep, owed=True)

    def is_new(self, key: str) -> Steps[bool]:
        """True the first time, over all the invocations of a named run."""
        name = f"seen:{digest(self.session.place.id, key)}"

        def see(tree: Tree) -> bool:
            seen, tree.facts[name] = tree.facts.get(name), True
            return not seen

        return (yield self.session.world.transact(see))  # type: ignore[no-any-return]

    def _fact(self, result: str) -> str:
        return f"read:{digest(self.session.place.id, result)}"

    def begin_turn(self) -> Steps[None]:
        """Raises `Denied` if the model may not be asked again."""
        try:
            yield from self.session.begin_turn()
        except Refusal as refusal:
            raise Denied(refusal.reason) from None

    def screen(self, calls: Sequence[Call], turn: str, stop_reason: Any = None) -> Steps[None]:
        """Checks a turn's calls before the framework starts any. Raises `Denied` on a halt."""
        self._slots, self._turn, self._as_of = {}, turn, math.inf
        if not calls:
            return
        session = self.session
        calls = [self.bound(call)._replace(turn=turn) for call in calls]
        if stop_reason in _CUT_OFF:
            skipped = yield from session.skip(calls, stop_reason)
            for call, outcome in zip(calls, skipped, strict=True):
                yield from self._answer_early(call, outcome)
            return
        lives = [Life(session.world, session.place, call) for call in calls]
        halts = [life.refusal.reason for life in lives if life.refusal and life.refusal.halts]
        if (halt := (yield from session.halt())) is not None or halts:
            # Nothing in it can start, but each call is owed its record.
            yield from session.batch(calls)
            raise Denied((halt or halts)[0])
        with suppress(Unavailable):
            self._as_of = yield session.world.transact(lambda tree: tree.common.tick)
        for life in lives:
            if life.refusal is not None:
                yield from self._answer_early(life.call, (yield from life.live(self._as_of)))
            elif life.tool is not None:
                slot = Slot(life.call, life.tool.effect == "read", list(self._slots.values()))
                self._slots.setdefault(life.call.id, slot)

    def _answer_early(self, call: Call, outcome: Outcome) -> Steps[None]:
        """The framework may never bring us a call of an unknown tool, or a malformed one."""
        slot = self._slots.setdefault(call.id, Slot(call, True, ()))
        if slot.call is call:
            slot.outcome = outcome
            slot.leave()
        yield from self.remember(outcome.text)

    def refusal(self, id: Any) -> Outcome | None:
        """The outcome of a call that did not pass `screen`."""
        return self._slots[id].outcome if id in self._slots else None

    def bound(self, call: Call, invoke: Invoke | None = None) -> Call:
        binding = call.binding or self.bindings.get(call.tool)
        if binding is None:
            return call._replace(binding=self.catalog.absent(call.tool))
        if invoke is not None and binding.tool.isolation == "thread":
            binding = replace(binding, function=_as_tool(invoke), is_async=is_async(invoke))
        return call._replace(binding=binding)

    def call(self, call: Call, invoke: Invoke) -> Steps[Outcome]:
        """Makes a call when the framework comes to it."""
        slot = self._slots.get(call.id)
        if slot is not None and slot.outcome is not None and _same(slot.call, call):
            return slot.outcome
        call = self.bound(call, invoke)._replace(turn=self._turn)
        if slot is None:
            outcome = yield from self.session.call(call)
        else:
            outcome = yield from self._in_its_place(slot, call)
        yield from self.remember(outcome.text)
        return outcome

    def _in_its_place(self, slot: Slot, call: Call) -> Steps[Outcome]:
        world, place = self.session.world, self.session.place
        try:
            try:
                yield from slot.enter()
            except (CancelledError, KeyboardInterrupt):
                yield from Life(world, place, call).abandon()
                raise
            return (yield from Life(world, place, call).live(self._as_of))
        finally:
            slot.leave()


def _same(one: Call, other: Call) -> bool:
    """A person may have edited the call since."""
    same_tool: bool = one.tool == other.tool
    return same_tool and accepted_arguments(one.args) == accepted_arguments(other.args)


def _as_tool(invoke: Invoke) -> Callable[..., Any]:
    """Either runs in a context of its own, so what it sets there ends with it."""

    def call(**args: Any) -> Any:
        _in_a_tool.set(True)
        return invoke(args)

    async def acall(**args: Any) -> Any:
        return await call(**args)

    return acall if is_async(invoke) else call
