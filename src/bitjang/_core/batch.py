"""One model turn: every call is checked before any starts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .._base.binding import Call, Steps
from .._base.errors import Unavailable
from .._base.outcome import Outcome, Refusal
from . import budgets
from .life import Life
from .state import Place
from .world import World

_MOST_AT_ONCE = 16


def run_batch(world: World, place: Place, calls: Sequence[Call]) -> Steps[list[Outcome]]:
    lives = [Life(world, place, call) for call in calls]
    outcomes: dict[Life, Outcome] = {}
    try:
        # The model chose these calls before it saw any of their results.
        try:
            as_of = yield world.transact(lambda tree: tree.common.tick)
        except Unavailable:
            as_of = math.inf
        for life in lives:
            if life.refusal is not None and life.refusal.halts is not None:
                outcomes[life] = yield from life.live(as_of)
        for group in _groups([life for life in lives if life not in outcomes]):
            work = [_start(life, as_of) for life in group]
            ended = [(yield from work[0])] if len(work) == 1 else (yield from world.together(work))
            outcomes.update(zip(group, ended, strict=True))
        if any(outcome.status == "pending" for outcome in outcomes.values()):
            # The calls after it have started the clock again.
            with suppress(Refusal, Unavailable):
                yield world.transact(lambda tree: budgets.pause_time(tree, place))
    except GeneratorExit:
        raise
    except BaseException:
        for life in lives:
            yield from life.abandon()
        raise
    return [outcomes[life] for life in lives]


def _start(life: Life, as_of: float) -> Steps[Outcome]:
    life.started = life.world.clock()
    if life.refusal is None:
        life.check()
    return (yield from life.live(as_of))


def _groups(lives: list[Life]) -> Iterator[list[Life]]:
    """Consecutive reads together, and anything else alone."""
    group: list[Life] = []
    for life in lives:
        reads = life.tool is not None and life.tool.effect == "read"
        reads = reads and not (life.binding is not None and life.binding.alone)
        if group and (not reads or len(group) == _MOST_AT_ONCE):
            yield group
            group = []
        if reads:
            group.append(life)
        else:
            yield [life]
    if group:
        yield group
