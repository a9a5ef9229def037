"""Follows the edits of a policy's file."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable

from .._base.errors import BitjangError
from .driver import off_the_loop

Version = tuple[int, ...] | None


def version_of(path: str) -> Version:
    """It differs after any edit. None if the file is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


async def reload_on_edits(
    path: str, read: Version, reload: Callable[[], None], every: float
) -> None:
    """`read` is the version that is in force."""
    log, seen = logging.getLogger("bitjang"), read
    while True:
        await asyncio.sleep(every)
        before, seen = seen, version_of(path)
        # Half of a policy may load and allow more, so a file must first have stopped changing.
        if seen == before != read:
            read = seen
            try:
                await off_the_loop(reload)
            except BitjangError as error:
                log.error("The old policy stays: %s", error)
            else:
                log.info("The policy was reloaded.")
