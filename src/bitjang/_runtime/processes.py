"""Names this process, so that another can tell a write in flight from one cut short by a crash."""

from __future__ import annotations

import os
from functools import cache
from itertools import count
from pathlib import Path


@cache
def this_process() -> str:
    pid = os.getpid()
    return f"{_machine()} {pid} {_born(pid)}"


def is_running(process: str) -> bool:
    """False for a process on another machine, of which nothing can be known."""
    if process == this_process():
        return True
    machine, pid, born = process.rsplit(" ", 2)
    return machine == _machine() and born != "None" and _born(int(pid)) == born


def next_call() -> str:
    """A name that no other call has, in any process."""
    return f"{_token()}-{next(_calls)}"


_calls = count(1)


@cache
def _token() -> str:
    return os.urandom(5).hex()


@cache
def _machine() -> str:
    """What a process id is unique within."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return _token()  # With no way to tell a live process, every other one is unknown.


def _born(pid: int) -> str | None:
    """When the process started, which tells it from a later one with its id. None if it is dead."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state in (b"Z", b"X") else fields[18].decode()


def _forget() -> None:
    for cached in (this_process, _token, _machine):
        cached.cache_clear()


os.register_at_fork(after_in_child=_forget)
