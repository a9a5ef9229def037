"""Notices a policy that was saved as a new file while a sandbox had jobs.

A sandbox keeps the policy read-only with a mount, and that holds on to the old file. So a job can
write the new one, and nothing tells its words from the user's.
"""

from __future__ import annotations

import os
from contextlib import suppress
from glob import glob
from pathlib import Path

from .._base.errors import BitjangError
from .._runtime.edits import version_of


class Replacement:
    """`note` is a file that no sandbox can reach. It keeps the doubt for later processes too."""

    def __init__(self, policy: str, note: str) -> None:
        self._policy, self._note = policy, Path(note)
        self._held: int | None = None

    def hold(self) -> None:
        """Takes the present file for the user's. While it is open, no other gets its number."""
        held, self._held = self._held, None
        if held is not None:
            os.close(held)
        with suppress(OSError):
            self._held = os.open(self._policy, os.O_RDONLY | os.O_NONBLOCK)

    def has_happened(self) -> bool:
        with suppress(OSError):
            if self._held is not None:
                return not os.path.samestat(os.fstat(self._held), os.stat(self._policy))
        return True

    def doubt(self) -> None:
        """Call this once the jobs have ended."""
        self._note.write_text(repr(version_of(self._policy)))

    def need_trusted(self) -> None:
        with suppress(FileNotFoundError):
            if (version := version_of(self._policy)) and self._note.read_text() == repr(version):
                raise BitjangError(
                    f"{self._policy} was saved as a new file while the agent had a job running, "
                    "which could have changed it. The jobs have been ended. The user should read "
                    "the policy through, and then save it again"
                )


def has_jobs(process: str = "self", own_depth: int = 0) -> bool:
    """Whether a sandbox below this process holds more than the first process of its namespace."""
    try:
        # It has one number in each PID namespace that it is in.
        status = Path(f"/proc/{process}/status").read_bytes()
        numbers = status.partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
        lists = [Path(each).read_text() for each in glob(f"/proc/{process}/task/*/children")]
    except OSError:
        return True
    depth = own_depth or len(numbers)
    if not lists or (len(numbers) > depth and numbers[-1] != b"1"):
        return True
    return any(has_jobs(child, depth) for child in " ".join(lists).split())
