"""The entry point: one policy, and the tools that it governs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from .control import Approvals
from .driver import drive
from .run import Run
from .services import Approver, Services
from .session import Session
from .snapshot import PolicySource
from .toolbox import Tools


class Closing:
    """A sync and async context manager that ends in `close`."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class Guard(Closing):
    """Safe to share between threads and tasks.

    `policy` is a path, or a mapping of the same shape. `tools` are callables, matched by their
    names, or a mapping from names to callables. `approver(agent, tool, args, reason)` may be sync
    or async, and approves only by returning `True`. Raises `PolicyError`.
    """

    def __init__(
        self,
        policy: PolicySource,
        tools: Tools = (),
        *,
        environment: str | None = None,
        dry_run: bool = False,
        approver: Approver | None = None,
    ) -> None:
        self._services = Services(
            policy, tools, environment=environment, dry_run=dry_run, approver=approver
        )

    def start(
        self,
        agent: str,
        *,
        prompt: str = "",
        bind: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> Run:
        """One run of `agent`. `prompt` is the user's own words, and `bind` fills in `$names`.

        With `id`, the run lives in the store, and any process resumes it by starting it again.
        """
        return Run(drive(Session.start(self._services, agent, prompt=prompt, bind=bind, id=id)))

    @property
    def approvals(self) -> Approvals:
        return self._services.control.approvals

    def close(self) -> None:
        """Ends the workers, and lets go of the audit trail and the store."""
        self._services.close()


def services_of(guard: Guard) -> Services:
    """For the package's own entry points, since the services are no part of the public API."""
    return guard._services
