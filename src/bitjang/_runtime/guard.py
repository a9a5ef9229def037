"""The entry point: one policy, and the tools that it governs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

from .announcer import OnPending
from .control import Approvals
from .driver import adrive, drive, off_the_loop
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
        await self.aclose()

    async def aclose(self) -> None:
        await off_the_loop(self.close)


class Guard(Closing):
    """Safe to share between threads and tasks.

    `policy` is a path, or a mapping of the same shape. `tools` are callables, matched by their
    names, or a mapping from names to callables. `approver(agent, tool, args, reason)` may be sync
    or async, and approves only by returning `True` or `REMEMBER`. `validators` are by the names
    that the policy uses. `on_pending(approval)` hears of each new request. Raises `PolicyError`.

    An approver's `reason` also has a request's `question` and `evidence`. A sync approver runs in
    another thread, and an exception in one makes the call an `error`. The trail names the function,
    or its attribute `by`.
    """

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
    ) -> None:
        self._services = Services(
            policy,
            tools,
            environment=environment,
            dry_run=dry_run,
            approver=approver,
            validators=validators,
            on_pending=on_pending,
        )

    def start(
        self,
        agent: str,
        *,
        prompt: str = "",
        bind: Mapping[str, Any] | None = None,
        id: str | None = None,
        provide: Mapping[str, Any] | None = None,
        rebind: bool = False,
    ) -> Run:
        """One run of `agent`. `prompt` is the user's own words, and `bind` fills in `$names`.

        With `id`, the run lives in the store, and any process resumes it by starting it again; with
        `rebind`, under other bound values. `provide` holds the objects for `provided` arguments.

        A provided object may differ each time that a run is resumed, and must be JSON for a worker
        or a server. A provided string of 8 characters or more is taken for a secret. Raises
        `Denied` for an unknown agent, and `ValueError` for a named run with another agent, or with
        another `bind` and no `rebind`. After a `rebind`, the run's other open handles fail.
        """
        options: dict[str, Any] = {"bind": bind, "id": id, "provide": provide, "rebind": rebind}
        return Run(drive(Session.start(self._services, agent, prompt=prompt, **options)))

    async def astart(
        self,
        agent: str,
        *,
        prompt: str = "",
        bind: Mapping[str, Any] | None = None,
        id: str | None = None,
        provide: Mapping[str, Any] | None = None,
        rebind: bool = False,
    ) -> Run:
        options: dict[str, Any] = {"bind": bind, "id": id, "provide": provide, "rebind": rebind}
        return Run(await adrive(Session.start(self._services, agent, prompt=prompt, **options)))

    def reload(self) -> None:
        """Reads the policy again. Open runs go by it from their next call.

        Raises `PolicyError` if it does not load, or moves the store or trail. The old one stays.
        """
        self._services.reload()

    async def areload(self) -> None:
        await off_the_loop(self.reload)

    async def awatch(self, every: float = 0.5) -> None:
        """Reloads whenever the policy's file has been edited, until it is cancelled.

        A reload that fails is logged, and the old policy stays.
        """
        await self._services.watch(every)

    @property
    def approvals(self) -> Approvals:
        return self._services.control.approvals

    def close(self) -> None:
        """Ends the workers, and lets go of the audit trail and the store."""
        self._services.close()


def services_of(guard: Guard) -> Services:
    """For the package's own entry points, since the services are no part of the public API."""
    return guard._services
