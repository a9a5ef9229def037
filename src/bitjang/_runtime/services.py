"""What all of one guard's runs share: lasting resources, and the current snapshot of the policy."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from .._base.errors import PolicyError, Problem, Unavailable
from .._base.policy import Policy
from .._base.rule import Protected
from .._base.store import KillSwitch
from .announcer import Announcer, OnPending
from .control import Control
from .deadline import Deadlines
from .edits import reload_on_edits, version_of
from .schedulers import foreign_threads
from .snapshot import Hosted, PolicySource, Snapshot
from .toolbox import Tools, by_name, takes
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
        self.announcer = Announcer(self.control)
        self.home = os.path.expanduser("~")
        # The kill switches as they were last read, and until when that reading serves.
        self._kill_switches: tuple[float, Mapping[str, KillSwitch]] = -math.inf, {}
        self.closed = False

    def recent_kill_switches(self) -> Mapping[str, KillSwitch] | None:
        """None if they have to be read again."""
        until, switches = self._kill_switches
        return switches if monotonic() <= until and not self.closed else None

    def read_kill_switches(self) -> Mapping[str, KillSwitch]:
        if self.closed:
            raise Unavailable("the guard has been closed")
        until = monotonic() + _KILL_SWITCHES_LAST
        switches = self.control.store.kill_switches()
        if until > self._kill_switches[0]:
            self._kill_switches = until, switches
        return switches

    def close(self) -> None:
        self.closed = True
        self.announcer.close()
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
        validators: Mapping[str, Callable[..., Any]] | None = None,
        on_pending: OnPending | None = None,
        hosted: Hosted = False,
    ) -> None:
        need_real_threads()
        if approver is not None and not takes(approver, "agent", "tool", {}, "reason"):
            raise TypeError("an approver is called as approver(agent, tool, args, reason)")
        if on_pending is not None and not takes(on_pending, "approval"):
            raise TypeError("`on_pending` is called as on_pending(approval)")
        # A relative path must mean the same at a reload, wherever the process has moved to.
        self._source = policy
        self._whole_path = None if isinstance(policy, Mapping) else os.path.abspath(policy)
        self._first_version = version_of(self._whole_path) if self._whole_path else None
        self._options = by_name(tools), environment, hosted, by_name(validators or {})
        self.snapshot = Snapshot(policy, *self._options)
        self.resources = Resources(self.snapshot.policy)
        self.dry_run, self.approver, self.on_pending = bool(dry_run), approver, on_pending
        # The snapshots that a reload has replaced, and that still have calls in flight.
        self._retired: set[Snapshot] = set()
        self._reloading = threading.Lock()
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

    def reload(self) -> None:
        """Raises `PolicyError` or `Unavailable`, and then changes nothing."""
        with self._reloading:
            old, control = self.snapshot, self.control
            if self.resources.closed:
                raise Unavailable("the guard has been closed")
            try:
                new = self._read_again()
            except PolicyError as error:
                with suppress(Unavailable):
                    control.record({}, "reload", {"verdict": "deny", "reason": str(error)})
                raise
            try:
                fields = {"verdict": "allow", "previous": old.policy.hash}
                control.record(new.audit_head, "reload", fields)
            except BaseException:
                new.close()
                raise
            self.snapshot, control.policy = new, new.policy
            control.store.retention = new.policy.retention
            self._retired.add(old)
            old.retire(self._retired.discard)

    async def watch(self, every: float) -> None:
        if self._whole_path is None:
            raise TypeError("a policy that was given as a mapping has no file to watch")
        await reload_on_edits(self._whole_path, self._first_version, self.reload, every)

    def _read_again(self) -> Snapshot:
        source, old = self._source, self.policy
        if not isinstance(source, Mapping) and os.path.abspath(source) != self._whole_path:
            source = self._whole_path or source
        new = Snapshot(source, *self._options)
        moved = [key for key in ("audit", "store") if getattr(new.policy, key) != getattr(old, key)]
        if not moved:
            return new
        new.close()
        words = "a reload cannot move it", "Put it back, or make a new guard."
        raise PolicyError([new.policy.source.problem((key,), *words) for key in moved])

    def close(self) -> None:
        with self._reloading:
            for snapshot in (self.snapshot, *list(self._retired)):
                snapshot.close()
            self.resources.close()


def need_real_threads() -> None:
    if library := foreign_threads():
        message = f"{library} has monkey-patched this process, so timeouts and workers cannot work"
        remedy = f"Use real threads or asyncio, or run the guard in a process without {library}."
        raise PolicyError([Problem("bitjang", 0, 0, message, remedy)])
