"""Loops: a call, or a cycle of up to four, repeated with unchanged results.

The third round carries a warning, the fourth is refused, and a second refusal halts the run. Where
the client also acts unseen, as behind a proxy, nothing halts, and calls 30 s apart are no repeat.
"""

from __future__ import annotations

from dataclasses import replace

from .._base.identity import RunIdentity
from .._base.outcome import Refusal, Status
from .._base.policy import Tool
from .state import RecentCall, RunState, State

_LONGEST_CYCLE = 4
_ROUNDS = 3
_FAR_APART = 30.0


def repeated(state: State, run: RunIdentity, digest: str) -> RecentCall | None:
    """The call that this one would repeat, if it would be part of a fourth round."""
    recent, now = state.of(run).recent, state.now
    if not run.sees_all_calls and _is_far_apart(state, run, digest):
        return None
    for period, earlier in enumerate(recent[: -_LONGEST_CYCLE - 1 : -1], 1):
        if earlier.digest == digest and _cycles(recent, period, (_ROUNDS - 1) * period, now):
            return earlier
    return None


def _is_far_apart(state: State, run: RunIdentity, digest: str) -> bool:
    same = [call.at for call in state.of(run).recent if call.digest == digest]
    return bool(same) and state.now - same[-1] > _FAR_APART


def refusal(tool: Tool) -> Refusal:
    message = f"this is a loop: the same calls of {tool.name} gave the same results three times"
    remedy = "if the tool is meant to be polled, give it `poll: 10m`"
    return Refusal(Status.LIMITED, "loop", message, tool.where, remedy)


def refuse_repeat(state: State, run: RunIdentity, tool: Tool, digest: str, as_of: float) -> None:
    """Raises if the call would be part of a fourth round."""
    if (earlier := repeated(state, run, digest)) is None:
        if not run.sees_all_calls and _is_far_apart(state, run, digest):
            state.of(run).recent = []
        return
    own = state.of(run)
    # It stays in the cycle, or the cycle's next call would look like a fresh start.
    _add(own, replace(earlier, tick=state.next_tick()))
    # Refusals in one turn count once, since the model has not yet seen the first.
    was_told = own.loop_refused is not None and own.loop_refused <= as_of
    own.loop_refused = own.loop_refused or state.tree.tick
    halts = run.id if was_told and run.sees_all_calls else None
    raise replace(refusal(tool), halts=halts, pauses=run.agent.on_limit == "pause")


def begin(run: RunState, tick: int, digest: str, now: float) -> None:
    _add(run, RecentCall(tick, digest, None, None, now))


def cancel(run: RunState, tick: int) -> None:
    run.recent = [call for call in run.recent if call.tick != tick]


def end(run: RunState, tick: int, result: str, poll: float | None, now: float) -> bool:
    """Notes a call's result. True if the call was part of a third round."""
    calls = run.recent
    if calls and calls[-1].tick != tick:
        calls = [call for call in calls if call.tick <= tick]
    if not calls or (last := calls[-1]).tick != tick:
        return False
    last.result = result
    if poll is not None:
        same = (call.polls_until for call in reversed(calls[:-1]) if _same(call, last))
        last.polls_until = next(same, None) or now + poll
    digest = last.digest
    for period, earlier in enumerate(calls[-2 : -_LONGEST_CYCLE - 2 : -1], 1):
        if earlier.digest == digest and _cycles(calls, period, (_ROUNDS - 2) * period + 1, now):
            return True
    return False


def _add(run: RunState, call: RecentCall) -> None:
    run.recent.append(call)
    del run.recent[: -_ROUNDS * _LONGEST_CYCLE]


def _same(one: RecentCall, other: RecentCall) -> bool:
    return one.result is not None and (one.digest, one.result) == (other.digest, other.result)


def _cycles(calls: list[RecentCall], period: int, count: int, now: float) -> bool:
    """Whether each of the last `count` calls repeats the one `period` before it, and none polls."""
    if len(calls) < count + period:
        return False
    repeats = all(_same(calls[-back], calls[-back - period]) for back in range(1, count + 1))
    return repeats and not any((call.polls_until or 0) > now for call in calls[-period:])
