"""What every adapter is made from: a policy, one of its agents, and a run for each invocation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._base.binding import Steps
from .._base.errors import PolicyError
from .._runtime.control import Approvals
from .._runtime.guard import Closing, Guard, services_of
from .._runtime.services import Approver, Services
from .._runtime.session import Session
from .._runtime.snapshot import PolicySource
from ._invocation import Invocation
from ._tools import ToolBinder

Bound = Mapping[str, Any] | None


class Adapter(Closing):
    """Safe to share between threads and tasks.

    `policy` is a path, a mapping or a `Guard`, and `agent` is a name under its `agents`. `bind`
    and `id` are as for `Guard.start`, or functions that give them for one invocation, from the
    framework's context. Raises `PolicyError`.
    """

    def __init__(
        self,
        policy: PolicySource | Guard,
        agent: str,
        *,
        bind: Bound | Callable[[Any], Bound] = None,
        id: str | Callable[[Any], str | None] | None = None,
        environment: str | None = None,
        dry_run: bool = False,
        approver: Approver | None = None,
    ) -> None:
        self._agent, self._bind, self._id = agent, bind, id
        self._borrowed = isinstance(policy, Guard)
        if not isinstance(policy, Guard):
            self._services = Services(
                policy, environment=environment, dry_run=dry_run, approver=approver, hosted=True
            )
        elif environment is not None or dry_run or approver is not None:
            raise TypeError("give `environment`, `dry_run` and `approver` to the Guard itself")
        else:
            self._services = services_of(policy)
        loaded = self._services.policy
        if agent not in loaded.agents:
            self.close()
            message = f"there is no agent called {agent!r}"
            remedy = f"There are: {', '.join(loaded.agents) or 'none'}."
            raise PolicyError([loaded.source.problem(("agents",), message, remedy)])
        self._binder = ToolBinder(self._services, agent)

    @property
    def approvals(self) -> Approvals:
        return self._services.control.approvals

    def close(self) -> None:
        """As `Guard.close`. A `Guard` that was passed in stays open."""
        if not self._borrowed:
            self._services.close()

    def _settings(self, context: Any) -> tuple[Bound, str | None]:
        bind, id = self._bind, self._id
        return bind(context) if callable(bind) else bind, id(context) if callable(id) else id

    def _start(self, bind: Bound, id: str | None) -> Steps[Invocation]:
        session = yield from Session.start(self._services, self._agent, bind=bind, id=id)
        yield from session.inherit_from_caller()
        return Invocation(session, self._binder)
