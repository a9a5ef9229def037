"""What all of one guard's runs share: lasting resources, and the current snapshot of the policy."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import monotonic
from typing import Any

from .._base.errors import PolicyError, Problem, Unavailable
from .._base.policy import Policy
from .._base.rule import Protected
from .._base.store import KillSwitch
from .control import Control
from .deadline import Deadlines
from .schedulers import foreign_threads
from .snapshot import PolicySource, Snapshot
from .toolbox import Tools, by_name
from .upkeep import Upkeep

Approver = Callable[[str, str, dict[str, Any], str], Any]
# How many seconds old the knowledge of the kill switches may be when a call starts.
_KILL_SWITCHES_LAST = 0.25


class Resources:
    """What outlasts any one reading of the policy: the trail, the store and the threads."""

    def __init__(self, policy: Policy) -> None:
        self.control = Control(policy)
        self.deadlines = Deadlines()
        self.upkeep = Upkeep()
        self.home = os.path.expanduser("~")
        # The kill switches as they were last read, and until when that reading serves.
        self._kill_switches: tuple[float, Mapping[str, KillSwitch]] = -math.inf, {}
        self._closed = False

    def recent_kill_switches(self) -> Mapping[str, KillSwitch] | None:
        """None if they have to be read again."""
        until, switches = self._kill_switches
        return switches if monotonic() <= until and not self._closed else None

    def read_kill_switches(self) -> Mapping[str, KillSwitch]:
        if self._closed:
            raise Unavailable("the guard has been closed")
        until = monotonic() + _KILL_SWITCHES_LAST
        switches = self.control.store.kill_switches()
        if until > self._kill_switches[0]:
            self._kill_switches = until, switches
        return switches

    def close(self) -> None:
        self._closed = True
        self.upkeep.close()
        self.control.close()


class Services:
    """Runs go by `snapshot` as it is when each call begins, so it can be replaced under them."""

    def __init__(
        self,
        policy: PolicySource,
        tools: Tools = (),
        *,
        environment: str | None = None,
        dry_run: bool = False,
        approver: Approver | None = None,
        hosted: bool = False,
    ) -> None:
        need_real_threads()
        _check_approver(approver)
        self.snapshot = Snapshot(policy, by_name(tools), environment, hosted)
        self.resources = Resources(self.snapshot.policy)
        self.dry_run, self.approver = bool(dry_run), approver
        # The source files of the tools that frameworks have brought, which no write may name.
        self.framework_modules: frozenset[str] = frozenset()

    @property
    def policy(self) -> Policy:
        return self.snapshot.policy

    @property
    def control(self) -> Control:
        return self.resources.control

    def protected(self, snapshot: Snapshot) -> Protected:
        own = snapshot.toolbox.protected
        if not self.framework_modules:
            return own
        return replace(own, modules=(*own.modules, *sorted(self.framework_modules)))

    def close(self) -> None:
        self.snapshot.close()
        self.resources.close()


def need_real_threads() -> None:
    if library := foreign_threads():
        message = f"{library} has monkey-patched this process, so timeouts and workers cannot work"
        remedy = f"Use real threads or asyncio, or run the guard in a process without {library}."
        raise PolicyError([Problem("bitjang", 0, 0, message, remedy)])


def _check_approver(approver: Any) -> None:
    if approver is None:
        return
    try:
        inspect.signature(approver).bind("agent", "tool", {}, "reason")
    except TypeError:
        raise TypeError("an approver is called as approver(agent, tool, args, reason)") from None
    except ValueError:
        pass  # A built-in declares no signature.
