"""One model turn: whether its calls may run at all, and in which order.

Only a turn that the provider marked as whole runs its calls. Where there is no mark, only arguments
that were whole JSON as sent may run. Every call is checked before any starts, so a violation stops
them all. Then consecutive reads overlap, unless one requires another, and anything else runs alone
and in order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from .._base.binding import Call, Steps
from .._base.conversation import TurnEnd, is_whole_json, same_arguments
from .._base.errors import Unavailable
from .._base.outcome import Outcome, Refusal, Status
from . import budgets
from .call import GuardedCall
from .effects import Effects, Signal

# Gives a call under the current policy, to be judged as of a tick.
Guarding = Callable[[Call, float], GuardedCall]
_MOST_AT_ONCE = 16
# How many seconds a call waits for a framework to bring one that stands ahead of it.
_ARRIVAL_WAIT = 5.0


@dataclass(slots=True)
class _Position:
    """One call's place in the turn. Calls with the same `group` may overlap."""

    guarded: GuardedCall
    group: int
    writes: bool
    arrived: Signal
    left: Signal
    outcome: Outcome | None = None
    # The call as a framework brought it.
    made: GuardedCall | None = None
    # Whether a later call has waited for it in vain, and whether both of them are writes.
    overdue: bool = False
    overtaken: bool = False


class ModelTurn:
    """Call `open`, and then either `make_all`, or `make` for each call that a framework brings."""

    def __init__(
        self, guard: Guarding, effects: Effects, calls: Sequence[Call], end: TurnEnd
    ) -> None:
        self._guard, self._effects, self._end = guard, effects, end
        self._as_of = math.inf
        self._positions: list[_Position] = []
        group, size = 0, _MOST_AT_ONCE
        for call in calls:
            guarded = guard(self._unless_cut_off(call), math.inf)
            writes = guarded.tool is None or guarded.tool.effect != "read"
            writes = writes or (call.binding is not None and call.binding.alone)
            if writes or size == _MOST_AT_ONCE or self._needs_a_call_of(group, guarded):
                group, size = group + 1, 0
            size = _MOST_AT_ONCE if writes else size + 1
            signals = effects.new_signal(), effects.new_signal()
            self._positions.append(_Position(guarded, group, writes, *signals))

    def _needs_a_call_of(self, group: int, guarded: GuardedCall) -> bool:
        requires = guarded.tool.requires if guarded.tool is not None else ()
        return any(
            position.group == group and position.guarded.call.tool in requirement.calls
            for requirement in requires
            for position in self._positions[-_MOST_AT_ONCE:]
        )

    def open(self) -> Steps[str | None]:
        """Checks every call, and records each violation. Gives the reason if one halts the run."""
        halt = None
        for position in self._positions:
            yield from position.guarded.check()
        # The model chose these calls before it saw any of their results.
        with suppress(Refusal, Unavailable):
            self._as_of = yield from self._effects.transact(lambda state: state.tree.tick)
        for position in self._positions:
            position.guarded.as_of, refusal = self._as_of, position.guarded.refusal
            if refusal is not None and refusal.halts is not None:
                halt = halt or refusal.reason
                yield from self._make_now(position)
        return halt

    def make_all(self, *, opened: bool = False) -> Steps[list[Outcome]]:
        """One outcome for each call, in order."""
        effects, positions = self._effects, self._positions
        try:
            if not opened:
                yield from self.open()
            groups: dict[int, list[Steps[None]]] = {}
            for each in (each for each in positions if each.outcome is None):
                groups.setdefault(each.group, []).append(self._make_now(each))
            for work in groups.values():
                yield from work[0] if len(work) == 1 else effects.together(work)
            outcomes = [each.outcome for each in positions if each.outcome is not None]
            if any(outcome.status is Status.PENDING for outcome in outcomes):
                # The calls after it have started the clock again.
                with suppress(Refusal, Unavailable):
                    yield from effects.transact(
                        lambda state: budgets.pause_time(state, effects.run)
                    )
            yield from effects.raise_if_cancelled()
        except GeneratorExit:
            raise
        except BaseException:
            for position in positions:
                yield from position.guarded.abandon()
            raise
        return outcomes

    def end_refused(self) -> Steps[list[Outcome]]:
        """Ends the calls that `open` refused, since a framework may never bring such a call."""
        for position in self._positions:
            if position.guarded.refusal is not None and position.outcome is None:
                yield from self._make_now(position)
        return [each.outcome for each in self._positions if each.outcome is not None]

    def refused(self, call_id: object) -> Outcome | None:
        return next((each.outcome for each in self._with_id(call_id)), None)

    def withdraw(self, call_id: object) -> None:
        """The framework will not make this call now, as when a person has rejected it."""
        for position in self._with_id(call_id):
            if not position.arrived.is_set():
                _leave(position)

    def untold(self, call_id: object) -> Steps[None]:
        """The framework has replaced this call's result, so the model will not read it."""
        for position in self._with_id(call_id):
            if position.made is not None:
                yield from position.made.abandon()

    def wait_for_place(self, call_id: object) -> Steps[float]:
        """Waits for the calls ahead of this one. Gives the tick as of which it will be judged."""
        for position in self._with_id(call_id):
            yield from self._wait_for_earlier(position)
        return self._as_of

    def wait_for_arrivals(self) -> Steps[None]:
        """Waits until the framework has brought every call, or one of them is late."""
        for position in self._positions:
            if not (yield from position.arrived.wait(_ARRIVAL_WAIT)):
                return

    def make(self, call: Call) -> Steps[Outcome]:
        """Makes a call in its place, though a framework may bring them all at once."""
        named = [each for each in self._with_id(call.id) if each.guarded.call.tool == call.tool]
        position = next((each for each in named if not each.arrived.is_set()), None)
        for each in named if position is None else ():
            sent = each.guarded.call.args
            # A person may have mended a refused call. A framework may have completed a broken one.
            unchanged = same_arguments(sent, call.args) or not is_whole_json(sent)
            if each.outcome is not None and (unchanged or self._end.whole is False):
                return each.outcome
        guarded = self._guard(self._unless_cut_off(call), self._as_of)
        if position is None:
            return (yield from guarded.make())
        position.made = guarded
        position.arrived.set()
        if position.overtaken and guarded.refusal is None:
            message = "a later write of the same turn has been made already"
            remedy = f"the framework held this call back for more than {_ARRIVAL_WAIT:g} s"
            guarded.refusal = Refusal(Status.INVALID, "out_of_order", message, "", remedy)
            guarded.refusal.advice = "Call it again if it is still needed."
        try:
            try:
                yield from self._wait_for_earlier(position)
            except GeneratorExit:
                raise
            except BaseException:
                yield from guarded.abandon()
                raise
            return (yield from guarded.make())
        finally:
            _leave(position)

    def _wait_for_earlier(self, position: _Position) -> Steps[None]:
        for earlier in (each for each in self._positions if each.group < position.group):
            if not (yield from earlier.arrived.wait(0 if earlier.overdue else _ARRIVAL_WAIT)):
                # It may never come, as when other middleware has answered it.
                earlier.overdue = True
                earlier.overtaken = earlier.overtaken or (earlier.writes and position.writes)
            # This is looked at last, so that a call which arrives just now is still waited for.
            if earlier.arrived.is_set():
                yield from earlier.left.wait(None)

    def _make_now(self, position: _Position) -> Steps[None]:
        if position.guarded.refusal is None:
            # The policy may have been reloaded since the turn was opened.
            position.guarded = self._guard(position.guarded.call, self._as_of)
        position.outcome = yield from position.guarded.make()
        _leave(position)

    def _with_id(self, call_id: object) -> list[_Position]:
        return [each for each in self._positions if each.guarded.call.id == call_id]

    def _unless_cut_off(self, call: Call) -> Call:
        if self._end.whole is False:
            message = (
                f"the model's turn ended with {self._end.word}, so this call may be incomplete"
            )
        elif self._end.whole is None and call.args == "":
            message = "the model's turn ended before this call's arguments began"
        else:
            return call
        return replace(call, refusal=Refusal(Status.INVALID, "cut_off", message))


def _leave(position: _Position) -> None:
    position.left.set()
    position.arrived.set()
