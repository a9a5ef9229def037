"""What every adapter is made from: a policy, one of its agents, and a run for each invocation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._base.binding import Steps
from .._base.errors import PolicyError
from .._runtime.announcer import OnPending
from .._runtime.control import Approvals
from .._runtime.driver import off_the_loop
from .._runtime.guard import Closing, Guard, services_of
from .._runtime.services import Approver, Services
from .._runtime.session import Session
from .._runtime.snapshot import Hosted, PolicySource
from ._invocation import Invocation
from ._tools import ToolBinder

Bound = Mapping[str, Any] | None
_NEEDS_NAME = "`interrupt=True` needs a named run, so that it can be resumed: give it an `id`"


class Adapter(Closing):
    """Safe to share between threads and tasks.

    `policy` is a path, a mapping or a `Guard`, and `agent` is a name under its `agents`. `bind`,
    `id`, `provide` and `rebind` are as for `Guard.start`, or functions that give them for one
    invocation, from the framework's context. With `interrupt`, a pending call pauses the framework.
    The rest are as for `Guard`. Raises `PolicyError`.

    Beside an attachment or a result from elsewhere, the run is tainted by a quoted `<tool_output>`,
    by a message that a tool or a hook adds in the user's role, and by being started inside a
    guarded `thread` tool, whose prompt then does not vouch. A hidden or summarised history is taken
    to hold a secret if any of the agent's tools can return one. An agent that a tool invokes has a
    run of its own, and its halt is only that tool's error.

    Rules see what the framework's validators make of the arguments, and the call fails if one would
    change a value after that. Annotate a `provided` parameter `Any`, since frameworks make a schema
    of every parameter. A tool may return its framework's own block of media, but one that only
    links to media stays text, since the provider would fetch it unchecked.

    A write waits up to 5 seconds for an earlier call of its turn that middleware is holding, but
    not for one that the framework has put to a person. If a write's result is replaced or rejected
    after the guard has passed it on, the tool's next call is `pending`. A rejection in the
    framework alone keeps a call from running, but leaves its request open.
    """

    _can_interrupt = True

    _hosted: Hosted = True

    def __init__(
        self,
        policy: PolicySource | Guard,
        agent: str,
        *,
        bind: Bound | Callable[[Any], Bound] = None,
        id: str | Callable[[Any], str | None] | None = None,
        provide: Bound | Callable[[Any], Bound] = None,
        rebind: bool | Callable[[Any], bool] = False,
        environment: str | None = None,
        dry_run: bool = False,
        approver: Approver | None = None,
        validators: Mapping[str, Callable[..., Any]] | None = None,
        on_pending: OnPending | None = None,
        interrupt: bool = False,
    ) -> None:
        if interrupt and not self._can_interrupt:
            raise TypeError(f"{type(self).__name__} has no `interrupt`: its framework cannot pause")
        if interrupt and id is None:
            raise ValueError(_NEEDS_NAME)
        self._interrupt, self._provide, self._rebind = interrupt, provide, rebind
        self._agent, self._bind, self._id = agent, bind, id
        self._borrowed = isinstance(policy, Guard)
        options: dict[str, Any] = {
            "environment": environment,
            "dry_run": dry_run or None,
            "approver": approver,
            "validators": validators,
            "on_pending": on_pending,
        }
        if not isinstance(policy, Guard):
            self._services = Services(policy, hosted=self._hosted, **options)
        elif given := [f"`{name}`" for name, value in options.items() if value is not None]:
            raise TypeError(f"give {' and '.join(given)} to the Guard itself")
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

    def reload(self) -> None:
        """As `Guard.reload`."""
        self._services.reload()

    async def areload(self) -> None:
        await off_the_loop(self.reload)

    def close(self) -> None:
        """As `Guard.close`. A `Guard` that was passed in stays open."""
        if not self._borrowed:
            self._services.close()

    def _settings(self, context: Any) -> tuple[Bound, str | None]:
        return _given(self._bind, context), _given(self._id, context)

    def _start(self, context: Any, bind: Bound, id: str | None) -> Steps[Invocation]:
        if self._interrupt and id is None:
            raise ValueError(_NEEDS_NAME)
        # These are asked for only once an invocation, since `provide` may open a connection.
        provide, rebind = _given(self._provide, context), _given(self._rebind, context)
        session = yield from Session.start(
            self._services, self._agent, bind=bind, id=id, provide=provide, rebind=rebind
        )
        yield from session.inherit_from_caller()
        return Invocation(session, self._binder, self._interrupt)


def _given(setting: Any, context: Any) -> Any:
    return setting(context) if callable(setting) else setting
