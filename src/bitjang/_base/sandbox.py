"""The `sandbox:` entry. It is apart from policy.py, which `bitjang exec` has no need to load."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Sandbox:
    """What `sandbox:` adds to the grants that come from the rules."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    memory: int | None = None
    processes: int | None = None
    hide: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    lifetime: Literal["call", "run"] = "call"
