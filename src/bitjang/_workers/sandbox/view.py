"""The files that one plan lets a worker see, prepared in the fork server.

A view is a set of Landlock rules and, in the namespace tier, a mount namespace. It has no process
of its own, so one fork server serves any number of tenants.
"""

from __future__ import annotations

import os
from contextlib import ExitStack

from ..protocol import Job, Spec
from . import git, landlock, mounts, namespaces, placeholders
from .loopback import hosts_file
from .plan import Plan

# So many views are kept for later workers.
_MAX_KEPT = 8


class View:
    """It is closed when its last user gives it back. `home` is the server's mount namespace."""

    def __init__(self, plan: Plan, spec: Spec, home: int | None) -> None:
        self.users = 0
        with ExitStack() as held:
            if home is None:
                self.rules = landlock.landlock_tier_rules(plan)
            else:
                held.enter_context(placeholders.held(plan.reserved))
                namespaces.unshare(namespaces.NEWNS)
                try:
                    self._namespace = namespaces.open_own("mnt")
                    held.callback(os.close, self._namespace)
                    self._files = git.settings(plan, spec.git_identity, mounts.GIT_SETTINGS)
                    mounts.enter(plan, spec.cwd, hosts_file(plan.grants.ports), self._files, held)
                    self.rules = landlock.namespace_tier_rules(plan)
                    self.private = mounts.PrivateFolders(plan)
                finally:
                    namespaces.join(home, namespaces.NEWNS)
            held.callback(self.rules.close)
            self._held = held.pop_all()

    def enter(self) -> None:
        """Moves a worker into a copy of the mounts, and adds its private folders."""
        namespaces.join(self._namespace, namespaces.NEWNS)
        namespaces.unshare(namespaces.NEWNS)
        self.private.mount()
        if self._files:
            git.use(mounts.GIT_SETTINGS)

    def give_back(self) -> None:
        self.users -= 1
        if not self.users:
            self._held.close()


class Views:
    def __init__(self, spec: Spec, home: int | None) -> None:
        self._spec, self._home = spec, home
        # By edition. The least recently used comes first.
        self._kept: dict[bytes, View] = {}

    def take(self, job: Job) -> View:
        view = self._kept.pop(job.edition, None)
        if view is None:
            view = View(job.plan, self._spec, self._home)
            view.users += 1
            # Placeholders must not stay in a project for longer than a sandbox needs them.
            if job.plan.reserved or job.lasts is not None:
                return view
        self._kept[job.edition] = view
        if len(self._kept) > _MAX_KEPT:
            self._kept.pop(next(iter(self._kept))).give_back()
        view.users += 1
        return view
