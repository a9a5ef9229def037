"""Reads a period into a tally. A second process takes the later half of a large one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context

from ..._audit.reading import Progress, middle, read
from ..._base.policy import Policy
from ..._db import is_postgres
from .tally import Tally

# Fewer bytes than this are read by the time that another process has started.
_WORTH_SHARING = 100_000_000
_MOST_DAMAGE = 10_000


def count(
    policy: Policy,
    trails: Sequence[str],
    since: datetime,
    until: datetime | None,
    progress: Progress | None,
) -> tuple[Tally, list[str]]:
    """The tally, and a message for each part that could not be read."""
    files = [trail for trail in trails if not is_postgres(trail)]
    half, size = middle(files, since, until or datetime.now(UTC))
    if size < _WORTH_SHARING or os.cpu_count() == 1:
        return _count(Tally(policy), trails, since, until, progress)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        other_half = pool.submit(_count, Tally(policy), trails, half, until, None)
        tally, damage = _count(Tally(policy), trails, since, half, progress)
        later, later_damage = other_half.result()
    tally.absorb(later)
    # A line with no time is in both halves.
    return tally, list(dict.fromkeys(damage + later_damage))


def _count(
    tally: Tally,
    trails: Sequence[str],
    since: datetime,
    until: datetime | None,
    progress: Progress | None,
) -> tuple[Tally, list[str]]:
    damage: list[str] = []

    def damaged(message: str) -> None:
        if len(damage) < _MOST_DAMAGE:
            damage.append(message)

    tally.add(read(trails, since=since, until=until, progress=progress, damaged=damaged, skim=True))
    return tally, damage
